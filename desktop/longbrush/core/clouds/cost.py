"""What a number of pictures costs."""

import math
from typing import NamedTuple

from longbrush_agent.contract.errors import LongbrushError

UNITS_S = {"second": 1, "minute": 60, "hour": 3600}
MAX_VALUE = 1e12


class Cost(NamedTuple):
    dollars: float
    hours: float
    images_per_dollar: float | None  # none where it is free


def cost_of(
    images: int,
    seconds_per_image: float,
    price: float,
    gpus: int = 1,
    setup_s: float = 0,
    billing: str = "second",
) -> Cost:
    """Calculate time and cost. Each GPU draws whole pictures, and is billed until it is done."""
    for what, value, may_be_zero in (
        ("The number of images", images, False),
        ("The seconds per image", seconds_per_image, False),
        ("The price", price, True),
        ("The number of GPUs", gpus, False),
        ("The set-up's seconds", setup_s, True),
    ):
        if not 0 <= value <= MAX_VALUE or not (value or may_be_zero):
            remedy = f"Give a number {'from' if may_be_zero else 'above'} 0, up to a trillion."
            raise LongbrushError("bad_value", f"{what} cannot be {value}.", remedy)
    unit_s = UNITS_S[billing]
    share, with_one_more = divmod(images, gpus)

    def billed_s(count: int) -> float:
        return math.ceil(round((setup_s + count * seconds_per_image) / unit_s, 9)) * unit_s

    total_s = with_one_more * billed_s(share + 1) + (gpus - with_one_more) * billed_s(share)
    total = total_s * price / 3600
    hours = (setup_s + (share + 1 if with_one_more else share) * seconds_per_image) / 3600
    return Cost(total, hours, images / total if total else None)
