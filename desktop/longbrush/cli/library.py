"""The `library` commands."""

from pathlib import Path
from typing import Annotated

import typer

from longbrush.cli.progress import ProgressLine
from longbrush.cli.shell import JsonFlag, Shell, command, table
from longbrush.core.home import Home, choose_home
from longbrush.core.setup.library_copy import copy_library
from longbrush_agent.contract.files import format_size

app = typer.Typer(help="Find, copy and switch the library's folder.", no_args_is_help=True)


def _show_folders(shell: Shell, home: Home) -> None:
    shell.answer = {"library": str(home.root), "pictures": str(home.pictures)}
    shell.lines = table([[name.capitalize(), path] for name, path in shell.answer.items()])


@app.command()
def where(as_json: JsonFlag = False) -> None:
    """Show the folders of the library and of its pictures."""
    with command(as_json) as shell:
        _show_folders(shell, shell.studio.home)


@app.command()
def copy(
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    as_json: JsonFlag = False,
) -> None:
    """Copy the library and its pictures into one folder. An interrupted copy resumes."""

    def show(done: int, total: int) -> None:
        line.show(f"Copying: {format_size(done)} of {format_size(total)}")

    with command(as_json) as shell:
        with ProgressLine(shell) as line:
            root = copy_library(shell.studio, folder, show)
        _show_folders(shell, Home.at(root))
        shell.say(f'To use the copy from now on: longbrush library open "{root}"')


@app.command("open")
def open_library(
    folder: Annotated[
        Path | None, typer.Argument(help="A library's folder. Leave it out for the usual one.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Use the library in this folder from now on, in commands and in the window."""
    with command(as_json, find_home=lambda: choose_home(folder)) as shell:
        _show_folders(shell, shell.studio.home)
