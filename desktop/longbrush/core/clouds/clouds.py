"""Access to accounts, rentals, speeds and provider clients. httpx is imported on first use."""

from typing import TYPE_CHECKING

from longbrush.core import vault
from longbrush.core.clouds.accounts import COMPANIES, Accounts, Company, Login
from longbrush.core.clouds.book import Book
from longbrush.core.clouds.speeds import Speeds
from longbrush.core.home import Home
from longbrush_agent.contract.errors import LongbrushError

if TYPE_CHECKING:
    from longbrush.core.clouds.provider import Provider


class Clouds:
    def __init__(self, home: Home) -> None:
        self.accounts = Accounts()
        self.safe = vault.Safe()
        self.book = Book(home.rentals)
        self.speeds = Speeds(home.speeds)

    def provider(self, name: str, key: str | None = None) -> "Provider":
        """Return a provider's client. An explicit `key` is used with no two-factor login."""
        company = COMPANIES[name]
        if key:
            return _connect(company, key)
        key = self.accounts.key(company)
        return _connect(company, key, self.accounts.login(company, key))

    def sign_in(self, company: Company, key: str) -> bool:
        """Test an API key and save it. Return False if there is no keyring.

        A key that only needs a two-factor code is saved too, and the error is raised."""
        key = vault.tidy_token(key, f"{company.title} API key", company.key_page)
        try:
            _connect(company, key, self.accounts.login(company, key)).machines()
        except LongbrushError as error:
            if error.problem.code == "two_factor":
                self.accounts.keep(company, key)
            raise
        self.accounts.awaiting_code.discard(company.key)
        return self.accounts.keep(company, key)


def _connect(company: Company, key: str, login: Login | None = None) -> "Provider":
    from longbrush.core.clouds.runpod import RunPod
    from longbrush.core.clouds.vast import Vast

    return RunPod(company, key) if company.key == "runpod" else Vast(company, key, login)
