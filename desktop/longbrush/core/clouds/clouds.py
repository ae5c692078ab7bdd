"""Access to accounts, rentals, speeds and provider clients. httpx is imported on first use."""

import pkgutil
from typing import TYPE_CHECKING

from longbrush.core import vault
from longbrush.core.clouds.accounts import Accounts, TwoFactorLogin
from longbrush.core.clouds.rental_store import RentalStore
from longbrush.core.clouds.speeds import SpeedStore
from longbrush.core.home import Home
from longbrush_agent.contract.errors import ErrorCode, LongbrushError
from longbrush_agent.contract.providers import provider_named
from longbrush_agent.contract.providers.spec import ProviderSpec

if TYPE_CHECKING:
    from longbrush.core.clouds.provider import ProviderClient


class Clouds:
    def __init__(self, home: Home, secrets: vault.SecretStore | None = None) -> None:
        self.accounts = Accounts(secrets)
        self.safe = vault.LongSecrets(secrets)
        self.rental_store = RentalStore(home.rentals)
        self.speeds = SpeedStore(home.speeds)

    def provider(self, name: str, key: str | None = None) -> "ProviderClient":
        """Return a provider's client. An explicit `key` is used with no two-factor login."""
        company = provider_named(name)
        if key:
            return _connect(company, key)
        key = self.accounts.key(company)
        return _connect(company, key, self.accounts.login(company, key))

    def sign_in(self, company: ProviderSpec, key: str) -> bool:
        """Test an API key and save it. Return False if there is no keyring.

        A key that only needs a two-factor code is saved too, and the error is raised."""
        key = vault.clean_token(key, f"{company.title} API key", company.key_page)
        try:
            _connect(company, key, self.accounts.login(company, key)).machines()
        except LongbrushError as error:
            if error.code == ErrorCode.TWO_FACTOR:
                self.accounts.save_key(company, key)
            raise
        self.accounts.awaiting_code.discard(company.key)
        return self.accounts.save_key(company, key)


def _connect(
    company: ProviderSpec, key: str, login: TwoFactorLogin | None = None
) -> "ProviderClient":
    spec = provider_named(company.key)
    client: type[ProviderClient] = pkgutil.resolve_name(spec.client)
    return client(company, key, login if spec.has_two_factor else None)
