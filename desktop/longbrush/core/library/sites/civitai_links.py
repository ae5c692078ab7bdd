"""The forms that a Civitai link or id takes."""

import re
from urllib.parse import unquote

# The ids in each path. A `slug` is usually the model's name, and is kept only if it is a number.
_PATHS = (
    r"/models/(?P<model>\d+)/model-versions/(?P<version>\d+)(?:/.*)?",
    r"/(?:api/v1/)?models/(?P<model>\d+)(?:/(?P<slug>\d+))?(?:/.*)?",
    r"/(?:api/v1/)?model-versions/(?:mini/)?(?P<version>\d+)(?:/.*)?",
    r"/(?:api/download/models|models/license)/(?P<version>\d+)(?:/.*)?",
    r"/api/v1/model-versions/(?P<version>by-hash/[0-9a-f]{8,64})/?",
)
# An AIR may lack everything before its source, and here the source too if it has a version.
_AIR = re.compile(
    r"(?:(?:[\w./-]+:){0,4}civitai:|(?=\d+@))(\d+)(?:@(\d+))?(?:\+(\d+))?(?:[.:][\w.:-]+)?",
    re.A | re.I,
)


def air_as_link(text: str) -> tuple[str, dict[str, str]] | None:
    """Convert an AIR, such as `civitai:40@101`, to the equivalent link's path and query."""
    if not (air := _AIR.fullmatch(unquote(text))):
        return None
    query = {"modelversionid": air[2], "fileid": air[3]}
    return f"/models/{air[1]}", {key: each for key, each in query.items() if each}


def named_ids(path: str, query: dict[str, str]) -> tuple[str | None, str | None, str | None] | None:
    """Return a link's model id, version id and numeric slug, or None if it names no model."""
    match = next(filter(None, (re.fullmatch(each, path, re.A | re.I) for each in _PATHS)), None)
    if not match:
        return None
    ids, asked = match.groupdict(), query.get("modelversionid", "").strip(" /")
    if not re.fullmatch("[0-9]*", asked):
        return None
    return ids.get("model"), ids.get("version") or asked or None, ids.get("slug")
