"""A lane as SkyPilot's task, and SkyPilot's own settings, for each cloud."""

import shlex
from pathlib import Path
from typing import Any

import msgspec

from longbrush_agent.contract.fleet import TEARDOWN_S, Cloud, Fleet
from longbrush_agent.fleet.backends.skypilot.patches import SEARCH
from longbrush_agent.fleet.lane import SECRET, TERMS, LaneTerms

RESTARTS = 2  # of a lane that fails by itself; preemptions are not counted
HOME = "$HOME/.longbrush-lane"
ON_DEMAND = ("runpod", "slurm")  # RunPod has no spot machines
_VAST_API = "https://console.vast.ai/api/v0"
# How a machine removes itself if SkyPilot's autodown has not. One that is merely shut down stops
# billing on GCP, is terminated on AWS, and on Azure goes on billing until it is swept.
_SELF_DESTRUCT_COMMANDS: dict[Cloud, str] = {
    "vast": 'curl -X DELETE -H "Authorization: Bearer $CONTAINER_API_KEY" '
    f'"{_VAST_API}/instances/$CONTAINER_ID/"',
    # SkyPilot replaces the image's start script, and saves the container's environment here.
    "runpod": '. /etc/profile.d/container_env_var.sh; runpodctl remove pod "$RUNPOD_POD_ID"',
    "aws": "sudo shutdown -h now",
    "gcp": "sudo shutdown -h now",
    "azure": "sudo shutdown -h now",
}


def sky_config(fleet: Fleet) -> dict[str, Any]:
    return {"allowed_clouds": [fleet.cloud], "jobs": {"controller": {"consolidation_mode": True}}}


def lane_task(
    name: str, fleet: Fleet, terms: LaneTerms, secret: str, source: Path, ram_gb: int = 0
) -> dict[str, Any]:
    """Build a lane's task. `source` holds the agent's package; `ram_gb` is the least host RAM."""
    resources: dict[str, Any] = {
        "infra": fleet.cloud,
        "use_spot": fleet.cloud not in ON_DEMAND,
        "job_recovery": {"max_restarts_on_errors": RESTARTS},
    }
    resources |= {"accelerators": f"{fleet.gpu}:1"} if fleet.gpu else {"cpus": 1, "memory": 2}
    if fleet.cloud != "slurm":
        resources |= {"max_hourly_cost": fleet.ceiling, "disk_size": fleet.disk_gb}
        if fleet.gpu and ram_gb and fleet.cloud != "runpod":  # SkyPilot cannot choose by it there
            resources["memory"] = f"{ram_gb}+"
    python = shlex.quote(fleet.python) if fleet.python else f'"{HOME}/env/bin/python"'
    places = f'--state "{HOME}/state" --work "{HOME}/work"'
    task = {
        "name": name,
        "resources": resources,
        "workdir": str(source),
        "envs": {TERMS: msgspec.json.encode(terms).hex()},  # in hex, so that no shell reads it
        "secrets": {SECRET: secret},
        "setup": _setup(fleet, terms.deadline),
        "run": f"{_unless_late(terms.deadline)}\n"
        f"exec {python} -P longbrush_agent/__main__.py lane {places}",
    }
    if fleet.cloud == "vast":  # SkyPilot takes the first offer, at any price, unless given a bid
        creation = {
            "price": fleet.ceiling,
            "cancel_unavail": True,  # or else a losing bid leaves a stopped machine, which bills
            "onstart_cmd": _self_destruct(fleet, terms.deadline),
            SEARCH: _vast_search(fleet, ram_gb),
        }
        settings = {"datacenter_only": not fleet.anywhere, "create_instance_kwargs": creation}
        task["config"] = {"vast": settings}
    return task


def _vast_search(fleet: Fleet, ram_gb: int) -> dict[str, Any]:
    """Build the Vast.ai search filters, except the GPU's name, which SkyPilot's catalog gives."""
    search: dict[str, Any] = {
        "num_gpus": {"eq": 1},
        # SkyPilot has one name for the RTX 3060 and the 3060 Ti, which has less memory. A card
        # reports a little less than it is sold with.
        "gpu_ram": {"gte": int(fleet.vram_gb * 930)},
        "cpu_ram": {"gte": ram_gb * 1000},
        "cpu_arch": {"eq": "amd64"},
        "disk_space": {"gte": fleet.disk_gb},
        "min_bid": {"lte": fleet.ceiling},
        "inet_down": {"gte": 100},
        "inet_up": {"gte": 20},
        "geolocation": {"notin": ["CN"]},  # from where packages and buckets are often out of reach
    }
    return search if fleet.anywhere else search | {"datacenter": {"eq": True}}


def _unless_late(deadline: float) -> str:
    return f'left=$(({deadline:.0f} - $(date +%s))); [ "$left" -gt 0 ] || exit 0'


def _self_destruct(fleet: Fleet, deadline: float) -> str:
    if fleet.cloud not in _SELF_DESTRUCT_COMMANDS:
        return ":"
    wait = f'while [ "$(date +%s)" -lt {deadline + TEARDOWN_S - 60:.0f} ]; do sleep 10; done'
    script = shlex.quote(f"{wait}; {_SELF_DESTRUCT_COMMANDS[fleet.cloud]}")
    return f"(setsid nohup bash -c {script} </dev/null >/dev/null 2>&1 &)"


def _setup(fleet: Fleet, deadline: float) -> str:
    """Build the set-up script, which can be run again after a crash. SkyPilot has installed uv."""
    lines = [_self_destruct(fleet, deadline), _unless_late(deadline)]
    if not fleet.python:
        uv, env = 'timeout "$left" "$HOME/.local/bin/uv"', f'"{HOME}/env"'
        install = f"pip install --python {env} --torch-backend auto {shlex.join(fleet.packages)}"
        venv = f"venv --no-project --allow-existing --python 3.11 {env}"
        lines += [f"{uv} {venv} &&", f"{uv} {install}"]
    return "\n".join(lines)
