"""The two sites, and the user's tokens for them, which stay on this computer."""

import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from longbrush.core import vault
from longbrush.core.text import decode_text
from longbrush_agent.contract.errors import LongbrushError

_TOKEN = re.compile(r"[\w.-]{1,1000}", re.A)  # nothing that could break out of an HTTP header


@dataclass(frozen=True)
class Site:
    key: str
    title: str
    home: str
    token_page: str
    endpoint_variable: str
    token_variable: str

    @property
    def endpoint(self) -> str:
        return (os.environ.get(self.endpoint_variable) or self.home).rstrip("/")

    @property
    def how_to_sign_in(self) -> str:
        return (
            f"Give your {self.title} token under Get models in the Library, or with "
            f"`longbrush models token {self.key}`."
        )


CIVITAI = Site(
    "civitai",
    "Civitai",
    "https://civitai.com",
    "civitai.com/user/account",
    "LONGBRUSH_CIVITAI_ENDPOINT",
    "CIVITAI_TOKEN",
)
HUGGING_FACE = Site(
    "huggingface",
    "Hugging Face",
    "https://huggingface.co",
    "huggingface.co/settings/tokens",
    "HF_ENDPOINT",
    "HF_TOKEN",
)
SITES = {site.key: site for site in (CIVITAI, HUGGING_FACE)}


def hub_home() -> Path:
    return Path(os.environ.get("HF_HOME") or "~/.cache/huggingface").expanduser()


class Tokens:
    def __init__(self) -> None:
        self._memory: dict[Site, str] = {}

    def get(self, site: Site) -> str:
        return self._find(site)[0]

    def place(self, site: Site) -> str:
        """Where the token that would be used is, or nothing if there is none."""
        return self._find(site)[1]

    def keep(self, site: Site, token: str) -> bool:
        """False if there is no keyring, so that it lasts only as long as this process."""
        token = token.strip("\ufeff \t\r\n\"'").removeprefix("Bearer ")
        if not _TOKEN.fullmatch(token):
            message = f"That is not a {site.title} token: one has only letters and digits."
            raise LongbrushError("bad_value", message, f"Copy it from {site.token_page}.")
        self._memory.pop(site, None)
        if not (kept := vault.write(_entry(site), token)):
            self._memory[site] = token
        return kept

    def forget(self, site: Site) -> None:
        self._memory.pop(site, None)
        vault.erase(_entry(site))

    def _find(self, site: Site) -> tuple[str, str]:
        places = {
            "memory": self._memory.get(site),
            "the keyring": vault.read(_entry(site)),
            site.token_variable: os.environ.get(site.token_variable),
        }
        if site == HUGGING_FACE:
            with contextlib.suppress(OSError):
                places["Hugging Face's own tools"] = decode_text(
                    (hub_home() / "token").read_bytes()
                )
        found = ((text.strip(), place) for place, text in places.items() if text)
        return next((pair for pair in found if _TOKEN.fullmatch(pair[0])), ("", ""))


def _entry(site: Site) -> str:
    return f"{site.key} token"
