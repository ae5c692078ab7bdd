"""RunPod's facts."""

from longbrush_agent.contract.providers.spec import ProviderSpec, Routes


def _self_stop(api: str) -> Routes:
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


SPEC = ProviderSpec(
    "runpod",
    "RunPod",
    "https://api.runpod.io",
    "console.runpod.io/user/settings",
    "console.runpod.io/user/billing",
    documents_self_stop=False,
    client="longbrush.core.clouds.runpod:RunPod",
    self_stop=_self_stop,
    is_pooled=True,
    ssh_proxies={
        "ssh.runpod.io": 'Copy the line under "SSH over exposed TCP" on the pod\'s Connect page '
        "instead."
    },
    community_tiers=("community",),
    community_place="in RunPod's Community Cloud",
    is_community_here=lambda read: bool(read("RUNPOD_POD_ID")) and not read("RUNPOD_DC_ID"),
)
