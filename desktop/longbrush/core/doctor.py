"""The checks of `longbrush doctor`, on this computer and at the providers. No secret is shown."""

import importlib.metadata
import platform
import shutil
from collections.abc import Iterator

from longbrush.core import vault
from longbrush.core.hosts.engine import LocalEngine, is_built_in
from longbrush.core.library.db.backups import passes_integrity_check
from longbrush.core.renting import wording
from longbrush.core.studio import Studio
from longbrush.core.wording import Finding
from longbrush_agent.contract.files import format_size
from longbrush_agent.contract.providers import PROVIDERS

LOW_DISK_BYTES = 1e9


class _GpuFinding(Finding):
    @property
    def title(self) -> str:
        return "NVIDIA GPU"


class _MachineFinding(Finding):
    @property
    def title(self) -> str:
        return self.question.replace("Host", "Machine", 1)


def run_checks(studio: Studio) -> Iterator[Finding]:
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    yield Finding("Longbrush", True, f"{_version('longbrush')}, {system}")
    if is_built_in():
        versions = f"PyTorch {_version('torch')}, diffusers {_version('diffusers')}"
        yield Finding("Engine", True, versions)
    else:
        has_one = LocalEngine(studio.home.agent).was_installed
        lack = "not installed, so only other machines can draw"
        yield Finding("Engine", has_one, "in an environment of its own" if has_one else lack)
    if card := LocalEngine(studio.home.agent).check_card():
        yield _GpuFinding("NVIDIA card", *card)
    free = shutil.disk_usage(studio.home.root).free
    yield Finding("Disk", free > LOW_DISK_BYTES, f"{format_size(free)} free at {studio.home.root}")
    backups = studio.library.database.backups
    if passes_integrity_check(studio.library.database.path):
        yield Finding("Library", True, f"backups in {backups.folder}: {len(backups.all())}")
    else:
        yield Finding("Library", False, str(backups.flag_damaged()))
    has_keyring = vault.write("doctor", "probe")
    vault.erase("doctor")
    yield Finding("Keyring", has_keyring, "" if has_keyring else "none, so secrets are not kept")
    for host in studio.hosts.all():
        if not host.is_local and not host.rental:
            state = "set up" if host.is_set_up else "not set up yet"
            yield _MachineFinding(f"Host {host.name}", host.is_set_up, f"{state}; no auto-stop")
    yield from _check_clouds(studio)


def _check_clouds(studio: Studio) -> Iterator[Finding]:
    from longbrush.core.renting.review import review_rentals  # it imports httpx

    for name, place in studio.clouds.accounts.key_locations().items():
        yield Finding(f"{PROVIDERS[name].title} key", True, f"in {place}")
    for warning in review_rentals(studio):
        yield Finding("Providers", False, warning)
    for rental in studio.clouds.rental_store.read().rentals:
        if rental.is_live:
            guard, is_on = wording.auto_stop_summary(rental), rental.state.is_on
            facts = f"{wording.state_words(rental)}, {wording.rate_words(rental)}"
            detail = f"{facts}. {guard.short if is_on else ''}"
            yield Finding(rental.name, bool(guard.sure) or not is_on, detail)


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return ""
