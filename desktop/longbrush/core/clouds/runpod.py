"""RunPod's REST API, version 2."""

import contextlib
import re
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from longbrush.core.clouds.api import RefusalError, nested_value, number, suppress_refusal, text
from longbrush.core.clouds.offers import HOURS_A_MONTH, DiskTerms, Offer
from longbrush.core.clouds.provider import (
    MAX_PAGES,
    MIN_CUDA,
    MOUNT,
    MachineRequest,
    ProviderClient,
    ProviderVolume,
    endpoints,
)
from longbrush.core.clouds.rental import ProviderMachine, RentalState, Volume
from longbrush_agent.contract.errors import ErrorCode

IMAGE = "runpod/pytorch:1.0.3-cu1281-torch291-ubuntu2404"
# Its catalogue has no storage prices. These are from its pricing page, for a gigabyte and a month.
RUNNING_STORAGE, STOPPED_STORAGE, VOLUME_STORAGE = 0.10, 0.20, 0.07
CONTAINER_GB = 20
_STATES = {
    "RUNNING": RentalState.RUNNING,
    "EXITED": RentalState.STOPPED,
    "ERROR": RentalState.STOPPED,  # it can be started, and cannot be stopped
    "TERMINATED": RentalState.GONE,
}


class RunPod(ProviderClient):
    def offers(self, vram_gb: float, terms: DiskTerms) -> list[Offer]:
        with_volumes, found = set(), []
        if terms.volume:
            answer = self._api.call("GET", "/v2/catalog/datacenters")
            centres = self._api.rows(answer, "dataCenters")
            with_volumes = {text(c.get("id")) for c in centres if c.get("networkVolumeTypes")}
        for tier in ("secure",) if terms.volume else ("secure", "community"):
            query: dict[str, Any] = {"cloud": tier.upper(), "include": "AVAILABILITY"}
            query |= {"product": "POD", "minCudaVersion": MIN_CUDA}
            answer = self._api.call("GET", "/v2/catalog/gpus", **query)
            for gpu in self._api.rows(answer, "gpus"):
                price = number(nested_value(gpu, "price", tier))
                is_nvidia = gpu.get("manufacturer", "NVIDIA") == "NVIDIA"
                if price and gpu.get(tier) and is_nvidia and gpu.get("availability") != "NONE":
                    found.append(self._offer(gpu, tier, price, with_volumes))
        return found

    def _offer(self, gpu: Any, tier: str, price: float, with_volumes: set[str]) -> Offer:
        name = text(gpu.get("name") or gpu.get("id"))
        centres = gpu.get("dataCenters") or ()
        stocked = (each for each in centres if nested_value(each, "availability") != "NONE")
        places = [text(nested_value(centre, "id")) for centre in stocked]
        return replace(
            self.default_offer(name, price),
            id=re.sub(r"[^a-z0-9]+", "-", f"runpod {name} {tier}".lower()),
            ref=text(gpu.get("id"), 100),
            vram_gb=number(gpu.get("memory")),
            tier=tier.title(),
            volume_places=tuple(place for place in places if place in with_volumes),
        )

    def default_offer(self, gpu: str, price: float) -> Offer:
        return Offer(
            *("", self.company.key, "", gpu, 0, price, "Secure"),
            running_storage=RUNNING_STORAGE,
            stopped_storage=STOPPED_STORAGE,
            volume_storage=VOLUME_STORAGE,
            system_gb=CONTAINER_GB,
        )

    def create(self, order: MachineRequest) -> str:
        # A stop erases the container's own disk, so the work folder must be on a mount.
        mounts: dict[str, object] = {"persistent": {"size": order.terms.disk_gb, "path": MOUNT}}
        try:
            if volume := order.volume:
                ref = volume.ref or self._create_volume(volume)
                mounts = {"network": [{"volumeId": ref, "path": MOUNT}]}
            body = {
                "name": order.label,
                "image": IMAGE,
                "cloud": order.offer.tier.upper(),
                "disk": CONTAINER_GB,
                "ports": ["22/tcp"],
                "startSsh": True,
                "env": order.environment | {"PUBLIC_KEY": order.public_key},
                "args": f"bash -c '{order.hook} exec /start.sh'",  # which starts sshd
                "mounts": mounts,
                "dataCenterIds": [volume.place] if volume else [],
            }
            return self._ref(self._create_pod(body, order.offer).get("id"))
        except RefusalError as error:
            # Only the text tells a lack of capacity from an invalid request, so it is passed on.
            if error.status == 400 and error.code == ErrorCode.REFUSED:
                lack = self._no_capacity(order.offer, error.detail)
                raise RefusalError(lack, error.status, error.detail) from None
            raise

    def _create_volume(self, volume: Volume) -> str:
        body = {"name": volume.label, "size": volume.size_gb, "dataCenter": volume.place}
        return self._ref(self._api.call("POST", "/v2/network-volumes", body, once=True).get("id"))

    def _create_pod(self, body: dict[str, Any], offer: Offer) -> dict[str, Any]:
        """Create a pod. `minRamPerGpu` is newer than the spec, so retry without it on a 422."""
        gpu = {"id": offer.ref, "count": 1, "minCudaVersion": MIN_CUDA}
        if offer.least_ram_gb:
            with_ram = gpu | {"minRamPerGpu": offer.least_ram_gb}
            with suppress_refusal(status=422):
                return self._api.call("POST", "/v2/pods", body | {"gpu": with_ram}, once=True)
        return self._api.call("POST", "/v2/pods", body | {"gpu": gpu}, once=True)

    def machine(self, ref: str) -> ProviderMachine | None:
        pod = self._unless_absent("GET", f"/v2/pods/{ref}")
        return None if pod is None else self._machine(pod)

    def machines(self) -> list[ProviderMachine]:
        found, cursor = [], None
        for _ in range(MAX_PAGES):
            answer = self._api.call("GET", "/v2/pods", cursor=cursor)
            found += [self._machine(pod) for pod in self._api.rows(answer, "pods")]
            cursor = nested_value(answer, "pagination", "nextCursor")
            if not cursor or nested_value(answer, "pagination", "hasNextPage") is False:
                return found
        raise self._api.bad_reply("a list that never ends")

    def start(self, ref: str) -> None:
        self._api.call("POST", f"/v2/pods/{ref}/action", {"action": "start"})

    def stop(self, ref: str) -> None:
        self._api.call("POST", f"/v2/pods/{ref}/action", {"action": "stop"})

    def destroy(self, ref: str) -> None:
        self._unless_absent("DELETE", f"/v2/pods/{ref}")

    def volumes(self) -> list[ProviderVolume]:
        rows = self._api.rows(self._api.call("GET", "/v2/network-volumes"), "networkVolumes")
        return [
            ProviderVolume(
                self._ref(row.get("id")),
                text(row.get("name")),
                size_gb := int(number(row.get("size"))),
                text(row.get("dataCenter")),
                size_gb * VOLUME_STORAGE / HOURS_A_MONTH,
            )
            for row in rows
        ]

    def delete_volume(self, ref: str) -> None:
        self._unless_absent("DELETE", f"/v2/network-volumes/{ref}")

    def billed(self, ref: str, since: float) -> float | None:
        start = datetime.fromtimestamp(since, UTC).strftime("%Y-%m-%dT00:00:00Z")
        answer = self._api.call("GET", "/v2/billing/pods", podId=ref, startTime=start)
        rows = [row for row in self._api.rows(answer, "records") if row.get("podId", ref) == ref]
        return sum(number(row.get("totalAmount")) for row in rows) if rows else None

    def _unless_absent(self, method: str, path: str) -> dict[str, Any] | None:
        with suppress_refusal(status=404):
            return self._api.call(method, path)
        return None

    def _machine(self, pod: Any) -> ProviderMachine:
        state = _STATES.get(text(pod.get("status")), RentalState.STARTING)
        direct, created_at = nested_value(pod, "ssh", "direct"), 0.0
        with contextlib.suppress(ValueError):
            created_at = datetime.fromisoformat(text(pod.get("createdAt"))).timestamp()
        return ProviderMachine(
            self._ref(pod.get("id")),
            text(pod.get("name")),
            state,
            bills_gpu=state.is_on or bool(number(pod.get("cost")) and pod.get("status") == "ERROR"),
            gpu=text(nested_value(pod, "gpu", "id")),
            price=number(pod.get("cost")),
            disk_gb=int(number(nested_value(pod, "mounts", "persistent", "size"))),
            created_at=created_at,
            # Its proxy runs no commands.
            endpoints=endpoints((nested_value(direct, "host"), nested_value(direct, "port"))),
            boot=text(pod.get("startedAt")),
            detail=text(pod.get("status")).capitalize(),
            has_exited=pod.get("status") == "ERROR",
            tier=text(pod.get("cloud")).capitalize(),
        )
