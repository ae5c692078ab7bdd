"""Checks made with providers before a launch: who owns the controller, and if the key works."""

import contextlib
import re
from pathlib import Path

from longbrush.core.clouds.offers import DiskTerms
from longbrush.core.hosts.store import Host
from longbrush.core.studio import Studio
from longbrush_agent.contract.errors import ErrorCode, LongbrushError
from longbrush_agent.contract.fleet import Fleet, FleetKeys
from longbrush_agent.contract.lane_clouds import LANE_CLOUDS
from longbrush_agent.contract.providers import PROVIDERS


def is_community_line(line: str) -> bool:
    """Whether an SSH line names a domain that only community machines have."""
    domains = (spec.community_domain for spec in PROVIDERS.values() if spec.community_domain)
    return any(re.search(rf"\b{re.escape(domain)}\b", line, re.I) for domain in domains)


def is_community_host(studio: Studio, host: Host) -> bool:
    """Whether one of the user's accounts lists a community machine at this host's address.

    If no account can say, the agent on that machine still refuses the keys."""
    from longbrush.core.hosts.route import resolve_route  # it imports paramiko

    for name in studio.clouds.accounts.key_locations():
        with contextlib.suppress(LongbrushError):
            hop = resolve_route(host.line, Path(host.folder))[-1]
            for machine in studio.clouds.provider(name).machines():
                if any((it.host, it.port) == (hop.hostname, hop.port) for it in machine.endpoints):
                    return PROVIDERS[name].is_community(machine.tier)
    return False


def try_lane_key(studio: Studio, fleet: Fleet, keys: FleetKeys) -> None:
    """Raise unless the lanes' key can list machines and, on a marketplace, search for offers.

    Permission to create shows only on launching. A back end tries the other clouds' keys."""
    if fleet.cloud not in PROVIDERS:
        return
    cloud = LANE_CLOUDS[fleet.cloud]
    provider, task = studio.clouds.provider(fleet.cloud, keys.cloud["key"]), "list machines"
    try:
        provider.machines()
        if cloud.is_marketplace:
            task = "search for offers"
            provider.offers(fleet.vram_gb, DiskTerms(fleet.disk_gb))
    except LongbrushError as error:
        title = PROVIDERS[fleet.cloud].title
        if error.code == ErrorCode.TWO_FACTOR:
            message = f"{title} wants a two-factor code with this key; spot machines have none."
            remedy = "Use a key that works without one, or another cloud."
            raise LongbrushError("two_factor", message, remedy) from error
        if error.code in (ErrorCode.BAD_KEY, ErrorCode.REFUSED):
            message = f"The key for spot machines cannot {task}. {error.message}"
            advice = cloud.advice if cloud.is_marketplace else "Make another key."
            command = f"longbrush bulk key {fleet.cloud}"
            remedy = f"{advice} Give it under Bulk render → Key, or with `{command}`."
            raise LongbrushError("bad_key", message, remedy) from error
        raise
