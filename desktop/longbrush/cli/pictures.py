"""Commands that read one picture."""

import typer

app = typer.Typer()
