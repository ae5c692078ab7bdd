"""Resolves an SSH line and ~/.ssh/config to the machines to log in to."""

import getpass
import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import paramiko

from longbrush.core.hosts.sshline import SshLine, parse_port, parse_ssh_line
from longbrush.core.text import decode_text
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.providers import PROVIDERS

MAX_DEPTH = 8  # of Includes, and of jump hosts
_MATCH_CRITERIA = {"all", "canonical", "final", "exec", "host", "originalhost", "user", "localuser"}
_NO_HOST = "Host !*"


@dataclass(frozen=True)
class Hop:
    hostname: str
    port: int
    user: str
    identity_files: tuple[Path, ...]
    identities_only: bool

    @property
    def password_name(self) -> str:
        return f"password:{self.user}@{self.address}"

    @property
    def address(self) -> str:
        host = f"[{self.hostname}]" if ":" in self.hostname else self.hostname
        return f"{host}:{self.port}"


def resolve_route(text: str, folder: Path) -> list[Hop]:
    """Return the hops to a host, jump hosts first. Relative paths start at `folder`."""
    line = parse_ssh_line(text)
    path = Path.home() / ".ssh" / "config"
    if line.config_file:
        path = _local_path(line.config_file, folder)
        if not path.exists() and line.config_file.lower() != "none":
            message = f"The SSH configuration {path} does not exist."
            raise LongbrushError("bad_ssh_config", message, "Correct the path after -F.")
    config = paramiko.SSHConfig()
    # Left to itself paramiko replaces every ~, and asks DNS for this computer's name for %l.
    config.TOKENS_BY_CONFIG_KEY = {
        key: [token for token in tokens if token not in ("~", "%l")]
        for key, tokens in config.TOKENS_BY_CONFIG_KEY.items()
    } | {"proxycommand": []}
    try:
        config.parse(_config_lines(path, 0) if path.is_file() else [])
        return _hops(line, config, folder, 0)
    except (OSError, paramiko.SSHException) as error:
        message = f"The SSH configuration {path} cannot be read: {error}."
        raise LongbrushError("bad_ssh_config", message, "Correct the file.") from error


def _hops(line: SshLine, config: paramiko.SSHConfig, folder: Path, depth: int) -> list[Hop]:
    if depth > MAX_DEPTH:
        raise paramiko.SSHException(f"the jump hosts of {line.host} go round in a circle")
    found = config.lookup(line.host)
    options = {**found, **line.options}
    for spec in PROVIDERS.values():
        if remedy := spec.ssh_proxies.get(options["hostname"].lower()):
            message = f"This is {spec.title}'s proxy line, which offers only an interactive shell."
            raise LongbrushError("bad_ssh_line", message, remedy)
    try:
        options["hostname"].encode("idna")
    except UnicodeError as error:
        message = f"{options['hostname']} cannot be a host name."
        raise LongbrushError("bad_ssh_line", message, "Check its spelling.") from error
    keys = [*line.identity_files, *found.get("identityfile", [])]
    target = Hop(
        options["hostname"],
        parse_port(options.get("port", "22")),
        options.get("user") or getpass.getuser(),
        tuple(_local_path(key, folder) for key in keys if key.lower() != "none"),
        options.get("identitiesonly", "no").lower() == "yes",
    )
    before: list[Hop] = []
    given = line.options if {"proxyjump", "proxycommand"} & line.options.keys() else options
    for jump in _jumps(given):
        # As in OpenSSH, only the first jump host is reached by its own configured route.
        if before or jump.host == line.host:
            jump.options["proxyjump"] = "none"
        before += _hops(jump, config, folder, depth + 1)
    return [*before, target]


def _jumps(options: dict[str, str]) -> list[SshLine]:
    if jumps := options.get("proxyjump"):
        return [] if jumps.lower() == "none" else [*map(parse_ssh_line, jumps.split(","))]
    command = options.get("proxycommand")
    if not command or command.lower() == "none":
        return []
    if not re.search(r"ssh(\.exe)?\s.*-W\s*\S*%h\S*:%p", command):
        message = "Longbrush does not run a ProxyCommand, other than `ssh -W %h:%p`."
        remedy = "Use ProxyJump, or the machine's direct address."
        raise LongbrushError("bad_ssh_line", message, remedy)
    return [parse_ssh_line(command)]


def _local_path(text: str, folder: Path) -> Path:
    text = re.sub(r"\A(%USERPROFILE%|\$env:USERPROFILE|\$HOME|\$\{HOME\})", "~", text, flags=re.I)
    return folder / os.path.expanduser(text)  # noqa: PTH111 - Path's raises on an unknown ~user


def _config_lines(path: Path, depth: int, block: str = "Host *") -> Iterator[str]:
    """Yield a config's lines, handling what paramiko does not: Include, comments, unknown Match."""
    if depth > MAX_DEPTH:
        raise paramiko.SSHException(f"{path} includes itself")
    for raw in decode_text(path.read_bytes()).splitlines():
        text = re.sub(r'("[^"]*")|(?:\A|\s)#.*', lambda match: match[1] or "", raw).strip()
        key, value = [*re.split(r"\s*=\s*|\s+", text, maxsplit=1), ""][:2]
        words = [word.strip('"') for word in re.findall(r'"[^"]*"|\S+', value)]
        if key.lower() == "include":
            for pattern in words:
                for name in sorted(glob.glob(str(_local_path(pattern, Path.home() / ".ssh")))):  # noqa: PTH207
                    yield from _config_lines(Path(name), depth + 1, block)
                    yield block
        elif key.lower() in ("host", "match"):
            block = text if key.lower() == "host" or _is_understood(words) else _NO_HOST
            yield block
        else:
            yield text


def _is_understood(match: list[str]) -> bool:
    words = iter(match)
    for word in words:
        criterion = word.lstrip("!").lower()
        if criterion not in _MATCH_CRITERIA:
            return False
        if criterion not in ("all", "canonical", "final"):
            next(words, None)
    return True
