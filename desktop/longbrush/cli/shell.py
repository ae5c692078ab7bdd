"""What every command shares: its studio, its answer, its errors and its questions."""

import getpass
import json
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar

import msgspec
import typer

from longbrush.core.home import Home
from longbrush.core.hosts.secrets import SecretNeededError
from longbrush.core.hosts.trust import UnknownHostKeyError
from longbrush.core.setup.manage import trust_key
from longbrush.core.studio import Studio, log_to_file
from longbrush.core.text import decode_text
from longbrush_agent.contract.errors import LongbrushError, Problem, printable, unexpected

T = TypeVar("T")
JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
SecretFlag = Annotated[
    bool,
    typer.Option(
        "--password-stdin", help="Read SSH passwords and passphrases from standard input."
    ),
]
YesFlag = Annotated[bool, typer.Option("--yes", help="Agree without being asked.")]
MAX_ASKS = 3
log = logging.getLogger(__name__)


class Shell:
    """One command's context: its studio, its JSON and text output, and its prompts."""

    def __init__(self, studio: Studio, secrets_on_stdin: bool) -> None:
        self.studio = studio
        self.answer: dict[str, Any] = {}
        self.lines: list[str] = []  # the output without --json
        self.warnings: list[str] = []
        self.interrupted = Problem("interrupted", "Interrupted.")
        self._secrets_on_stdin = secrets_on_stdin
        studio.secrets.on_notice = self.warn

    def say(self, text: str) -> None:
        print(printable(text), file=sys.stderr, flush=True)

    def warn(self, *texts: str) -> None:
        for text in texts:
            if text not in self.warnings:
                self.warnings.append(text)
                self.say(f"Warning: {text}")

    def run_with_prompts(self, attempt: Callable[[], T], trust: bool = False) -> T:
        """Run `attempt`, asking for a host key's approval or a secret whenever it needs one."""
        asked: list[str] = []
        while True:
            try:
                return attempt()
            except UnknownHostKeyError as offer:
                if not trust and not (is_interactive() and self._confirm(offer)):
                    raise
                trust_key(self.studio, offer)
                self.say(f"Trusted the host key of {offer.address}: {offer.fingerprint}")
            except SecretNeededError as need:
                if asked.count(need.name) >= MAX_ASKS:
                    raise
                self.studio.secrets.offer(need.name, self._read_secret(need, need.name in asked))
                asked.append(need.name)

    def require_confirmation(self, question: str, given: bool, flag: str = "--yes") -> None:
        """Raise unless the user agrees, by a flag or at a terminal."""
        if not given and not (is_interactive() and typer.confirm(question, err=True)):
            message = f"{question} Nothing was done."
            raise LongbrushError("not_agreed", message, f"Add {flag} to agree.")

    def read_hidden(self, what: str) -> str:
        """Read a secret from the terminal or a pipe: other programs can see a command line."""
        if is_interactive():
            return getpass.getpass(f"{what}: ")
        return decode_text(sys.stdin.buffer.read(16_384))  # PowerShell may pipe UTF-16

    def _confirm(self, offer: UnknownHostKeyError) -> bool:
        self.say(f"{offer.address} shows the host key {offer.fingerprint}.")
        return bool(typer.confirm("Is that the right machine?", err=True))

    def _read_secret(self, need: SecretNeededError, again: bool) -> str:
        if self._secrets_on_stdin:
            if line := sys.stdin.buffer.readline():
                return decode_text(line).rstrip("\r\n")
        elif is_interactive():
            self.say(need.message)
            return getpass.getpass(f"{need.question}: ")
        remedy = "Type it in a terminal or in the window, or pipe it in with --password-stdin."
        raise LongbrushError(need.code, need.message, "Check it." if again else remedy)


def is_interactive() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


@contextmanager
def command(
    as_json: bool, secrets_on_stdin: bool = False, find_home: Callable[[], Home] = Home.find
) -> Iterator[Shell]:
    """Run a command's body, then print its answer or its error and set the exit status."""
    shell, problem = None, None
    try:
        home = find_home()
        log_to_file(home)
        shell = Shell(Studio(home), secrets_on_stdin)
        shell.warn(*shell.studio.library.notices)
        yield shell
        shell.studio.library.back_up(shell.warn)
    except (KeyboardInterrupt, typer.Abort):
        problem = shell.interrupted if shell else Problem("interrupted", "Interrupted.")
    except Exception as error:
        if not isinstance(error, LongbrushError):
            log.exception("the command failed")
        problem = unexpected(error)
    if as_json:
        answer = {**shell.answer, "warnings": shell.warnings} if shell else {"warnings": []}
        if problem:
            answer["error"] = msgspec.to_builtins(problem)
        print(json.dumps(answer))
    elif shell and shell.lines:
        print("\n".join(shell.lines))
    if problem:
        print(problem, file=sys.stderr)
        raise typer.Exit(1)


def table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    padded = (map(str.ljust, row, widths) for row in rows)
    return ["  ".join(cells).rstrip() for cells in padded]
