"""Each family's facts as plain data, under its name. `_compat.py` serves them as `FACTS`."""

import functools
import json
from typing import Any

import msgspec

from longbrush_agent.contract.families import families


@functools.cache
def __getattr__(name: str) -> Any:
    if name not in families():
        raise AttributeError(name)
    encoded = msgspec.json.encode(families()[name])
    facts = json.loads(encoded, object_hook=lambda fields: {k: v for k, v in fields.items() if v})
    del facts["name"]
    return facts
