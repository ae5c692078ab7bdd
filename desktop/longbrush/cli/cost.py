"""The `cost` command."""

from enum import StrEnum
from typing import Annotated

import typer

from longbrush.cli.shell import JsonFlag, command
from longbrush.core.clouds.cost import cost_of
from longbrush.core.clouds.offers import dollars

app = typer.Typer()


class Billing(StrEnum):
    SECOND = "second"
    MINUTE = "minute"
    HOUR = "hour"


@app.command()
def cost(
    images: Annotated[int, typer.Option(help="How many pictures.")],
    seconds_per_image: Annotated[float, typer.Option(help="On one GPU.")],
    price: Annotated[float, typer.Option(help="Dollars for one GPU and an hour.")],
    gpus: Annotated[int, typer.Option(help="How many share the work.")] = 1,
    setup_seconds: Annotated[float, typer.Option(help="Billed on each before it draws.")] = 0,
    billing: Annotated[
        Billing, typer.Option(help="The unit that time is rounded up to.")
    ] = Billing.SECOND,
    as_json: JsonFlag = False,
) -> None:
    """Work out what a number of pictures costs, and how long it takes."""
    with command(as_json) as shell:
        found = cost_of(images, seconds_per_image, price, gpus, setup_seconds, billing)
        shell.answer = found._asdict()
        hours, per_dollar = found.hours, found.images_per_dollar
        value = f": {per_dollar:,.0f} pictures a dollar" if per_dollar else ""
        time = f"{hours:,.1f} hours" if hours >= 1 else f"{hours * 60:.1f} minutes"
        shell.lines = [f"{dollars(found.dollars)} and {time}{value}."]
