"""`longbrush styles`."""

import typer

app = typer.Typer(help="Saved additions to a prompt.", no_args_is_help=True)
