"""Parses the SSH line that a provider's console shows, in any of its usual forms."""

import re
import shlex
from dataclasses import dataclass, field

from longbrush_agent.contract.errors import LongbrushError

EXAMPLE = "ssh root@203.0.113.7 -p 22022 -i ~/.ssh/id_ed25519"
MAX_LINE_CHARS = 4000
# Settings that decide where and how to log in. Others are named in a warning.
USED_OPTIONS = {
    "hostname",
    "identitiesonly",
    "identityfile",
    "port",
    "proxycommand",
    "proxyjump",
    "user",
}
_FLAG_OPTIONS = {"p": "port", "l": "user", "i": "identityfile", "J": "proxyjump"}
_FLAGS_WITH_VALUE = "BDEFIJLOPQRSWbceilmopw"
_PLAIN_FLAGS = "1246ACGKMNTVXYafgknqstvxy"
_TYPOGRAPHY = str.maketrans("“”‘’–—−\xa0", "\"\"''--- ", "\ufeff\u200b")
_DESTINATION = re.compile(
    r"(?:ssh://)?(?:(?P<user>[^\s:/]+)@)?"
    r"(?:\[(?P<bracketed>[\w:.%]+)\]|(?P<name>\w[\w.-]*)|(?P<bare>[\da-fA-F]*:[\da-fA-F:.]*:[\da-fA-F.]*))"
    r"(?::(?P<port>\w+))?/?"
)


@dataclass
class SshLine:
    """A parsed SSH line. `host` may be an alias. `options` has ssh_config's names, lower-cased."""

    host: str = ""
    options: dict[str, str] = field(default_factory=dict)
    identity_files: list[str] = field(default_factory=list)
    config_file: str | None = None
    warnings: list[str] = field(default_factory=list)


def parse_ssh_line(text: str) -> SshLine:
    line, words, unused = SshLine(), iter(_split(text)), []
    for word in words:
        if word == "--":
            continue
        if not word.startswith("-"):
            if line.host:
                line.warnings.append("The command after the machine's address is not run.")
                break
            _read_destination(line, word)
            continue
        for at, flag in enumerate(word[1:] or "-", 2):
            if flag in _FLAGS_WITH_VALUE:
                value = word[at:] or next(words, "")
                if not value:
                    raise _bad_line(f"has nothing after -{flag}")
                unused += _read_flag(line, flag, value)
                break
            if flag not in _PLAIN_FLAGS:
                raise _bad_line(f"has {word}, which is not an option of ssh")
            unused.append(f"-{flag}")
    if not line.host:
        raise _bad_line("names no machine")
    if "port" in line.options:
        parse_port(line.options["port"])
    if unused:
        line.warnings.append(
            f"Longbrush does not use {', '.join(dict.fromkeys(unused))} from the SSH line: it "
            "forwards no ports, opens no terminal, and checks host keys itself."
        )
    return line


def parse_port(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text) or not 0 < int(text) < 65536:
        message = f"The SSH port {text!r} is not a number from 1 to 65535."
        raise LongbrushError("bad_ssh_line", message, "Copy the line again from your provider.")
    return int(text)


def _split(text: str) -> list[str]:
    if len(text) > MAX_LINE_CHARS or re.search("[\0\ud800-\udfff]", text):
        raise _bad_line("is too long, or is not text")
    text = re.sub(r"[\\`^]\r?\n", " ", text.translate(_TYPOGRAPHY)).strip().strip("`")
    text = re.sub(r"\A(?:[$#%>]|PS [^>]*>|[A-Za-z]:\\[^>]*>)\s*", "", text)  # a copied prompt
    # A backslash is part of a Windows path, unless it protects a space.
    lexer = shlex.shlex(text.replace("\\ ", "\0"), posix=True)
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    try:
        words = [word.replace("\0", " ") for word in lexer]
    except ValueError as error:
        raise _bad_line("has a quote that is never closed") from error
    if words[:1] == ["sudo"]:
        del words[0]
    has_password = any(re.match(r"(ssh://)?\w[\w.-]*:(?!//)[^\\]*@", word) for word in words)
    if has_password or words[:1] == ["sshpass"]:
        remedy = "Leave it out: Longbrush asks for it, and keeps it in the system's keyring."
        raise LongbrushError("bad_ssh_line", "The SSH line holds a password.", remedy)
    if words and re.fullmatch(r"(.*[/\\])?ssh(\.exe)?", words[0], re.IGNORECASE):
        return words[1:]
    if len(words) > 1 and not any(word.startswith("-") or "@" in word for word in words[:2]):
        raise _bad_line("does not start with ssh")
    if words[:1] in (["scp"], ["sftp"], ["rsync"]):
        raise _bad_line("copies files, and does not log in")
    return words


def _read_destination(line: SshLine, word: str) -> None:
    match = _DESTINATION.fullmatch(word)
    if not match:
        raise _bad_line(f"has {word!r} where the machine's address should be")
    line.host = match["bracketed"] or match["name"] or match["bare"]
    for key in ("user", "port"):
        if match[key]:
            line.options.setdefault(key, match[key])


def _read_flag(line: SshLine, flag: str, value: str) -> list[str]:
    """Apply a flag to `line`. Return its name in a list if Longbrush ignores it."""
    key, shown = _FLAG_OPTIONS.get(flag, ""), f"-{flag}"
    if flag == "F":
        line.config_file = value
        return []
    if flag == "o":
        setting = re.fullmatch(r"\s*(\w+)\s*[=\s]\s*(.+)", value)
        if not setting:
            raise _bad_line(f"has -o {value}, with no value")
        key, shown, value = setting[1].lower(), f"-o {setting[1]}", setting[2].strip('"')
    if key == "identityfile":
        line.identity_files.append(value)
    elif key in USED_OPTIONS:
        line.options.setdefault(key, value)  # as in OpenSSH, the first value wins
    else:
        return [shown]
    return []


def _bad_line(fault: str) -> LongbrushError:
    remedy = f"Paste a line like `{EXAMPLE}`, or a name from ~/.ssh/config."
    return LongbrushError("bad_ssh_line", f"The SSH line {fault}.", remedy)
