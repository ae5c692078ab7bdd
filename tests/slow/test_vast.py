"""SkyPilot's real provisioner and Vast.ai's real client, against the stand-in."""

import csv
import json
import subprocess
import time

import pytest

from longbrush_agent.contract.fleet import BucketConfig, Fleet
from longbrush_agent.contract.lane_clouds import SKYPILOT
from longbrush_agent.fleet.backends.skypilot.patches import SEARCH
from longbrush_agent.fleet.backends.skypilot.sky import SkyPilotClient
from longbrush_agent.fleet.backends.skypilot.skyhome import SkyHome
from longbrush_agent.fleet.backends.skypilot.task import lane_task
from longbrush_agent.fleet.lane import LaneTerms
from tests.slow.conftest import QUIET, SKY_PYTHON, script
from tests.slow.stock import VAST_SKY
from tests.support.vast_market import Market, offer
from tests.support.waiting import wait_until

PLACE = BucketConfig("s3", "pictures", "id")
FLEET = Fleet("vast", "RTX4090", 3, 0.3, 10, PLACE, 8, 400, ("torch",), disk_gb=90, vram_gb=24)
SEARCHED, RAM_GB = "POST /api/v0/bundles/", 20
UNSUITABLE = [
    offer(1, gpu_name="B200", hosting_type=0, min_bid=0.25, cpu_ram=256_000, cpu_cores=64),
    offer(2, hosting_type=0),
    offer(3, gpu_name="RTX 5090"),
    offer(4, disk_space=80),
    offer(5, min_bid=0.31),
    offer(6, cpu_ram=16_000),
    offer(7, geolocation="Henan, CN"),
    offer(8, num_gpus=2),
    offer(9, gpu_ram=16_376),
]
CATALOG = {
    **{"InstanceType": "1x-RTX_4090-32-65536", "AcceleratorName": "RTX4090", "AcceleratorCount": 1},
    **{"vCPUs": 32, "MemoryGiB": 64, "Price": 0.4, "SpotPrice": 0, "Region": "Ontario, CA, NA"},
    "GpuInfo": "{'Gpus': [{'MemoryInfo': {'SizeInMiB': 24564}}], 'TotalGpuMemoryInMiB': 24564}",
    "HostingType": 1,
}
LAUNCH = """
import json, sys
from sky.provision.vast import utils
utils.launch(
    name="lb0-0-head", instance_type="1x-RTX_4090-32-65536", region="Ontario, CA, NA", disk_size=90,
    image_name="image", ports=None, preemptible=True, secure_only=True,
    create_instance_kwargs=json.load(sys.stdin),
)
"""


class Controller:
    """SkyPilot's home and environment, as a controller makes them."""

    def __init__(self, folder, fleet=FLEET):
        self.market, self.fleet = Market(folder / "vast"), fleet
        self.market.offers = list(UNSUITABLE)
        self.python = script(folder / "sky-python", SKY_PYTHON.format(sky=VAST_SKY))
        self.home, self.source = SkyHome(folder / "home", fleet), folder / "source"
        self.source.mkdir()
        self.environment = self.home.prepare(self.python, {"key": self.market.key})
        self.environment |= {name: str(value) for name, value in QUIET.items()}
        self.environment["VAST_URL"] = self.market.url
        (catalog := self.home.home / ".sky/catalogs/v8/vast").mkdir(parents=True)
        with (catalog / "vms.csv").open("w", newline="") as file:
            csv.writer(file).writerows([CATALOG, CATALOG.values()])

    def task(self, share):
        terms = LaneTerms(PLACE, "a/b", 1, share, time.time() + 3600)
        return lane_task(f"lb0-{share}", self.fleet, terms, "secret", self.source, RAM_GB)

    def creation(self):
        return self.task(0)["config"]["vast"]["create_instance_kwargs"]

    def run(self, program, given=None, **environment):
        return subprocess.run(
            [self.python, "-c", program],
            input=json.dumps(given),
            env=self.environment | environment,
            capture_output=True,
            text=True,
        )


@pytest.fixture
def controller(tmp_path):
    controller = Controller(tmp_path)
    yield controller
    controller.home.wipe()
    controller.market.close()


def test_unpatched_skypilot_loses_its_filters_and_so_cannot_launch_our_task(controller):
    market, creation = controller.market, controller.creation()
    assert SEARCH in controller.run(LAUNCH, creation, PYTHONPATH="").stderr
    assert not market.count(market.CREATE)

    done = controller.run(LAUNCH, {"price": 0.3}, PYTHONPATH="")
    assert done.returncode == 0, done.stderr
    assert not {"gpu_name", "datacenter", "disk_space"} & market.bodies(SEARCHED)[-1].keys()
    assert [(it["gpu_name"], it["hosting_type"]) for it in market.placed.values()] == [("B200", 0)]


def test_no_bid_is_made_if_only_unsuitable_machines_are_offered(controller):
    market = controller.market
    market.fail(SEARCHED, (200, {"offers": UNSUITABLE[:3]}))  # as if the filters were ignored
    said = controller.run(LAUNCH, controller.creation()).stderr
    assert "no suitable RTX 4090 free under the maximum price" in said
    assert (market.count(SEARCHED), market.count(market.CREATE)) == (1, 0)


def test_a_card_is_found_when_skypilot_picks_a_relative_with_too_little_memory(controller):
    market = controller.market
    market.offers += [offer(20, gpu_name="RTX 4090 Ti", gpu_ram=8192), offer(21)]
    done = controller.run(LAUNCH.replace("RTX_4090", "RTX_4090_Ti"), controller.creation())
    assert [it["id"] for it in market.placed.values()] == [21], done.stderr


def test_runpod_gets_no_ssh_key_and_lanes_start_as_many_at_a_time_as_is_estimated(controller):
    program = """
from sky import authentication
from sky.utils import controller_utils
print(authentication.setup_runpod_authentication({"key": "skypilot:ssh_public_key_content",
    "auth": {"ssh_user": "root"}})["key"].split()[0])
controller_utils._is_consolidation_mode = lambda pool: True
print(controller_utils.get_number_of_jobs_controllers() * controller_utils.LAUNCHES_PER_WORKER)
"""
    done = controller.run(program)
    assert done.stdout.split() == ["ssh-rsa", str(SKYPILOT.launch_slots)], done.stderr


@pytest.mark.timeout(900)
def test_skypilots_server_launches_what_was_asked_for_with_a_restricted_key(controller, probed):
    market = controller.market
    market.offers += [offer(number) for number in range(20, 25)]
    market.taken, market.create_gap_s = {20}, 4.5
    sky = SkyPilotClient(controller.python, controller.environment, "vast", [market.key])
    sky.start()
    sky.launch([controller.task(share) for share in range(3)])
    wait_until(lambda: len(market.instances) == 3, "three machines", 400, 1)

    assert sorted(it["id"] for it in market.placed.values()) == [21, 22, 23]
    (search,) = market.bodies(SEARCHED)
    assert (search["gpu_name"], search["datacenter"]) == ({"in": ["RTX 4090"]}, {"eq": True})
    assert (search["type"], search["allocated_storage"]) == ("bid", 90)
    for instance in market.instances.values():
        order = instance.order
        assert instance.running
        assert (order["price"], order["disk"], order["cancel_unavail"]) == (0.3, 90, True)
        assert "ssh-rsa" in order["onstart"]
        assert len(order["onstart"]) <= 4048
    assert not market.count(r"\w+ /api/v0/ssh/")

    machines = sky.machines("lb0")
    assert sorted(it.name[:6] for it in machines) == ["lb0-0-", "lb0-1-", "lb0-2-"]
    assert {(it.gpu, it.in_data_centre, it.price) for it in machines} == {("RTX 4090", True, 0.3)}
    sky.destroy(machines[0])
    assert machines[0].ref not in market.instances
    sky.cancel([lane.id for lane in sky.lanes()])
    wait_until(lambda: not market.instances, "the machines to be destroyed", 300, 1)
