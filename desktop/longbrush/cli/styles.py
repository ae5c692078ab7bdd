"""`longbrush styles`."""

from pathlib import Path
from typing import Annotated

import typer

from longbrush.cli.shell import JsonFlag, Shell, command, table
from longbrush.core.library.prompts.styles import Style, Styles
from longbrush_agent.contract.errors import printable

app = typer.Typer(help="Saved additions to a prompt.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(help="The style's name.")]


def _styles(shell: Shell) -> Styles:
    return Styles(shell.studio.library.database)


def _answer(shell: Shell, styles: list[Style], *lines: str) -> None:
    shell.answer, shell.lines = {"styles": [each._asdict() for each in styles]}, list(lines)


@app.command("import")
def import_styles(
    file: Annotated[Path, typer.Argument(help="A styles.csv, as A1111 or a spreadsheet saves it.")],
    as_json: JsonFlag = False,
) -> None:
    """Add a file's styles. Each replaces any style of the same name."""
    with command(as_json) as shell:
        styles, warnings = _styles(shell).import_csv(file)
        shell.warn(*warnings)
        _answer(shell, styles, f"Styles imported: {len(styles)}.")


@app.command()
def export(
    file: Annotated[Path, typer.Argument(help="The CSV file to write.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the file.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write every style to a styles.csv that A1111 reads."""
    with command(as_json) as shell:
        count = _styles(shell).export_csv(file, force)
        shell.answer = {"path": str(file.absolute()), "count": count}
        shell.lines = [f"Styles written to {file}: {count}."]


@app.command("list")
def list_styles(as_json: JsonFlag = False) -> None:
    """Show every style."""
    with command(as_json) as shell:
        styles = _styles(shell).all()
        rows = [[printable(" ".join(cell.split()))[:60] for cell in style] for style in styles]
        listed = table([["NAME", "PROMPT", "NEGATIVE"], *rows])
        _answer(shell, styles, *(listed if rows else ["No styles yet."]))


@app.command()
def save(
    name: Name,
    prompt: Annotated[str, typer.Argument(help="It follows yours, or has {prompt} in it.")],
    negative: Annotated[str, typer.Option(help="The same, for the negative prompt.")] = "",
    as_json: JsonFlag = False,
) -> None:
    """Write a style, or replace the one of that name."""
    with command(as_json) as shell:
        _styles(shell).save(Style(name, prompt, negative))
        _answer(shell, [_styles(shell).find(name)], f"Saved {name}.")


@app.command()
def remove(name: Name, as_json: JsonFlag = False) -> None:
    """Delete a style."""
    with command(as_json) as shell:
        _answer(shell, [_styles(shell).remove(name)], f"Removed {name}.")
