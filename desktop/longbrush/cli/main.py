"""The command line's entry point."""

import io
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from longbrush.cli import (
    bench,
    cloud,
    cost,
    doctor,
    gallery,
    generate,
    hosts,
    jobs,
    models,
    pictures,
    prompt,
    styles,
    wildcards,
)

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for commands in (generate, prompt, pictures, bench, cost, doctor):
    app.add_typer(commands.app)
for group in (jobs, hosts, cloud, models, gallery, wildcards, styles):
    app.add_typer(group.app, name=group.__name__.rpartition(".")[2])


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"longbrush {version('longbrush')}")
        raise typer.Exit


@app.callback()
def longbrush(
    show_version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Draw diffusion pictures here or over SSH. With no command, the window opens."""


def run_command() -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a Windows console cannot show every prompt
            stream.reconfigure(errors="backslashreplace")
    app(prog_name="longbrush")
    return 0
