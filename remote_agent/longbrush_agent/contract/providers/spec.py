"""What the desktop and a rented machine know about a provider."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

# How a machine stops or destroys itself. The watchdog gets this as data, so a provider adds nothing
# to the boot hook. `stop` and `destroy` list routes in the order to try: an HTTP request,
# `{"call": [method, path or address, JSON body]}`, or a command, `{"run": [...]}`. `<id>` stands
# for the machine's id. `id` and `key` name the variables that hold its id and its own API key, and
# `read` is a path that shows whether the key is accepted at all.
Routes = dict[str, Any]
ReadVariable = Callable[[str], str]


@dataclass(frozen=True)
class ProviderSpec:
    """A provider's facts. A community machine belongs to a stranger, and gets no fleet's keys."""

    key: str
    title: str
    api: str
    key_page: str
    credit_page: str
    documents_self_stop: bool  # its docs say that a machine may stop itself
    client: str = ""  # the desktop's `ProviderClient` as "module:Class", imported on first use
    self_stop: Callable[[str], Routes] | None = None  # given the API's address
    has_two_factor: bool = False
    is_pooled: bool = False  # an offer is a kind of card, and the provider picks the machine
    # SSH hosts that run no commands, and what to do instead.
    ssh_proxies: dict[str, str] = field(default_factory=dict, compare=False)
    community_tiers: tuple[str, ...] | None = None  # in lower case; None means every tier
    community_place: str = ""  # completes "rented from a stranger, ..."
    community_domain: str = ""  # in the SSH lines of community machines only
    is_community_here: Callable[[ReadVariable], bool] | None = None  # run on the machine itself

    @property
    def variable(self) -> str:
        return f"{self.key.upper()}_API_KEY"

    @property
    def address(self) -> str:
        return (os.environ.get(f"LONGBRUSH_{self.key.upper()}_ENDPOINT") or self.api).rstrip("/")

    def is_community(self, tier: str) -> bool:
        return self.community_tiers is None or tier.lower() in self.community_tiers
