"""`longbrush wildcards`."""

import typer

app = typer.Typer(help="Lists of words that a prompt draws from.", no_args_is_help=True)
