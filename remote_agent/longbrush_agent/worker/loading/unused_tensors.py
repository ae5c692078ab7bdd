"""Finds the tensors in a file that its network has no place for."""

import re
from collections.abc import Iterable

from longbrush_agent.contract.families import Family
from longbrush_agent.contract.probe.layers import is_ignorable_key
from longbrush_agent.contract.probe.lora_names import normalise_key


def unexpected_keys(names: Iterable[str], family: Family, component: str) -> list[str]:
    """Return the unused tensors that must not be ignored. Names are flattened and lack their
    prefix. A network stored without a prefix is given the other components' tensors too."""
    others = tuple(
        normalise_key(prefix)
        for other, prefixes in family.components.items()
        for prefix in prefixes
        if other != component and component == family.network
    )
    return [
        name
        for name in names
        if not (is_ignorable_key(name, component) or name.startswith(others))
        and not (family.unused_layers and re.match(family.unused_layers, name))
    ]
