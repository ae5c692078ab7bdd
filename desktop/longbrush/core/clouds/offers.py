"""A machine that a provider offers, the terms on which it is taken, and what that costs."""

from typing import NamedTuple

import msgspec

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.recipe import check_range

HOURS_A_MONTH = 720
MIN_DISK_GB, MAX_DISK_GB = 10, 4000
MAX_IDLE_MINUTES, MAX_CAP = 24 * 60, 100_000
MAX_STOPPED_DAYS = 365


class Offer(msgspec.Struct, frozen=True):
    """A one-GPU machine for rent. `price` is per hour, and storage rates are per GB and month.

    `ref` is the provider's id. `system_gb` is the disk for the image and the agent, besides the
    one that the user sizes. Persistent volumes are available in `volume_places`.
    """

    id: str
    provider: str
    ref: str
    gpu: str
    vram_gb: float
    price: float
    tier: str
    place: str = ""
    interruptible: bool = False
    billing: str = "second"
    running_storage: float = 0
    stopped_storage: float = 0
    volume_storage: float = 0
    system_gb: int = 0
    system_lasts: bool = False
    down_per_gb: float = 0
    up_per_gb: float = 0
    download_mbps: float = 1000
    image_gb: float = 0  # to be fetched before it boots
    bills_loading: bool = True
    tflops: float | None = None
    bandwidth_gbs: float | None = None
    volume_places: tuple[str, ...] = ()
    volume_ref: str = ""
    ram_gb: float = 0  # 0 where the provider does not say
    least_ram_gb: int = 0  # that the chosen model needs beside this card
    machine: str = ""  # the provider's id of the computer, which may be in several offers

    @property
    def lacks_ram(self) -> bool:
        return 0 < self.ram_gb < self.least_ram_gb


class DiskTerms(msgspec.Struct, frozen=True):
    """The disk to rent. With `volume`, it outlives the machine."""

    disk_gb: int = 50
    volume: bool = False

    def check(self) -> None:
        check_range("The disk's size in GB", self.disk_gb, MIN_DISK_GB, MAX_DISK_GB)


class Limits(msgspec.Struct, frozen=True):
    """A rental's idle and spending limits. `cap` is in dollars, over the machine's whole life.

    With `destroy`, a machine with no uncollected picture is destroyed at either limit, not just
    stopped. Such a machine is also destroyed after `destroy_after_days` stopped, unless that is 0.
    """

    idle_minutes: float = 15
    cap: float = 5
    destroy: bool = False
    destroy_after_days: int = 0

    def check(self) -> None:
        check_range("The days before it is destroyed", self.destroy_after_days, 0, MAX_STOPPED_DAYS)
        for what, value, high in (
            ("The idle time in minutes", self.idle_minutes, MAX_IDLE_MINUTES),
            ("The cap in dollars", self.cap, MAX_CAP),
        ):
            if not 0 < value <= high:
                remedy = f"Give a value above 0, up to {high:,}."
                raise LongbrushError("bad_value", f"{what} cannot be {value:g}.", remedy)


class Rates(NamedTuple):
    """Prices in dollars an hour. The `volume` is billed separately, even after the machine goes."""

    gpu: float
    running_storage: float
    stopped_storage: float
    volume: float

    @property
    def running(self) -> float:
        return self.gpu + self.running_storage


def rates_of(offer: Offer, terms: DiskTerms) -> Rates:
    own_gb = 0 if terms.volume else terms.disk_gb
    stopped_gb = own_gb + offer.system_gb if offer.system_lasts else own_gb
    return Rates(
        offer.price,
        (own_gb + offer.system_gb) * offer.running_storage / HOURS_A_MONTH,
        stopped_gb * offer.stopped_storage / HOURS_A_MONTH,
        (terms.disk_gb - own_gb) * offer.volume_storage / HOURS_A_MONTH,
    )


def dollars(amount: float) -> str:
    """Format dollars to the cent, or to a tenth of a cent for small amounts."""
    if 0 < amount < 0.0005:
        return "under $0.001"
    return f"${amount:,.3f}" if 0 < amount < 0.095 else f"${amount:,.2f}"
