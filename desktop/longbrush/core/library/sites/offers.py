"""A file that a site offers."""

import re

import msgspec

from longbrush.core.library.about import About, clean
from longbrush_agent.contract.files import format_size

MAX_STEM_BYTES = 150
_WINDOWS_DEVICE = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|\Z)")


class Offer(msgspec.Struct, frozen=True):
    """`size` is the site's word, which Civitai rounds. A `closed` address needs the user's token.
    With a `hub_id` it is a whole diffusers folder, and has no address or hash of its own."""

    name: str
    address: str = ""
    sha256: str = ""
    size: int = 0
    closed: bool = False
    detail: str = ""
    about: About = About()
    pictures: tuple[str, ...] = ()
    hub_id: str | None = None

    def __str__(self) -> str:
        size = format_size(self.size) if self.size else ""
        return " · ".join(filter(None, (self.name, self.detail, size)))


def safe_name(name: str) -> str:
    """A site's name for a file, as one that lies in the chosen folder on every system."""
    last = re.split(r"[/\\]", clean(name))[-1]
    stem, _, suffix = re.sub(r'[\s:*?"<>|\u200e\u200f\u202a-\u202e]+', " ", last).rpartition(".")
    stem = stem.encode()[:MAX_STEM_BYTES].decode(errors="ignore").strip(" .") or "model"
    return f"{'_' * bool(_WINDOWS_DEVICE.match(stem))}{stem}.{suffix.strip().lower()}"
