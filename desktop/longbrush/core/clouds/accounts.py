"""The providers, and the user's keys to them. A key never leaves this computer but for its own."""

import os
from dataclasses import dataclass

from longbrush.core import vault
from longbrush_agent.contract.errors import LongbrushError


@dataclass(frozen=True)
class Company:
    """`documents_self_stop`: that a machine's own key may stop it is the maker's promise."""

    key: str
    title: str
    api: str
    key_page: str
    credit_page: str
    documents_self_stop: bool

    @property
    def variable(self) -> str:
        return f"{self.key.upper()}_API_KEY"

    @property
    def address(self) -> str:
        return (os.environ.get(f"LONGBRUSH_{self.key.upper()}_ENDPOINT") or self.api).rstrip("/")


RUNPOD = Company(
    "runpod",
    "RunPod",
    "https://api.runpod.io",
    "console.runpod.io/user/settings",
    "console.runpod.io/user/billing",
    documents_self_stop=False,
)
VAST = Company(
    "vast",
    "Vast.ai",
    "https://console.vast.ai",
    "cloud.vast.ai/manage-keys",
    "cloud.vast.ai/billing",
    documents_self_stop=True,
)
COMPANIES = {each.key: each for each in (RUNPOD, VAST)}


def company_named(name: str) -> Company:
    for company in COMPANIES.values():
        if name.lower().replace(".", "") in (company.key, company.title.lower().replace(".", "")):
            return company
    remedy = "Choose runpod or vast. Add any other machine by its SSH line."
    raise LongbrushError("bad_value", f"Longbrush cannot rent from {name}.", remedy)


class Accounts:
    def __init__(self) -> None:
        self._locker = vault.Locker()

    def key(self, company: Company) -> str:
        if key := self._locker.find(_entry(company), company.variable)[0]:
            return key
        remedy = f"Give it under Add host, or with `longbrush cloud key {company.key}`."
        raise LongbrushError("no_key", f"Longbrush has no API key for {company.title}.", remedy)

    def places(self) -> dict[str, str]:
        """For each provider that has a key, where that is."""
        found = {k: self._locker.find(_entry(c), c.variable)[1] for k, c in COMPANIES.items()}
        return {key: place for key, place in found.items() if place}

    def keep(self, company: Company, key: str) -> bool:
        return self._locker.keep(_entry(company), key)

    def forget(self, company: Company) -> None:
        self._locker.forget(_entry(company))


def _entry(company: Company) -> str:
    return f"{company.key} API key"
