"""The watchdog's choices, and what the daemon tells it. tests/e2e runs it on whole machines."""

import json
import os
import time
from types import SimpleNamespace

import pytest

from longbrush_agent import watchdog
from longbrush_agent.contract.protocol import HostJobState, JobStatus
from longbrush_agent.daemon import activity
from longbrush_agent.daemon.paths import AgentPaths


def dog_on(cloud, monkeypatch, work, destroy=False, volume=False):
    instance = cloud.add_stranger()
    monkeypatch.setenv("PATH", str(work))  # so that no provider's tool is found
    for name, value in zip(cloud.identity, (instance.id, instance.key), strict=True):
        monkeypatch.setenv(name, value)
    terms = {"label": "l", "provider": cloud.name, "api": cloud.url, "work": str(work)}
    terms |= {"at": time.time(), "rate": 1, "stopped": 0.01, "fees": [0, 0], "volume": volume}
    limits = {"idle_s": 0.01, "cap": 5, "destroy": destroy}
    return watchdog.Watchdog(terms | {"limits": limits}), instance


def try_to_end(dog, empty, settled=True):
    dog.empty_at = float(empty)
    return dog.end("idle", settled, now=1)


@pytest.mark.parametrize(
    ("destroy", "empty", "settled", "is_kept"),
    [
        (True, True, True, False),
        (True, False, True, True),
        (True, True, False, True),
        (False, True, True, True),
    ],
)
def test_only_a_quiet_and_empty_machine_is_destroyed(
    cloud, monkeypatch, tmp_path, destroy, empty, settled, is_kept
):
    dog, instance = dog_on(cloud, monkeypatch, tmp_path, destroy)
    assert try_to_end(dog, empty, settled)
    assert (instance.running, instance.id in cloud.instances) == (False, is_kept)


def test_it_tries_again_after_an_outage_and_falls_back_on_the_providers_tool(
    cloud, monkeypatch, tmp_path
):
    dog, instance = dog_on(cloud, monkeypatch, tmp_path)
    cloud.fail("OWN", (503, "down"), times=float("inf"))
    assert not any(try_to_end(dog, True) for _ in range(2 * watchdog.REFUSALS))
    assert dog.record["error"] == "down"
    for tool in ("runpodctl", "vastai"):
        (tmp_path / tool).write_text(f'#!/bin/sh\necho "$@" >{tmp_path}/asked\n')
        (tmp_path / tool).chmod(0o755)
    assert try_to_end(dog, True)
    assert {"stop", instance.id} < set((tmp_path / "asked").read_text().split())


@pytest.mark.parametrize("destroy", [False, True])
@pytest.mark.parametrize("route", ["rest", "graphql", "rest1", "pod", "old tool"])
def test_each_of_runpods_routes_is_tried(runpod, monkeypatch, tmp_path, route, destroy):
    runpod.own_key_may = {route}
    dog, instance = dog_on(runpod, monkeypatch, tmp_path, destroy)
    words = {"pod": "pod delete" if destroy else "pod stop"}
    words["old tool"] = "remove pod" if destroy else "stop pod"
    wanted = f"{words.get(route)} {instance.id} {instance.key}"
    (tmp_path / "runpodctl").write_text(f'#!/bin/sh\n[ "$* $RUNPOD_API_KEY" = "{wanted}" ]\n')
    (tmp_path / "runpodctl").chmod(0o755)
    assert try_to_end(dog, True)
    if route not in words:
        assert (instance.running, instance.id in runpod.instances) == (False, not destroy)


def test_it_follows_the_routes_of_a_provider_that_it_has_never_heard_of(
    vast, monkeypatch, tmp_path
):
    instance = vast.add_stranger()
    monkeypatch.setenv("BOX", instance.id)
    monkeypatch.setenv("BOX_KEY", instance.key)
    stop = {"call": ["PUT", f"{vast.url}/api/v0/instances/<id>/", {"state": "stopped"}]}
    routes = {"id": "BOX", "key": "BOX_KEY", "read": "/", "stop": [stop]}
    (way,) = watchdog.SelfStopApi("new", "http://127.0.0.1:1", routes).ways(destroy=False)
    way()
    assert not instance.running


@pytest.mark.parametrize(("empty", "volume"), [(True, False), (False, True), (False, False)])
def test_one_that_may_not_stop_is_destroyed_only_if_that_loses_nothing(
    runpod, monkeypatch, tmp_path, empty, volume
):
    runpod.own_key_may = {"podTerminate"}
    dog, instance = dog_on(runpod, monkeypatch, tmp_path, volume=volume)
    dog.record["proven"] = True
    assert not any(try_to_end(dog, empty) for _ in range(watchdog.REFUSALS))
    assert not dog.record["proven"]
    assert try_to_end(dog, empty) == (empty or volume) == (instance.id not in runpod.instances)


@pytest.mark.parametrize("failures", [0, 1])
def test_its_spend_goes_on_across_a_stop(vast, monkeypatch, tmp_path, failures):
    (tmp_path / "watchdog").mkdir()
    record = json.dumps(
        {"spent": 2, "at": time.time() - 36_000, "ended": "idle", "failures": failures}
    )
    (tmp_path / "watchdog" / "l.json").write_text(record)
    dog, _ = dog_on(vast, monkeypatch, tmp_path)
    assert (dog.record["spent"], dog.record["proven"]) == (
        pytest.approx(2.1, abs=0.001),
        not failures,
    )


def test_only_progress_counts_as_work(tmp_path, monkeypatch):
    (busy := tmp_path / "watchdog" / "busy").parent.mkdir()
    busy.touch()
    entry = SimpleNamespace(holdups={}, tasks={}, supplied=None, fetched=0, runs_here=True)
    entry.standing = SimpleNamespace(paused=False)
    scheduler = SimpleNamespace(
        entries=lambda: [entry],
        open_entries=lambda: [entry],
        status=lambda each: JobStatus(
            "0" * 16, 0, HostJobState.FETCHING, fetched_bytes=each.fetched
        ),
    )
    watch = activity.ActivityMonitor(AgentPaths(tmp_path, tmp_path), scheduler)

    def is_busy(**changes):
        vars(entry).update(changes)
        os.utime(busy, (0, 0))
        watch.review(engine_is_starting=False)
        return busy.stat().st_mtime > 0

    assert [is_busy(), is_busy(), is_busy(fetched=9), is_busy()] == [True, False, True, False]
    assert is_busy(tasks={1: "loading a model"})
    assert not is_busy(holdups={"outbox": "the disk is full"})
    monkeypatch.setattr(activity, "SILENT_WORK_S", 0)
    assert not is_busy(holdups={})

    # It is to stop when its queue is done, and a job is held up.
    (tmp_path / "watchdog" / "waiting_s").write_text("900\n")
    assert is_busy()
    assert not is_busy(standing=SimpleNamespace(paused=True))
    (tmp_path / "watchdog" / "waiting_s").write_text("0\n")
    assert not is_busy(standing=SimpleNamespace(paused=False))
