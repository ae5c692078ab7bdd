"""`longbrush wildcards`."""

from pathlib import Path
from typing import Annotated

import typer

from longbrush.cli.shell import JsonFlag, Shell, command, table
from longbrush.core.library.prompts.wildcard_editing import save_wildcard
from longbrush.core.library.prompts.wildcard_files import read_lists
from longbrush.core.library.prompts.wildcards import Wildcards, WildcardSummary
from longbrush_agent.contract.errors import LongbrushError, printable
from longbrush_agent.contract.prompt.template import wildcard_key

app = typer.Typer(help="Folders of files that prompts take a line from.", no_args_is_help=True)
Folder = Annotated[
    str, typer.Argument(metavar="DIR", help="A folder of .txt, .yaml or .json files.")
]


def _wildcards(shell: Shell) -> Wildcards:
    return Wildcards(shell.studio.library.database)


def _answer(shell: Shell, listed: list[WildcardSummary], warnings: list[str]) -> None:
    shell.warn(*warnings)
    folders = [str(folder) for folder in _wildcards(shell).folders()]
    shell.answer = {"wildcards": [each._asdict() for each in listed], "folders": folders}
    rows = [[printable(f"__{each.name}__"), str(each.lines)] for each in listed]
    shell.lines = table([["WILDCARD", "LINES"], *rows]) if rows else ["No wildcards yet."]
    shell.lines += [f"Folder: {folder}" for folder in folders]


@app.command()
def add(folder: Folder, as_json: JsonFlag = False) -> None:
    """Use a folder's files as wildcards. They stay where they are, and edits count at once."""
    with command(as_json) as shell:
        _answer(shell, *_wildcards(shell).add(folder))


@app.command("list")
def list_wildcards(as_json: JsonFlag = False) -> None:
    """Show every wildcard, and what is wrong with any."""
    with command(as_json) as shell:
        _answer(shell, *_wildcards(shell).catalog().listing())


@app.command()
def show(name: str, as_json: JsonFlag = False) -> None:
    """Print the lines that a wildcard chooses from."""
    with command(as_json) as shell:
        catalog, key = _wildcards(shell).catalog(), wildcard_key(name.strip("_"))
        shell.warn(*catalog.warnings([key]))
        if not (lines := catalog.lines(key)):
            remedy = "`longbrush wildcards list` shows them."
            raise LongbrushError("bad_wildcard", catalog.why_unknown(key), remedy)
        shell.answer, shell.lines = {"name": key, "lines": lines}, list(map(printable, lines))


@app.command()
def save(
    name: str,
    lines: Annotated[list[str], typer.Argument(help="Its options, each in quotes.")],
    folder: Annotated[
        Path | None, typer.Option(help="Where a new file goes.", show_default="the last added")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace its lines.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a wildcard as a text file."""
    with command(as_json) as shell:
        text = "\n".join([*lines, ""])
        path = save_wildcard(shell.studio.library, name, text, folder, force).path
        shell.warn(*read_lists(path)[""].warnings)
        if any(line.lstrip().startswith("#") for line in lines):
            shell.warn("A line that starts with # is a comment. Write \\# to make it an option.")
        shell.answer, shell.lines = {"path": str(path)}, [f"Saved {printable(str(path))}."]


@app.command()
def remove(folder: Folder, as_json: JsonFlag = False) -> None:
    """Stop using a folder. Its files stay."""
    with command(as_json) as shell:
        _wildcards(shell).remove(folder)
        _answer(shell, *_wildcards(shell).catalog().listing())
