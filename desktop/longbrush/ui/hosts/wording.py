"""Short descriptions of a host and its status."""

from longbrush.core.hosts.engine import NoEngineError
from longbrush.core.hosts.secrets import SecretNeededError
from longbrush.core.hosts.store import host_in_sentence as host_in_sentence
from longbrush.core.hosts.store import host_title as host_title
from longbrush.core.hosts.trust import ChangedHostKeyError, UnknownHostKeyError
from longbrush.core.sync.session import ConnectionPhase, HostStatus
from longbrush_agent.contract.errors import printable
from longbrush_agent.contract.protocol import Device

# The errors that the user can resolve from the host bar, and the button's label for each.
REMEDY_LABELS: dict[type, str] = {
    UnknownHostKeyError: "Review its key…",
    ChangedHostKeyError: "Review its key…",
    SecretNeededError: "Sign in…",
    NoEngineError: "Install it here",
}


def describe_devices(devices: tuple[Device, ...]) -> str:
    first = devices[0]
    count = f"{len(devices)} × " if len(devices) > 1 else ""
    return f"{count}{printable(first.name)}, {first.memory_bytes / 2**30:.0f} GB"


def describe_status(status: HostStatus) -> tuple[str, str]:
    """Return an icon name and a line of text for a host's status."""
    error = status.error
    if isinstance(error, UnknownHostKeyError):
        return "waiting", "Its host key needs your approval."
    if isinstance(error, ChangedHostKeyError):
        return "failed", "Its host key has changed, so Longbrush has not connected."
    if isinstance(error, NoEngineError):
        return "waiting", "Needs the engine (up to 4 GB)"
    if isinstance(error, SecretNeededError):
        return "waiting", str(error)
    if error and status.phase == ConnectionPhase.ASLEEP:
        return "waiting", f"{error.problem.message} What you queue for it is kept."
    if error and status.phase == ConnectionPhase.RETRYING:
        return "failed", f"Reconnecting. {error}"
    if error:
        return "failed", str(error)
    if status.phase == ConnectionPhase.ONLINE and status.devices:
        return "online", f"Ready · {describe_devices(status.devices)}"
    if status.phase == ConnectionPhase.ONLINE:
        return "working", "Connected · starting the engine"
    if status.phase == ConnectionPhase.STOPPED:
        return "waiting", "The agent is stopped. Its queue and pictures are kept."
    return "waiting", f"{status.detail or 'Connecting'}…"
