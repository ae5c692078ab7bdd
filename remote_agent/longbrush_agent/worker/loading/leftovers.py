"""Which of a file's tensors may be left over once its network has been filled."""

import re
from collections.abc import Iterable

from longbrush_agent.contract.families import Family


def unexplained(names: Iterable[str], family: Family, component: str) -> list[str]:
    """Those that must not be ignored. The names are flattened, and without their prefix."""
    if component != family.network:
        return []
    in_a_block = r"(blocks|layers)_\d+_.*_(weight|bias)\Z"
    return [name for name in names if re.search(in_a_block, name) and "scale_weight" not in name]
