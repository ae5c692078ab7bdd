"""`longbrush gallery`."""

import typer

app = typer.Typer(help="Import, search and cull pictures.", no_args_is_help=True)
