"""The two sites, and the user's tokens for them, which stay on this computer."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from longbrush.core import vault
from longbrush.core.text import decode_text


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


class SiteTokens:
    def __init__(self) -> None:
        self._secrets = vault.SecretStore()

    def get(self, site: Site) -> str:
        return self._find(site)[0]

    def location(self, site: Site) -> str:
        """Say where the token in use is stored; "" if there is none."""
        return self._find(site)[1]

    def keep(self, site: Site, token: str) -> bool:
        """Store a token. Return False if there is no keyring, so it lasts only for this process."""
        token = vault.clean_token(token, f"{site.title} token", site.token_page)
        return self._secrets.save(_entry(site), token)

    def forget(self, site: Site) -> None:
        self._secrets.forget(_entry(site))

    def _find(self, site: Site) -> tuple[str, str]:
        found = self._secrets.find_token(_entry(site), site.token_variable)
        if site == HUGGING_FACE and not found[0]:
            with contextlib.suppress(OSError):
                token = decode_text((hub_home() / "token").read_bytes()).strip()
                if vault.TOKEN.fullmatch(token):
                    return token, "Hugging Face's own tools"
        return found


def _entry(site: Site) -> str:
    return f"{site.key} token"
