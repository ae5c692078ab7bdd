"""Talking to a machine's watchdog, over SSH and through its files."""

import contextlib
import shlex
import threading
import time
from collections.abc import Callable, Iterator

import msgspec

from longbrush.core.clouds.api import text
from longbrush.core.clouds.hook import TERMS, WORK, boot_hook, limits_text, terms_text
from longbrush.core.clouds.offers import Limits
from longbrush.core.clouds.rental import RateChange, Rental, WatchdogStatus
from longbrush.core.hosts.rented import connected, run_quietly
from longbrush.core.studio import Studio
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.providers import PROVIDERS

ARMING_S, VISIT_S = 15, 60
FOLDER = f"{WORK}/watchdog"
_WAS_HOOKED = "grep -qa 'watchdog[.]py' /proc/[0-9]*/cmdline && echo hooked"
Run = Callable[[str], list[str]]


class _StoredLimits(msgspec.Struct):
    idle_s: float
    cap: float
    destroy: bool
    usual_idle_s: float = 0


def sync_watchdog(studio: Studio, label: str, is_work: bool = False) -> Rental:
    """Send the watchdog its limits, read its record, and start it if it is not running.

    `is_work` starts its idle time afresh."""
    rental = studio.clouds.rental_store.get(label)
    with _shell(studio, rental) as run:
        if rental.adopted:
            rental = _take_over(studio, run, label)
        script = _script(rental, is_work)
        guard = _parse(run(script))
        from_boot = guard.alive or "hooked" in run(_WAS_HOOKED)
        if not guard.alive:
            # In a shell of its own, or it would hold our channel open for ever.
            terms = terms_text(rental, PROVIDERS[rental.provider].address)
            run(f"{TERMS}={terms} sh -c '{boot_hook()}' >/dev/null 2>&1")
        deadline, is_arming = time.monotonic() + ARMING_S, not (guard.alive and rental.ready)
        while is_arming and guard.key == "unread" and time.monotonic() < deadline:
            time.sleep(0.5)
            guard = _parse(run(script))
    with studio.clouds.rental_store.editing(label) as rental:
        if rental.guard and rental.guard.pid == guard.pid:
            from_boot = rental.guard.from_boot
        rental.guard = msgspec.structs.replace(guard, from_boot=from_boot)
        if guard.failures >= 1:  # the record forgets this as soon as there is work again
            rental.stop_error = guard.error or "nothing happened"
        elif guard.proven:
            rental.stop_error = ""
        if rental.offer.down_per_gb or rental.offer.up_per_gb:
            rental.raise_extras(min(guard.traffic, rental.limits.cap), time.time())
    return rental


@contextlib.contextmanager
def _shell(studio: Studio, rental: Rental) -> Iterator[Run]:
    """Yield a script runner with a deadline, since a network disk can hang on a live link."""
    with connected(studio.hosts.get(rental.name), studio.secrets) as connection:
        deadline = threading.Timer(VISIT_S, connection.close)
        deadline.daemon = True
        deadline.start()
        try:
            yield lambda script: run_quietly(connection, script)
        finally:
            deadline.cancel()


def _script(rental: Rental, is_work: bool) -> str:
    """Build the sync script. Limits go first: a sign of work ends the grace for the old ones."""
    record, limits = f"{FOLDER}/{rental.label}.json", f"{FOLDER}/{rental.label}.limits"
    waiting_s = rental.limits.idle_minutes * 60 if rental.early_stop else 0
    lines = [
        f"mkdir -p {FOLDER}; limits={shlex.quote(limits_text(rental))}",
        f'[ "$(cat {limits} 2>/dev/null)" = "$limits" ] ||',
        f'    {{ echo "$limits" >{limits}.$$ && mv {limits}.$$ {limits}; }} || echo unwritten',
        # For the agent: the disk's size, and how long a queue that is held up may wait.
        f'tell() {{ [ "$(cat {FOLDER}/$1)" = $2 ] || echo $2 >{FOLDER}/$1; }} 2>/dev/null',
        f"tell disk_gb {rental.terms.disk_gb}" if rental.terms.disk_gb else "",
        f"tell waiting_s {waiting_s:.0f}",
        f"touch -c {FOLDER}/busy" if is_work else "",
        rf"""pid=$(sed -n 's/.*"pid": \([0-9]*\).*/\1/p' {record} 2>/dev/null)""",
        f'[ "$pid" ] && grep -qa watchdog.py "/proc/$pid/cmdline" 2>/dev/null && cat {record}',
    ]
    return "\n".join(lines)


def _take_over(studio: Studio, run: Run, label: str) -> Rental:
    """Recover an adopted machine's limits and spending from its watchdog's files."""
    limits, record = (run(f"cat {FOLDER}/{label}.{kind}")[-1:] for kind in ("limits", "json"))
    with studio.clouds.rental_store.editing(label) as rental:
        with contextlib.suppress(IndexError, msgspec.DecodeError, LongbrushError):
            own = msgspec.json.decode(limits[0], type=_StoredLimits)
            (found := Limits((own.usual_idle_s or own.idle_s) / 60, own.cap, own.destroy)).check()
            rental.limits = found
        if rental.rate and 0 < (spent := _parse(record).spent) < rental.spent():
            began_at = time.time() - spent / rental.rate * 3600
            rental.marks = [RateChange(began_at, *rental.marks[-1][1:])]
            rental.doubt = None
        rental.adopted = False
    return rental


def _parse(lines: list[str]) -> WatchdogStatus:
    with contextlib.suppress(IndexError, msgspec.DecodeError):
        found = msgspec.json.decode(lines[-1], type=WatchdogStatus)
        error, has_limits = text(found.error, 160), "unwritten" not in lines
        return msgspec.structs.replace(found, alive=True, error=error, has_limits=has_limits)
    return WatchdogStatus()
