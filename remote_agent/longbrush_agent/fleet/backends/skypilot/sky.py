"""A client for SkyPilot's managed jobs. Every call has a timeout."""

import contextlib
import json
import select
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from longbrush_agent.contract.errors import printable
from longbrush_agent.contract.fleet import Cloud
from longbrush_agent.fleet.backends.base import BackendError, LaneMachine, LaneState

CALL_S, SLOW_CALL_S = 120, 300
_STATES = {
    "PENDING": LaneState.PENDING,
    "RUNNING": LaneState.RUNNING,
    "CANCELLING": LaneState.CANCELLING,
}


class LaneJob(msgspec.Struct, frozen=True):
    id: int
    name: str
    status: str
    is_live: bool
    recoveries: int = 0
    failure: str = ""

    @property
    def state(self) -> LaneState:
        return _STATES.get(self.status, LaneState.STARTING) if self.is_live else LaneState.ENDED


class SkyPilotClient:
    """Calls SkyPilot through a `pilot.py` process. `hidden` are secrets to remove from errors."""

    def __init__(
        self, python: Path, environment: dict[str, str], cloud: Cloud, hidden: Iterable[str]
    ) -> None:
        self._command = [str(python), "-P", str(Path(__file__).with_name("pilot.py"))]
        self._environment, self._cloud, self._hidden = environment, cloud, list(hidden)
        self._pilot: subprocess.Popen[str] | None = None

    def start(self) -> None:
        """Start SkyPilot's server unless it is running, and check the cloud's key."""
        self._call(SLOW_CALL_S, "start", self._cloud)

    def launch(self, tasks: list[dict[str, Any]]) -> None:
        self._call(SLOW_CALL_S, "launch", tasks)

    def lanes(self) -> list[LaneJob]:
        lanes = msgspec.convert(self._call(CALL_S, "lanes"), list[LaneJob])
        return [msgspec.structs.replace(it, failure=self._redacted(it.failure)) for it in lanes]

    def cancel(self, ids: list[int]) -> None:
        self._call(CALL_S, "cancel", ids)

    def machines(self, prefix: str) -> list[LaneMachine]:
        rows = self._call(CALL_S, "machines", self._cloud, prefix)
        for row in rows:
            if row.get("hosting_type") is not None:  # Vast.ai's, which is 0 outside a data centre
                row["in_data_centre"] = row["hosting_type"] != 0
        return msgspec.convert(rows, list[LaneMachine])

    def destroy(self, machine: LaneMachine) -> None:
        self._call(CALL_S, "destroy", self._cloud, machine.ref)

    def _call(self, limit_s: float, *request: object) -> Any:
        pipe, answer = subprocess.PIPE, {"error": "it does not answer"}
        with contextlib.suppress(OSError, ValueError):
            self._pilot = pilot = self._pilot or subprocess.Popen(
                self._command, stdin=pipe, stdout=pipe, env=self._environment, text=True
            )
            assert pilot.stdin and pilot.stdout
            print(json.dumps(request), file=pilot.stdin, flush=True)
            if select.select([pilot.stdout], [], [], limit_s)[0]:
                answer = json.loads(pilot.stdout.readline())
        if "error" not in answer:
            return answer["result"]
        if self._pilot:  # a new one starts the server again, if that is what has died
            self._pilot.kill()
            self._pilot.wait()
            self._pilot = None
        reason = self._redacted(answer["error"]).rstrip(".")
        message = f"SkyPilot cannot use {self._cloud}: {reason}."
        raise BackendError("no_sky", message, "Check the cloud's key, and the GPU's name.")

    def _redacted(self, text: str) -> str:
        for secret in filter(None, self._hidden):
            text = text.replace(secret, "…")
        return " ".join(printable(text).split())[:400]
