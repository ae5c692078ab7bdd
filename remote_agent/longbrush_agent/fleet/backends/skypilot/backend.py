"""The SkyPilot back end, which joins its installation, its tasks and its client."""

import os
from collections.abc import Callable
from pathlib import Path

from longbrush_agent.fleet.backends.base import LaneBackend, LaneMachine, LaneSpec, LaneStatus
from longbrush_agent.fleet.backends.skypilot import skyhome
from longbrush_agent.fleet.backends.skypilot.sky import SkyPilotClient
from longbrush_agent.fleet.backends.skypilot.task import lane_task


class SkyPilotBackend(LaneBackend):
    def start(self, announce: Callable[[str], None]) -> None:
        cloud, keys = self.fleet.cloud, self.keys
        announce("Installing SkyPilot")
        own = os.environ.get(skyhome.OWN_PYTHON)
        python = Path(own) if own else skyhome.install(self.cache, cloud)
        environment = skyhome.SkyHome(self.home, self.fleet).prepare(python, keys.cloud)
        self._sky = SkyPilotClient(python, environment, cloud, [keys.bucket, *keys.cloud.values()])
        announce("Starting SkyPilot")
        self._sky.start()

    def launch(self, lanes: list[LaneSpec]) -> None:
        fleet, secret = self.fleet, self.keys.bucket
        tasks = [lane_task(it.name, fleet, it.terms, secret, it.source, it.ram_gb) for it in lanes]
        self._sky.launch(tasks)

    def lanes(self) -> list[LaneStatus]:
        jobs = self._sky.lanes()
        return [LaneStatus(it.id, it.name, it.state, it.recoveries, it.failure) for it in jobs]

    def cancel(self, ids: list[int]) -> None:
        self._sky.cancel(ids)

    def machines(self, prefix: str) -> list[LaneMachine]:
        return self._sky.machines(prefix)

    def destroy(self, machine: LaneMachine) -> None:
        self._sky.destroy(machine)

    def wipe(self) -> None:
        skyhome.SkyHome(self.home, self.fleet).wipe()
