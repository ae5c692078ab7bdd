"""Talking to a machine's watchdog, over SSH and through its files."""

import contextlib
import shlex
import time

import msgspec

from longbrush.core.clouds.accounts import COMPANIES
from longbrush.core.clouds.api import text
from longbrush.core.clouds.hook import TERMS, WORK, boot_hook, limits_text, terms_text
from longbrush.core.clouds.rental import Guard, Rental
from longbrush.core.hosts.rented import connected, run_quietly
from longbrush.core.studio import Studio

ARMING_S = 15
FOLDER = f"{WORK}/watchdog"
_WAS_HOOKED = "grep -qa 'watchdog[.]py' /proc/[0-9]*/cmdline && echo hooked"


def visit(studio: Studio, label: str, is_work: bool = False) -> Rental:
    """Give it the limits, read its record, and arm it if it is not running.

    `is_work` starts its idle time afresh.
    """
    rental = studio.clouds.book.get(label)
    record, limits = f"{FOLDER}/{label}.json", f"{FOLDER}/{label}.limits"
    script = (
        f"mkdir -p {FOLDER}; {f'touch -c {FOLDER}/busy' * is_work or ':'}\n"
        f"limits={shlex.quote(limits_text(rental))}\n"
        f'[ "$(cat {limits} 2>/dev/null)" = "$limits" ] ||\n'
        f'    {{ echo "$limits" >{limits}.$$ && mv {limits}.$$ {limits}; }} || echo unwritten\n'
        f"""pid=$(sed -n 's/.*"pid": \\([0-9]*\\).*/\\1/p' {record} 2>/dev/null)\n"""
        f'grep -qa watchdog.py "/proc/$pid/cmdline" 2>/dev/null && cat {record}'
    )
    with connected(studio.hosts.get(rental.name), studio.secrets) as connection:
        guard = _parse(run_quietly(connection, script))
        from_boot = guard.alive or "hooked" in run_quietly(connection, _WAS_HOOKED)
        if not guard.alive:
            terms = terms_text(rental, COMPANIES[rental.provider].address)
            run_quietly(connection, f"export {TERMS}={terms}\n{boot_hook()}")
        deadline = time.monotonic() + ARMING_S
        is_new = not guard.alive or rental.guard is None or not rental.ready
        while is_new and (not guard.alive or guard.key == "unread") and time.monotonic() < deadline:
            time.sleep(0.5)
            guard = _parse(run_quietly(connection, script))
    with studio.clouds.book.editing(label) as rental:
        if rental.guard and rental.guard.pid == guard.pid:
            from_boot = rental.guard.from_boot
        rental.guard = msgspec.structs.replace(guard, from_boot=from_boot)
        if rental.offer.down_per_gb or rental.offer.up_per_gb:
            rental.raise_extras(min(guard.traffic, rental.limits.cap), time.time())
    return rental


def _parse(lines: list[str]) -> Guard:
    with contextlib.suppress(IndexError, msgspec.DecodeError):
        found = msgspec.json.decode(lines[-1], type=Guard)
        error, has_limits = text(found.error, 80), "unwritten" not in lines
        return msgspec.structs.replace(found, alive=True, error=error, has_limits=has_limits)
    return Guard()
