"""Corrections to SkyPilot on Vast.ai and RunPod, applied in each of SkyPilot's own processes.

SkyPilot's server makes the calls, so this file is put on its path as `sitecustomize.py`. It imports
nothing of ours.

- SkyPilot quotes the values in its search of Vast.ai, and Vast.ai's client then drops every filter.
  A lane's task carries a search of its own instead, under `SEARCH`. Without this file the client
  rejects that argument, so that nothing is launched unfiltered.
- SkyPilot gives every lane the first offer. Here each takes another.
- SkyPilot adds its SSH key to the user's account for good, which a restricted key may not do. On
  both clouds the machine's start command installs that key anyway.
"""

import contextvars
import functools
import importlib
import json
import re
import sys
import time
from pathlib import Path
from typing import Any

SEARCH = "longbrush_search"
FRESH_S = 120  # for which lanes share one search: Vast.ai has a daily quota of them
OFFERS_TRIED = 8
TRIES = 12  # of a call that is rate-limited; the client's pauses then add up to 26 s
_offer: contextvars.ContextVar[dict[str, Any]] = contextvars.ContextVar("offer")


def _take_offer(search_offers: Any, query: dict[str, Any], may_search: bool) -> Any:
    """Take the latest search's best offer that no other lane has taken, or return None."""
    import filelock

    path, name = Path.home() / "offers.json", query["gpu_name"]["in"][0]
    with filelock.FileLock(path.with_suffix(".lock")):
        searches = json.loads(path.read_text()) if path.exists() else {}
        at, offers = searches.get(name, (0, []))
        if may_search and not 0 <= time.time() - at < FRESH_S:
            found = search_offers(query=query, type="bid", storage=query["disk_space"]["gte"])
            at, offers = time.time(), [{"id": it["id"]} for it in found if _suits(it, query)]
        searches[name] = at, offers[1:]
        (fresh := path.with_suffix(".new")).write_text(json.dumps(searches))
        fresh.replace(path)
    return offers[0] if offers else None


def _suits(offer: dict[str, Any], query: dict[str, Any]) -> bool:
    """Check an offer's GPU and data centre again, since keys will be sent to the machine."""
    is_private = "datacenter" in query and not offer.get("hosting_type")
    return offer.get("gpu_name") in query["gpu_name"]["in"] and not is_private


def _patch_vast() -> None:
    adaptor: Any = importlib.import_module("sky.adaptors.vast")
    provisioner: Any = importlib.import_module("sky.provision.vast.utils")
    connect, launch = adaptor.vast, provisioner.launch

    @functools.cache
    def patched_client() -> Any:
        client = connect()
        client.client.retry = TRIES
        client.show_ssh_keys, client.create_ssh_key = list, lambda ssh_key: None
        client.search_offers = lambda query: [_offer.get()]
        return client

    def patched_launch(*, create_instance_kwargs: dict[str, Any], **arguments: Any) -> Any:
        creation, client = dict(create_instance_kwargs), patched_client()
        gpu = arguments["instance_type"].split("-")[1].replace("_", " ")  # as Vast.ai names it
        # SkyPilot takes the first kind that its name covers, such as the 3060 Ti for the 3060.
        names = [*dict.fromkeys((gpu, re.sub(r" Ti$|(?<=\d{4})[SD]$", "", gpu)))]
        query = creation.pop(SEARCH) | {"gpu_name": {"in": names}}
        search_offers = functools.partial(type(client).search_offers, client)
        for attempt in range(OFFERS_TRIED):
            if not (offer := _take_offer(search_offers, query, may_search=not attempt)):
                break
            _offer.set(offer)
            try:
                return launch(create_instance_kwargs=creation, **arguments)
            except OSError as error:  # as the errors of requests are
                if not _is_taken(getattr(error, "response", None)):
                    raise
        raise RuntimeError(f"Vast.ai has no suitable {gpu} free under the maximum price.")

    adaptor.vast, provisioner.launch = patched_client, patched_launch


def _is_taken(reply: Any) -> bool:
    """Whether a request to create a machine was refused because its offer has gone."""
    if reply is None or reply.request.method != "PUT":
        return False
    return reply.status_code == 410 or "no_such_ask" in reply.text


def _patch_runpod() -> None:
    authentication: Any = importlib.import_module("sky.authentication")
    authentication.setup_runpod_authentication = authentication.configure_ssh_info


class _AfterImport:
    """Patches SkyPilot once it has been imported, so that other programs do not wait for that."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "sky":
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, (it.find_spec(name, path) for it in others)), None)
        if spec:
            run = spec.loader.exec_module

            def run_and_patch(module: Any) -> None:
                run(module)
                _patch_vast()
                _patch_runpod()

            spec.loader.exec_module = run_and_patch
        return spec


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _AfterImport())
