"""The controller's bridge to SkyPilot: it reads a JSON request a line, and writes a JSON reply.

It runs in SkyPilot's own environment, so it imports nothing of ours.
"""

import json
import os
import sys
from typing import Any

import sky

_LANE_FIELDS = ["job_id", "job_name", "status", "recovery_count", "failure_reason"]
_MACHINE_FIELDS = ["ref", "name", "price", "gpu", "hosting_type"]


def start(cloud: str) -> None:
    sky.api_start(host="127.0.0.1")
    enabled = sky.get(sky.client.sdk.check((cloud,), verbose=False))
    if not any(name.lower() == cloud for found in enabled.values() for name in found):
        raise PermissionError("its key is refused, or a tool that it needs is missing")


def launch(tasks: list[dict[str, Any]]) -> None:
    requests = [sky.jobs.launch(sky.Task.from_yaml_config(task)) for task in tasks]
    for request in requests:
        sky.get(request)


def lanes() -> list[dict[str, Any]]:
    try:
        records = sky.get(sky.jobs.queue_v2(refresh=False, fields=_LANE_FIELDS))[0]
    except sky.exceptions.ClusterNotUpError:  # nothing has been launched yet
        return []
    return [
        {
            "id": record.job_id,
            "name": record.job_name,
            "status": record.status.value,
            "is_live": not record.status.is_terminal(),
            "recoveries": record.recovery_count or 0,
            "failure": record.failure_reason or "",
        }
        for record in records
    ]


def cancel(ids: list[int]) -> None:
    sky.get(sky.jobs.cancel(job_ids=ids))


def machines(cloud: str, prefix: str) -> list[dict[str, Any]]:
    """List machines. Vast.ai and RunPod are asked directly, since they know the real price and the
    machines that SkyPilot has lost track of."""
    found: list[tuple[Any, ...]]
    if cloud == "vast":
        from sky.provision.vast.utils import list_instances

        facts = ("id", "name", "dph_total", "gpu_name", "hosting_type")
        found = [tuple(map(it.get, facts)) for it in list_instances().values()]
    elif cloud == "runpod":
        from sky.provision.runpod.utils import _sky_get_pods

        found = [(pod["id"], pod["name"], pod.get("costPerHr")) for pod in _sky_get_pods()]
    else:
        found = [(it.name, it.name, _price(cloud, it.handle)) for it in _clusters()]
    rows = (dict(zip(_MACHINE_FIELDS, each, strict=False)) for each in found)
    return [row for row in rows if (row["name"] or "").startswith(prefix)]


def _clusters() -> Any:
    """List clusters. SkyPilot includes those of managed jobs only in debug mode."""
    os.environ["SKYPILOT_DEBUG"] = "1"
    try:
        request = sky.status()
    finally:
        del os.environ["SKYPILOT_DEBUG"]
    return sky.get(request)


def _price(cloud: str, handle: Any) -> float | None:
    resources = getattr(handle, "launched_resources", None)
    return resources.get_cost(3600) if resources and cloud != "slurm" else None


def destroy(cloud: str, ref: str) -> None:
    if cloud == "vast":
        from sky.provision.vast import utils as vast

        vast.remove(ref)
    elif cloud == "runpod":
        from sky.provision.runpod import utils as runpod

        runpod.remove(ref)
    else:
        sky.down(ref)  # not waited for: the next look shows whether it has gone


def main() -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # SkyPilot prints
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        try:
            answer = {"result": globals()[name](*arguments)}
        except Exception as error:  # noqa: BLE001 - the boundary of a process
            answer = {"error": str(error) or type(error).__name__}
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    main()
