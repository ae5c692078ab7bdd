"""A short paid trial of what only a real account can confirm."""

import contextlib
import time
from collections.abc import Callable, Iterator

from longbrush.core.clouds.offers import DiskTerms, Limits, Offer
from longbrush.core.clouds.ranking import GpuRequirement
from longbrush.core.clouds.rental import Rental, RentalState
from longbrush.core.hosts.stages import SetupReporter
from longbrush.core.renting import control
from longbrush.core.renting.booking import RentalRequest
from longbrush.core.renting.launch import RentalLauncher
from longbrush.core.renting.search import find_offers
from longbrush.core.studio import Studio
from longbrush.core.sync.rental_tracking import poll_rental
from longbrush.core.wording import Finding
from longbrush_agent.contract.errors import LongbrushError

CAP = 0.50
TERMS = DiskTerms(disk_gb=10)
IDLE_MINUTES = 0.1
PATIENCE_S = 180


def trial_offers(studio: Studio, provider: str) -> list[Offer]:
    """Return the cheapest on-demand offer of each tier."""
    need = GpuRequirement(workload="sd15", terms=TERMS)
    ranking, warnings = find_offers(studio, need, provider, fresh=True)
    dearest_first = sorted(ranking.choices, key=lambda choice: -choice.hourly)
    tiers = {c.offer.tier: c.offer for c in dearest_first if not c.offer.interruptible}
    if not tiers:
        raise LongbrushError("no_capacity", " ".join(warnings), "Try again later.")
    return [*tiers.values()]


def run_trial(
    studio: Studio, offer: Offer, report: SetupReporter, on_finding: Callable[[Finding], None]
) -> Rental:
    """Rent a machine and test its life cycle. It is destroyed however the trial ends."""
    launch = RentalLauncher.new(studio, RentalRequest(offer, TERMS, Limits(cap=CAP)))
    try:
        for finding in _findings(studio, launch, report):
            on_finding(finding)
    except LongbrushError as error:
        on_finding(Finding("The trial reaches its end", False, str(error)))
    finally:
        control.destroy(studio, launch.label, force=True)
    return studio.clouds.rental_store.get(launch.label)


def _findings(studio: Studio, launch: RentalLauncher, report: SetupReporter) -> Iterator[Finding]:
    label, store = launch.label, studio.clouds.rental_store
    result = launch.run(report)
    rental = store.get(label)
    provider = studio.clouds.provider(rental.provider)

    def ends_itself(destroy: bool) -> tuple[RentalState, str]:
        control.set_limits(studio, label, Limits(IDLE_MINUTES, CAP, destroy))
        deadline = time.monotonic() + PATIENCE_S
        seen = poll_rental(studio, provider, label)
        while seen[0].state.is_on and time.monotonic() < deadline:
            time.sleep(control.POLL_S)
            seen = poll_rental(studio, provider, label)
        control.set_limits(studio, label, Limits(cap=CAP))
        return seen[0].state, seen[1].detail if seen[1] else ""

    devices = ", ".join(device.name for device in result.devices)
    yield Finding("It starts, takes our key and draws", True, devices)
    is_direct = f" -p {rental.endpoints[0].port} " in studio.hosts.get(rental.name).line
    yield Finding("Its first address answers", is_direct)
    yield Finding("The boot hook arms the watchdog", bool(rental.guard and rental.guard.from_boot))
    is_listed = any(machine.label == label for machine in provider.machines())
    yield Finding("It is in the list of machines", is_listed)
    state, detail = ends_itself(destroy=False)
    yield Finding("It stops itself", state == RentalState.STOPPED, detail)
    with contextlib.suppress(LongbrushError):
        control.stop(studio, label)
    RentalLauncher.resume(studio, label).run(report)
    guard = store.get(label).guard
    yield Finding("It starts again, with its watchdog", bool(guard and guard.from_boot))
    yield Finding("It destroys itself", ends_itself(destroy=True)[0] == RentalState.GONE)
