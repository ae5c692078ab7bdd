"""Vast.ai's facts."""

from pathlib import Path

from longbrush_agent.contract.providers.spec import ProviderSpec, ReadVariable, Routes


def _self_stop(api: str) -> Routes:
    path = "/api/v0/instances/<id>/"
    return {
        "id": "CONTAINER_ID",
        "key": "CONTAINER_API_KEY",
        "read": path,
        "stop": [
            {"call": ["PUT", path, {"state": "stopped"}]},
            {"run": ["vastai", "stop", "instance", "<id>"]},
        ],
        "destroy": [
            {"call": ["DELETE", path]},
            # Without --yes it asks, and reports success when nobody answers.
            {"run": ["vastai", "destroy", "instance", "<id>", "--yes"]},
        ],
    }


def _is_here(read: ReadVariable) -> bool:
    return bool(read("VAST_CONTAINERLABEL")) or (Path.home() / ".vast_containerlabel").exists()


SPEC = ProviderSpec(
    "vast",
    "Vast.ai",
    "https://console.vast.ai",
    "cloud.vast.ai/manage-keys",
    "cloud.vast.ai/billing",
    documents_self_stop=True,
    client="longbrush.core.clouds.vast:Vast",
    self_stop=_self_stop,
    has_two_factor=True,
    community_place="on Vast.ai",
    community_domain="vast.ai",
    is_community_here=_is_here,
)
