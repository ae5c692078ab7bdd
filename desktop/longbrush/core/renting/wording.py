"""A rental's state, prices and limits, as both the window and the command line show them."""

from typing import NamedTuple

from longbrush.core.clouds.offers import HOURS_A_MONTH, DiskTerms, Limits, Offer, dollars, rates_of
from longbrush.core.clouds.rental import EarlyStop, PendingAction, Rental, RentalState, Volume
from longbrush.core.hosts.stages import STOP_FAILING, STOP_UNCONFIRMED
from longbrush_agent.contract.providers import PROVIDERS
from longbrush_agent.contract.wording import plural

UNGUARDED = (
    "Longbrush cannot stop a machine that it did not rent. If you rent this one, it bills until "
    "you stop it at its provider."
)
UNSURE = (
    "{} does not promise that a machine may stop itself, so with Longbrush closed it could bill "
    "until your credit runs out. You can test this one once it is ready. Until then, keep "
    "Longbrush open, or stop it before you leave."
)
TEST_ABOUT = (
    "{} will stop itself now, and will then be started again, which takes a few minutes. Its disk "
    "is kept, but somebody else may rent its GPU in between."
)


class AutoStopSummary(NamedTuple):
    """Whether auto-stop works (`sure` is None if unconfirmed), in a short and a long form."""

    sure: bool | None
    short: str
    long: str


def describe_limits(limits: Limits) -> str:
    return _limits_phrase(limits, "Stops", "Destroys", "min")


def promise_limits(limits: Limits, is_sure: bool) -> str:
    """Describe the limits, without claiming that the machine can stop itself unless `is_sure`."""
    if is_sure:
        return describe_limits(limits)
    return _limits_phrase(limits, "Is set to stop", "Is set to destroy", "min")


def describe_disk_limit(limits: Limits) -> str:
    if not limits.destroy_after_days:
        return "Once it is stopped, its disk bills until you destroy it"
    days = plural(limits.destroy_after_days, "day")
    return f"Once it has been stopped for {days}, Longbrush destroys it when it next runs"


def _limits_phrase(
    limits: Limits, stop: str, destroy: str, unit: str, when_done: bool = False
) -> str:
    verb = destroy if limits.destroy else stop
    when = "when the queue is done" if when_done else f"after {limits.idle_minutes:g} idle {unit}"
    return f"{verb} itself {when}, or at {dollars(limits.cap)}"


def auto_stop_summary(rental: Rental) -> AutoStopSummary:
    guard, company = rental.guard, PROVIDERS[rental.provider]
    yourself = "keep Longbrush open, which stops it in time, or stop it before you leave."
    if guard is None:
        unknown = "It has not been reached. Stop it yourself before you leave."
        return AutoStopSummary(None, "Auto-stop not checked yet", unknown)
    fault = ""
    if not guard.alive:
        fault = "Its watchdog does not run."
    elif guard.key == "missing":
        fault = f"{company.title} has given it no key with which to stop itself."
    elif guard.failures >= 1 or rental.stop_error:
        cause = guard.error or rental.stop_error or "nothing happened"
        fault = f"It has tried to stop itself, and failed: {cause}."
    elif not guard.has_limits:
        fault = "Its limits cannot be written to its disk."
    if fault:
        return AutoStopSummary(False, STOP_FAILING, f"{fault} So {yourself}")
    when_done = rental.early_stop == EarlyStop.QUEUE
    aim = _limits_phrase(rental.limits, "stop", "destroy", "minutes", when_done)
    if guard.proven or (company.documents_self_stop and guard.key == "read"):
        short = _limits_phrase(rental.limits, "Stops", "Destroys", "min", when_done)
        return AutoStopSummary(True, short, f"It will {aim}, with this computer on or off.")
    return AutoStopSummary(
        None,
        STOP_UNCONFIRMED,
        f"It is set to {aim}, but {company.title} may not let it, and it would then bill until "
        f"your credit runs out. Test it to be sure. Until then, {yourself}",
    )


def state_words(rental: Rental) -> str:
    if rental.wish:
        return "stopping" if rental.wish == PendingAction.STOP else "being destroyed"
    if rental.state in (RentalState.REQUESTED, RentalState.RUNNING) and not rental.ready:
        return "starting"
    return "destroyed" if rental.state == RentalState.GONE else rental.state


def start_words(rental: Rental) -> str:
    """Word the button that starts a stopped machine."""
    return f"Start for {dollars(rental.rates.running)}/h"


def rate_words(rental: Rental) -> str:
    if rental.state == RentalState.STOPPED:
        return f"{dollars(rental.rate * 24)} a day for its disk"
    return f"{dollars(max(rental.rate, rental.rates.running))} an hour" if rental.is_live else ""


def spend_words(rental: Rental) -> str:
    about = "about " if rental.doubt else ""
    return f"{about}{dollars(rental.spent())} of {dollars(rental.limits.cap)} spent"


def machine_words(rental: Rental) -> str:
    return f"{rental.offer.gpu} on {PROVIDERS[rental.provider].title}"


def volume_words(volume: Volume) -> str:
    return f"{volume.size_gb} GB on {PROVIDERS[volume.provider].title}"


def price_lines(offer: Offer, terms: DiskTerms) -> list[tuple[str, str]]:
    """List every charge for renting an offer, as labels and prices."""
    rates = rates_of(offer, terms)
    running = f"{dollars(rates.running)} an hour with its disk, billed by the {offer.billing}"
    stopped = f"{dollars(rates.stopped_storage * 24)} a day, until you destroy it"
    lines = [("Running", running), ("Stopped", stopped)]
    if terms.volume:
        monthly = dollars(rates.volume * HOURS_A_MONTH)
        lines.append(("Volume", f"{monthly} a month more, until you delete it"))
    return [*lines, ("Traffic", traffic_words(offer))]


def traffic_words(offer: Offer) -> str:
    if not (offer.down_per_gb or offer.up_per_gb):
        return "Free"
    return f"{dollars(offer.down_per_gb)} a GB in, {dollars(offer.up_per_gb)} out"
