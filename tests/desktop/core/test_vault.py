"""The secret store's keyring entries, and what it does when the keyring fails."""

import json

import pytest

from longbrush.core import vault
from longbrush.core.bulk.keys import set_lane_key
from longbrush.core.library.sites.tokens import CIVITAI, SiteTokens
from longbrush_agent.contract.providers import PROVIDERS


@pytest.fixture
def entries(monkeypatch):
    """A keyring that refuses any secret with an exclamation mark."""
    entries = {}

    def write(name, secret):
        if "!" not in secret:
            entries[name] = secret
        return name in entries

    monkeypatch.setattr(vault, "read", entries.get)
    monkeypatch.setattr(vault, "write", write)
    monkeypatch.setattr(vault, "erase", lambda name: entries.pop(name, None))
    return entries


def test_each_kind_of_secret_has_its_released_entry(desk, entries):
    studio = desk.studio
    studio.clouds.accounts.save_key(PROVIDERS["vast"], "rent")
    set_lane_key(studio, "vast", {"key": "lanes"})
    SiteTokens().keep(CIVITAI, "site")
    studio.secrets.offer("host", "pass word")
    assert "host" not in entries
    studio.secrets.confirm("host")
    assert entries == {
        "vast API key": "rent",
        "vast lanes 0": json.dumps({"key": "lanes"}),
        "civitai token": "site",
        "host": "pass word",
    }


def test_a_long_secret_is_in_the_keyring_whole_or_not_at_all(entries):
    secrets, text = vault.LongSecrets(), "k" * 2500
    assert secrets.keep("key", text)
    assert (len(entries), vault.LongSecrets().find("key", "UNSET")) == (3, text)
    assert not secrets.keep("key", f"{text}!")
    assert (entries, secrets.find("key", "UNSET")) == ({}, f"{text}!")
    assert secrets.keep("key", "short")
    assert (entries, secrets.find("key", "UNSET")) == ({"key 0": "short"}, "short")


def test_the_released_locker_still_keeps_tokens(entries):
    locker = vault.Locker()
    assert locker.keep(entry="site", token="abc")
    assert locker.find(entry="site", variable="UNSET") == ("abc", "the keyring")
    locker.forget(entry="site")
    assert not entries
