"""Which of a file's tensors may be left over once its network has been filled."""

import re
from collections.abc import Iterable

from longbrush_agent.contract.families import Family
from longbrush_agent.contract.probe.layers import is_spare
from longbrush_agent.contract.probe.lora_names import plain

_PAST_SD2S_LAST = re.compile(r"(transformer_resblocks|encoder_layers)_23_")  # which it never reads


def unexplained(names: Iterable[str], family: Family, component: str) -> list[str]:
    """Those that must not be ignored. The names are flattened, and without their prefix. A network
    that has no prefix is given the other components' tensors too."""
    others = tuple(
        plain(prefix)
        for other, prefixes in family.components.items()
        for prefix in prefixes
        if other != component and component == family.network
    )
    return [
        name
        for name in names
        if not (is_spare(name, component) or name.startswith(others))
        and not (family.name == "sd2" and _PAST_SD2S_LAST.match(name))
    ]
