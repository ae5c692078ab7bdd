"""The clouds that lanes can run on: their keys, and what the estimate assumes of each."""

import json
import re
from typing import NamedTuple

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.fleet import BucketConfig, Cloud

STORAGE_PER_GB_MONTH, WRITES_PER_MILLION = 0.023, 5.0  # S3's list prices; R2's are lower


class LaneCloud(NamedTuple):
    """A cloud that lanes can run on. `fields` maps the parts of its key to their titles. `egress`
    is dollars per GB that leaves a worker, and `preemptions` are per lane and hour."""

    title: str
    fields: dict[str, str]
    advice: str
    gpus: tuple[str, ...]
    egress: float = 0
    preemptions: float = 0.05


LANE_CLOUDS: dict[Cloud, LaneCloud] = {
    "vast": LaneCloud(
        "Vast.ai",
        {"key": "API key"},
        "Make a key for this alone, with only the permissions to read instances, write instances "
        "and search (instance_read, instance_write and misc).",
        ("RTX4090", "RTX3090", "RTX5090", "RTX3060"),
        egress=0.01,
    ),
    "aws": LaneCloud(
        "AWS",
        {"id": "Access key id", "secret": "Secret key"},
        "Use an IAM user that has only the permissions which SkyPilot's manual lists.",
        ("L4", "A10G", "T4", "L40S"),
        egress=0.09,
    ),
    "gcp": LaneCloud(
        "Google Cloud",
        {"json": "Key file's text"},
        "Use a service account's JSON key. The controller needs gcloud.",
        ("L4", "T4", "A100"),
        egress=0.12,
    ),
    "azure": LaneCloud(
        "Azure",
        {"tenant": "Tenant id", "subscription": "Subscription id", "client": "Client id"}
        | {"secret": "Client secret"},
        "Use a service principal that may manage one subscription.",
        ("A10", "T4", "A100-80GB"),
        egress=0.087,
    ),
    "runpod": LaneCloud(
        "RunPod, on demand",
        {"key": "API key"},
        "RunPod has no spot machines, so these lanes pay the full price. They use RunPod's older "
        "API, which it retires in early 2027.",
        ("RTX4090", "L4", "A40", "RTX5090"),
        preemptions=0,
    ),
    "slurm": LaneCloud(
        "Your Slurm cluster",
        {},
        "It is found in ~/.slurm/config on the controller. Each lane is counted at the ceiling.",
        ("",),
        preemptions=0,
    ),
}


def checked_key(cloud: Cloud, typed: dict[str, str]) -> dict[str, str]:
    """Validate a typed key. Its parts go into the cloud's config files, so each is one word."""
    key = {}
    for name, title in LANE_CLOUDS[cloud].fields.items():
        key[name] = value = typed.get(name, "").strip("\ufeff \t\r\n\"'")
        if not (_is_service_account(value) if name == "json" else is_one_word(value)):
            message = f"That is not {LANE_CLOUDS[cloud].title}'s {title[0].lower()}{title[1:]}."
            raise LongbrushError("bad_value", message, "Copy it again, whole.")
    return key


def is_one_word(secret: str) -> bool:
    return bool(re.fullmatch(r"[\w+/=.~-]{1,500}", secret, re.A))


def _is_service_account(text: str) -> bool:
    try:
        found = json.loads(text)
        return bool(found["private_key"] and is_one_word(found["project_id"]))
    except (ValueError, TypeError, KeyError, RecursionError):
        return False


def bucket_egress(place: BucketConfig | None) -> float:
    """Return dollars per GB read from a bucket. R2 charges none; others' prices are assumed."""
    if place is None or ".r2.cloudflarestorage.com" in place.endpoint:
        return 0
    return 0.01 if place.endpoint and "amazonaws.com" not in place.endpoint else 0.09
