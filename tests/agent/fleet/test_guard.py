"""The spend guard, on a clock that the test turns, with a real bucket and a described cloud."""

import itertools
import re

import msgspec
import pytest

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.fleet import TEARDOWN_S, Fleet, lane_prefix
from longbrush_agent.contract.lane_clouds import SKYPILOT
from longbrush_agent.daemon.fleets import ControllerSpec
from longbrush_agent.fleet import bucket_layout
from longbrush_agent.fleet.backends.base import BackendError, LaneMachine, LaneState, LaneStatus
from longbrush_agent.fleet.bucket import Bucket, BucketError
from longbrush_agent.fleet.guard import LAUNCH_LIMIT_S, OUTAGE_S, SpendGuard, is_same_gpu
from tests.support.models import job

STEP_S, PRICE, CEILING, CONTROLLER = 60, 0.4, 0.5, 0.1


class Cloud:
    """It bills its machines by the test's clock."""

    def __init__(self):
        self.jobs, self.running, self.bill, self.facts = {}, {}, 0, {}
        self.price, self.status, self.leaks, self.is_down = PRICE, "RUNNING", False, False

    def launch(self, tasks):
        for name in tasks:
            assert name not in self.jobs
            self.jobs[name] = LaneStatus(len(self.jobs), name, LaneState[self.status])
            self.running[name] = LaneMachine(name, f"{name}-7-abcd-head", self.price, **self.facts)

    def lanes(self):
        if self.is_down:
            raise BackendError("no_sky", "It does not answer.")
        return list(self.jobs.values())

    def machines(self, prefix):
        return [it for it in self.running.values() if it.name.startswith(prefix)]

    def cancel(self, ids):
        for lane in self.lanes():
            if lane.id in ids:
                self.jobs[lane.name] = msgspec.structs.replace(lane, state=LaneState.ENDED)
                if not self.leaks:
                    del self.running[lane.name]

    def show(self, status, *ids):
        for lane in self.lanes():
            if lane.id in ids:
                self.jobs[lane.name] = msgspec.structs.replace(lane, state=LaneState[status])

    def destroy(self, machine):
        del self.running[machine.ref]


class Flaky(Bucket):
    is_out = False

    def _explained(self):
        if self.is_out:
            raise BucketError("bucket", "The bucket cannot be reached.", transient=True)
        return super()._explained()


class Run:
    def __init__(self, weed, cap=3.0, cloud="vast", count=80, **changes):
        fleet = Fleet(cloud, "L4", 4, CEILING, cap, weed.place, 10, 120, controller_rate=CONTROLLER)
        self.job = msgspec.structs.replace(
            job(count), fleet=msgspec.structs.replace(fleet, **changes)
        )
        self.bucket = Flaky(weed.place, weed.secret, bucket_layout.folder_of(self.job, 0))
        self.bucket.put(bucket_layout.WANTED, b"")
        self.cloud, self.record, self.now = Cloud(), bucket_layout.ControllerRecord(), 1e9
        self.restart()

    def restart(self):
        self.record = msgspec.json.decode(
            msgspec.json.encode(self.record), type=bucket_layout.ControllerRecord
        )
        self.report, order = self.record.report, ControllerSpec(self.job, 0, [])
        self.guard = SpendGuard(
            order, self.record, self.bucket, self.cloud, lambda name, share: name
        )

    def wait(self, seconds):
        prices = sum(machine.price for machine in self.cloud.running.values())
        self.cloud.bill += (prices + CONTROLLER) * seconds / 3600
        self.now += seconds

    def until(self, is_so):
        for _ in range(500):
            self.guard.step(self.now)
            if is_so():
                return
            assert not self.report.outcome, self.report
            self.wait(STEP_S)
        raise AssertionError(self.report)

    def until_drawing(self):
        self.until(lambda: self.report.drawing)

    def until_over(self):
        self.until(lambda: self.report.outcome)
        return self.report

    def store(self, *chunks):
        for chunk in chunks:
            self.bucket.create(bucket_layout.ChunkSplit.of(self.job).key(chunk), b"zip")


@pytest.fixture
def run(weed):
    return Run(weed)


@pytest.mark.parametrize("price", [0.2, CEILING, 1.2 * CEILING])
def test_the_lanes_end_before_the_cap_at_any_price(weed, price):
    run = Run(weed, count=800)
    run.cloud.price = price
    run.until_drawing()
    for wave in itertools.count(1):
        run.store(wave)
        run.until(lambda wave=wave: run.report.outcome or run.report.wave > wave)
        if run.report.outcome:
            break
    assert (run.report.outcome, run.report.problem.code) == ("failed", "at_cap")
    assert not run.cloud.running
    assert 2.2 < run.cloud.bill < 3
    assert run.report.spent == pytest.approx(run.cloud.bill, abs=0.15)


def test_the_deadline_leaves_room_for_ending_at_the_ceiling(run):
    run.until(lambda: run.report.wave)
    worst = (run.report.deadline + TEARDOWN_S - run.now) / 3600 * (4 * CEILING + CONTROLLER)
    assert worst == pytest.approx(3)


def test_gaps_get_another_wave_and_finished_machines_that_linger_are_destroyed(run):
    run.cloud.leaks = True
    stranger = run.cloud.running["mine"] = LaneMachine("mine", "my own training run", 0)
    run.until_drawing()
    run.store(0, 1, 2, 3, 4, 5, 7)
    run.cloud.cancel(range(4))
    run.until(lambda: run.report.wave == 2 and run.report.drawing)
    assert [*run.cloud.running] == ["mine", f"{lane_prefix(run.job.id)}r0w2-2"]
    run.store(6)
    report = run.until_over()
    assert (report.outcome, report.drawn, report.leftovers) == ("done", 80, False)
    assert [*run.cloud.running.values()] == [stranger]


def test_a_cancel_through_the_bucket_ends_every_lane(run):
    run.until_drawing()
    run.bucket.delete(bucket_layout.WANTED)
    assert run.until_over().outcome == "cancelled"
    assert not run.cloud.running
    assert run.bucket.get(bucket_layout.WAVE) == bucket_layout.NO_WAVE


@pytest.mark.parametrize(
    ("fault", "said", "within_s"),
    [
        ({"status": "STARTING"}, "No machine came in time", 2 * LAUNCH_LIMIT_S + 900),
        ({"status": "PENDING"}, "No machine came in time", 2 * LAUNCH_LIMIT_S + 900),
        ({"price": 2}, r"cost $2.00 an hour", 900),
    ],
)
def test_lanes_that_never_start_or_cost_too_much_are_given_up(weed, fault, said, within_s):
    run = Run(weed, cap=100)
    vars(run.cloud).update(fault)
    assert said in run.until_over().problem.message
    assert run.now - 1e9 < within_s
    assert not run.cloud.running


def test_waiting_for_a_turn_is_not_timed_but_waiting_between_tries_is(weed):
    run = Run(weed, cap=100, count=800, lanes=2 * SKYPILOT.launch_slots)
    run.cloud.status, first = "PENDING", range(SKYPILOT.launch_slots)
    run.until(lambda: run.cloud.jobs)
    run.cloud.show("STARTING", *first)
    run.until(lambda: run.now > 1e9 + 0.9 * LAUNCH_LIMIT_S)
    run.cloud.show("RUNNING", *first[1:])
    run.cloud.show("PENDING", 0)
    run.cloud.show("STARTING", *range(SKYPILOT.launch_slots, 12))
    run.until(lambda: run.now > 1e9 + 1.5 * LAUNCH_LIMIT_S)
    assert [lane.id for lane in run.cloud.lanes() if lane.state == LaneState.ENDED] == [0]


@pytest.mark.parametrize(
    ("facts", "said"),
    [
        ({"gpu": "L4", "in_data_centre": False}, "outside a data centre.*Revoke both"),
        ({"gpu": "L40S", "in_data_centre": True}, "the GPU L40S and not L4"),
    ],
)
def test_a_machine_that_was_not_asked_for_is_destroyed_at_once(run, facts, said):
    run.cloud.facts, run.cloud.leaks = facts, True
    run.until(lambda: run.cloud.running)
    run.guard.step(run.now)
    assert not run.cloud.running
    assert re.search(said, str(LongbrushError.of(run.until_over().problem)))
    assert run.report.wave == 1


def test_a_private_host_draws_if_the_user_allowed_it(weed):
    run = Run(weed, anywhere=True)
    run.cloud.facts = {"gpu": "L4", "in_data_centre": False}
    run.until_drawing()
    run.store(*range(8))
    assert run.until_over().outcome == "done"


def test_skypilots_names_cover_vasts():
    pairs = {
        "RTX4090": "RTX 4090D",
        "T4": "Tesla T4",
        "A100": "A100 SXM4",
        "rtx5060": "RTX 5060 Ti",
    }
    pairs |= {"RTX6000-Ada": "RTX 6000Ada", "RTX6000": "Q RTX 6000", "L40": "L40", "L40S": "L40S"}
    for asked, own in pairs.items():
        assert [given for given in pairs.values() if is_same_gpu(asked, given)] == [own]


def test_lanes_are_not_paid_for_through_an_outage_of_the_bucket(run):
    run.until_drawing()
    run.store(0)
    run.bucket.is_out, began_at = True, run.now
    run.until(lambda: not run.cloud.running)
    assert OUTAGE_S <= run.now - began_at <= OUTAGE_S + 2 * STEP_S
    run.until(lambda: run.now > began_at + 1200)
    assert (run.report.wave, run.report.stage) == (1, "The bucket cannot be reached.")
    run.bucket.is_out = False
    run.until_drawing()
    run.store(*range(8))
    assert run.until_over().outcome == "done"


@pytest.mark.parametrize("steps", range(1, 5))
def test_a_restarted_controller_launches_nothing_twice_and_counts_its_absence(run, steps):
    for _ in range(steps):
        before = msgspec.json.encode(run.record)
        run.guard.step(run.now)
        run.wait(10)
    run.record = msgspec.json.decode(
        before, type=bucket_layout.ControllerRecord
    )  # killed before it could save
    run.restart()
    run.until_drawing()
    run.wait(1800)
    run.restart()
    run.until(lambda: True)
    assert len(run.cloud.jobs) == 4
    assert run.report.spent == pytest.approx(run.cloud.bill, abs=0.05)


def test_lanes_that_cannot_be_seen_to_end_are_reported(run):
    run.until_drawing()
    run.cloud.is_down = True
    report = run.until_over()
    assert (report.outcome, report.leftovers) == ("failed", True)


def test_lanes_that_the_backend_has_forgotten_are_charged_for_and_told_to_stop(weed):
    run = Run(weed, cap=10, cloud="aws")
    run.until_drawing()
    run.store(0)
    run.cloud, before = Cloud(), run.report.spent
    run.restart()
    run.until(lambda: run.report.wave == 2)
    assert run.report.leftovers
    assert run.report.spent - before > 4 * CEILING * TEARDOWN_S / 3600
    assert run.bucket.get(bucket_layout.WAVE) == b"2"
