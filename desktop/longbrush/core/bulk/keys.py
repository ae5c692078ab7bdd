"""Stores the bucket's settings and the lanes' API keys, the only secrets that a host is given."""

import contextlib
import json
import re
from urllib.parse import urlsplit

import msgspec

from longbrush.core.clouds.spot import checked_key, is_one_word
from longbrush.core.studio import Studio
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.fleet import BucketConfig, Cloud, Fleet, FleetKeys
from longbrush_agent.contract.lane_clouds import LANE_CLOUDS
from longbrush_agent.contract.providers import PROVIDERS

BUCKET_VARIABLE = "LONGBRUSH_BUCKET_SECRET"
_SETTING = "bucket.v1"
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


def bucket_of(studio: Studio) -> BucketConfig | None:
    text = studio.library.database.setting(_SETTING)
    return msgspec.json.decode(text, type=BucketConfig) if text else None


def set_bucket(studio: Studio, typed: BucketConfig, secret: str) -> bool:
    """Test a bucket and save it. Return False if there is no keyring for its secret."""
    from longbrush_agent.fleet.bucket import verify_bucket

    place = _tidied(typed)
    secret = secret.strip("\ufeff \t\r\n\"'") or bucket_secret(studio, place)
    if not is_one_word(secret):
        raise LongbrushError("bad_value", "That is not a bucket's secret key.", "Copy it again.")
    verify_bucket(place, secret)
    studio.library.database.set_setting(_SETTING, msgspec.json.encode(place).decode())
    return studio.clouds.safe.keep(_bucket_entry(place), secret)


def bucket_secret(studio: Studio, place: BucketConfig) -> str:
    if secret := studio.clouds.safe.find(_bucket_entry(place), BUCKET_VARIABLE):
        return secret
    message = f"Longbrush has no secret key for the bucket {place.name}."
    remedy = "Give it under Bulk render → Bucket, or with `longbrush bulk bucket`."
    raise LongbrushError("no_key", message, remedy)


def set_lane_key(studio: Studio, cloud: Cloud, typed: dict[str, str]) -> bool:
    key = checked_key(cloud, typed)
    _refuse_shared(studio, cloud, key)
    return studio.clouds.safe.keep(f"{cloud} lanes", json.dumps(key))


def lane_key(studio: Studio, cloud: Cloud) -> dict[str, str]:
    """Load a cloud's key for lanes. Its environment variable has one part on each line."""
    fields = LANE_CLOUDS[cloud].fields
    if not fields:
        return {}
    text = studio.clouds.safe.find(f"{cloud} lanes", f"LONGBRUSH_{cloud.upper()}_LANES_KEY")
    if not text:
        message = f"Longbrush has no key for spot machines on {LANE_CLOUDS[cloud].title}."
        remedy = f"Give one under Bulk render → Key, or with `longbrush bulk key {cloud}`."
        raise LongbrushError("no_key", message, remedy)
    key = split_key(cloud, text)
    with contextlib.suppress(msgspec.DecodeError):
        if (kept := msgspec.json.decode(text, type=dict[str, str])).keys() == fields.keys():
            key = kept
    _refuse_shared(studio, cloud, key := checked_key(cloud, key))
    return key


def clouds_with_keys(studio: Studio) -> list[Cloud]:
    """Return the clouds that have a usable key for spot machines, or that need none."""
    found = []
    for cloud in LANE_CLOUDS:
        with contextlib.suppress(LongbrushError):
            lane_key(studio, cloud)
            found.append(cloud)
    return found


def split_key(cloud: Cloud, text: str) -> dict[str, str]:
    fields = LANE_CLOUDS[cloud].fields
    return dict(zip(fields, text.split() if len(fields) > 1 else [text], strict=False))


def keys_for(studio: Studio, fleet: Fleet) -> FleetKeys:
    return FleetKeys(bucket_secret(studio, fleet.bucket), lane_key(studio, fleet.cloud))


def _refuse_shared(studio: Studio, cloud: Cloud, key: dict[str, str]) -> None:
    facts, accounts = LANE_CLOUDS[cloud], studio.clouds.accounts
    is_exposed = facts.is_marketplace and cloud in accounts.key_locations()
    if is_exposed and accounts.key(PROVIDERS[cloud]) == key["key"]:
        message = (
            f"That is the key that you rent machines with, and on {facts.title} the owner of "
            "each spot machine can read its key."
        )
        raise LongbrushError("shared_key", message, facts.advice)


def _bucket_entry(place: BucketConfig) -> str:
    return f"bucket {place.name} {place.key_id}"


def _tidied(place: BucketConfig) -> BucketConfig:
    """Normalise and validate a bucket's address. R2's console appends the name to the endpoint."""
    name, endpoint = place.name.strip().removeprefix("s3://").strip("/"), place.endpoint.strip()
    if endpoint:
        endpoint = (endpoint if "://" in endpoint else f"https://{endpoint}").rstrip("/")
        endpoint = endpoint.removesuffix(f"/{name}")
        hostname = ""
        with contextlib.suppress(ValueError):
            if re.fullmatch(r"https?://[\w.:/\[\]-]+", endpoint, re.A):
                parts = urlsplit(endpoint)
                hostname, _ = parts.hostname or "", parts.port  # a port that is no number raises
        if not hostname or (endpoint.startswith("http:") and hostname not in _THIS_MACHINE):
            message = f"{place.endpoint.strip()!r} is not an https address."
            raise LongbrushError("bad_value", message, "Copy the bucket's S3 endpoint.")
    key_id, region = place.key_id.strip(), place.region.strip().lower()
    for what, value, pattern in (
        ("bucket's name", name, r"[a-z0-9][a-z0-9._-]{1,62}"),
        ("key id or account", key_id, r"[\w-]{1,128}"),
        ("region", region, r"[a-z0-9-]{0,40}"),
    ):
        if not re.fullmatch(pattern, value, re.A):
            raise LongbrushError("bad_value", f"{value!r} is not a {what}.", "Copy it again.")
    return BucketConfig(place.kind, name, key_id, endpoint, region)
