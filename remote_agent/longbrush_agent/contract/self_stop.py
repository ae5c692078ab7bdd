"""The requests with which a rented machine stops or destroys itself, for each provider.

They reach the watchdog as data, so a provider adds nothing to the boot hook. A route is either an
HTTP request, `{"call": [method, path or address, JSON body]}`, or a command, `{"run": [...]}`.
`<id>` stands for the machine's id. `id` and `key` name the variables that hold its id and its own
API key, and `read` is a path that shows whether the key is accepted at all.
"""

from typing import Any

Routes = dict[str, Any]


def routes_for(provider: str, api: str) -> Routes:
    """Return a provider's stop and destroy routes, each list in the order to try."""
    return _PROVIDERS[provider](api)


def _vast(api: str) -> Routes:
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


def _runpod(api: str) -> Routes:
    """List every known route: users report that a pod's key works only on some, on some pods."""
    path, old = "/v2/pods/<id>", api.replace("//api.", "//rest.") + "/v1/pods/<id>"
    pod = '(input:{podId:"<id>"})'
    return {
        "id": "RUNPOD_POD_ID",
        "key": "RUNPOD_API_KEY",
        "read": path,
        "stop": [
            {"call": ["POST", f"{path}/action", {"action": "stop"}]},
            {"call": ["POST", "/graphql", {"query": f"mutation{{podStop{pod}{{id}}}}"}]},
            {"call": ["POST", f"{old}/stop"]},
            {"run": ["runpodctl", "pod", "stop", "<id>"]},
            {"run": ["runpodctl", "stop", "pod", "<id>"]},  # its older releases
        ],
        "destroy": [
            {"call": ["DELETE", path]},
            {"call": ["POST", "/graphql", {"query": f"mutation{{podTerminate{pod}}}"}]},
            {"call": ["DELETE", old]},
            {"run": ["runpodctl", "pod", "delete", "<id>"]},
            {"run": ["runpodctl", "remove", "pod", "<id>"]},
        ],
    }


_PROVIDERS = {"vast": _vast, "runpod": _runpod}
