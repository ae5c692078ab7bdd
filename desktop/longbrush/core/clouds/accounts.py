"""The user's API keys. A key is sent only to its own provider."""

from dataclasses import dataclass

from longbrush.core import vault
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import hash_bytes
from longbrush_agent.contract.providers import PROVIDERS
from longbrush_agent.contract.providers.spec import ProviderSpec


@dataclass(frozen=True)
class TwoFactorLogin:
    """The short-lived key that a two-factor login gives, which is sent in place of the API key."""

    secrets: vault.SecretStore
    awaiting_code: set[str]
    company: ProviderSpec
    entry: str

    @property
    def variable(self) -> str:
        return f"{self.company.key.upper()}_SESSION_KEY"

    def key(self) -> str:
        return self.secrets.find_token(self.entry, self.variable)[0]

    def save(self, key: str) -> bool:
        self.awaiting_code.discard(self.company.key)
        return self.secrets.save(self.entry, key)

    def expire(self, key: str) -> None:
        if self.key() == key:  # otherwise a newer login has replaced it
            self.secrets.forget(self.entry)


class Accounts:
    """The stored API keys. `awaiting_code` has the providers that want a two-factor code."""

    def __init__(self, secrets: vault.SecretStore | None = None) -> None:
        self._secrets = secrets or vault.SecretStore()
        self.awaiting_code: set[str] = set()

    def login(self, company: ProviderSpec, key: str) -> TwoFactorLogin:
        entry = f"{company.key} login {hash_bytes(key.encode())[:8]}"
        return TwoFactorLogin(self._secrets, self.awaiting_code, company, entry)

    def key(self, company: ProviderSpec) -> str:
        if key := self._find(company)[0]:
            return key
        remedy = f"Give it under Rent a GPU, or with `longbrush cloud key {company.key}`."
        raise LongbrushError("no_key", f"Longbrush has no API key for {company.title}.", remedy)

    def key_locations(self) -> dict[str, str]:
        """Return where the key is stored, for each provider that has one."""
        found = {key: self._find(spec)[1] for key, spec in PROVIDERS.items()}
        return {key: place for key, place in found.items() if place}

    def save_key(self, company: ProviderSpec, key: str) -> bool:
        return self._secrets.save(_keyring_entry(company), key)

    def forget(self, company: ProviderSpec) -> None:
        self._secrets.forget(self.login(company, self._find(company)[0]).entry)
        self.awaiting_code.discard(company.key)
        self._secrets.forget(_keyring_entry(company))

    def _find(self, company: ProviderSpec) -> tuple[str, str]:
        return self._secrets.find_token(_keyring_entry(company), company.variable)


def _keyring_entry(company: ProviderSpec) -> str:
    return f"{company.key} API key"
