"""The parts that deal with providers. httpx is imported only once one is asked something."""

from typing import TYPE_CHECKING

from longbrush.core import vault
from longbrush.core.clouds.accounts import COMPANIES, Accounts, Company
from longbrush.core.clouds.book import Book
from longbrush.core.clouds.speeds import Speeds
from longbrush.core.home import Home

if TYPE_CHECKING:
    from longbrush.core.clouds.provider import Provider


class Clouds:
    def __init__(self, home: Home) -> None:
        self.accounts = Accounts()
        self.safe = vault.Safe()
        self.book = Book(home.rentals)
        self.speeds = Speeds(home.speeds)

    def provider(self, name: str, key: str | None = None) -> "Provider":
        return _connect(COMPANIES[name], key or self.accounts.key(COMPANIES[name]))

    def sign_in(self, company: Company, key: str) -> bool:
        """Keep a key once it has worked. False if there is no keyring to keep it in."""
        key = vault.tidy_token(key, f"{company.title} API key", company.key_page)
        _connect(company, key).machines()
        return self.accounts.keep(company, key)


def _connect(company: Company, key: str) -> "Provider":
    from longbrush.core.clouds.runpod import RunPod
    from longbrush.core.clouds.vast import Vast

    return RunPod(company, key) if company.key == "runpod" else Vast(company, key)
