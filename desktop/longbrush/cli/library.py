"""The `library` commands."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from longbrush.cli.progress import ProgressLine
from longbrush.cli.shell import JsonFlag, Shell, command, table
from longbrush.core.folders import FolderKind, unfinished_move
from longbrush.core.home import Home, choose_home
from longbrush.core.setup.library_copy import copy_library
from longbrush.core.setup.moving.mover import cancel_move, run_move, start_move
from longbrush.core.setup.moving.planning import plan_move
from longbrush.core.setup.moving.wording import describe_cancelled, describe_progress
from longbrush_agent.contract.errors import Problem
from longbrush_agent.contract.files import format_size
from longbrush_agent.contract.progress import ProgressReporter

app = typer.Typer(help="Find, move, copy and switch Longbrush's folders.", no_args_is_help=True)


def _show_folders(shell: Shell, home: Home) -> None:
    kinds = FolderKind.LIBRARY, FolderKind.PICTURES, FolderKind.MODELS
    folders = {kind.value: str(home.folder(kind).path) for kind in kinds}
    shell.answer = {**folders, "moving": msgspec.to_builtins(unfinished_move(home.root))}
    shell.lines = table([[name.capitalize(), path] for name, path in folders.items()])


def _drop_opening_notices(shell: Shell) -> None:
    """Leave out of the answer what the command has put right."""
    shell.warnings[:] = [it for it in shell.warnings if it not in shell.studio.library.notices]


def _run_move(shell: Shell) -> None:
    def show(stage: str, done: int, total: int) -> None:
        line.show(describe_progress(stage, done, total))

    remedy = "Nothing is lost. Continue with `longbrush library resume-move`."
    shell.interrupted = Problem("interrupted", "The move was interrupted.", remedy)
    with ProgressLine(shell) as line:
        result = run_move(shell.studio, ProgressReporter(show=show))
    _drop_opening_notices(shell)
    shell.studio = result.studio
    shell.warn(*result.warnings)
    _show_folders(shell, shell.studio.home)


@app.command()
def where(as_json: JsonFlag = False) -> None:
    """Show the folders of the library, the pictures and the models."""
    with command(as_json) as shell:
        _show_folders(shell, shell.studio.home)


@app.command()
def move(
    what: Annotated[FolderKind, typer.Argument(help="Which folder to move.")],
    folder: Annotated[Path, typer.Argument(help="Where to. If it is in use, into a subfolder.")],
    without_files: Annotated[
        bool, typer.Option("--without-files", help="Start afresh, if the old folder is lost.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Move the pictures, the models or the library: copy, check, switch, and then delete."""
    with command(as_json) as shell:
        start_move(shell.studio, plan_move(shell.studio, what, folder, without_files))
        _run_move(shell)


@app.command("resume-move")
def resume_move(as_json: JsonFlag = False) -> None:
    """Continue a move that was interrupted."""
    with command(as_json) as shell:
        _run_move(shell)


@app.command("cancel-move")
def cancel_unfinished_move(as_json: JsonFlag = False) -> None:
    """Give up an unfinished move, and delete the copies that it made."""
    with command(as_json) as shell:
        shell.say(describe_cancelled(cancel_move(shell.studio)))
        _drop_opening_notices(shell)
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
