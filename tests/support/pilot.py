"""Answers as the real `pilot.py` does, for the tests that cannot wait minutes for SkyPilot.

A lane is its task's own commands, in a process here. One that is killed is started again.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

JOBS = Path.home() / "jobs"


def install(folder, monkeypatch):
    """For the agents that start from now on."""
    (python := folder / "sky-python").write_text(
        f'#!/bin/sh\nexec "{sys.executable}" "{__file__}"\n'
    )
    python.chmod(0o755)
    (folder / "user" / ".slurm").mkdir(parents=True, exist_ok=True)
    (folder / "user" / ".slurm" / "config").touch()
    monkeypatch.setenv("HOME", str(folder / "user"))
    monkeypatch.setenv("LONGBRUSH_SKY_PYTHON", str(python))


def begin(job):
    task, place = job["task"], JOBS / job["name"]
    place.mkdir(exist_ok=True)
    commands = f"({task['setup']}) && (HOME={place}; {task['run']}); echo $? >{place}/status"
    job["pid"] = subprocess.Popen(
        ["bash", "-c", commands],
        cwd=task["workdir"],
        env=os.environ | task["envs"] | task["secrets"],
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
        start_new_session=True,
    ).pid
    (place / "job.json").write_text(json.dumps(job))


def start(cloud):
    assert cloud == "slurm"  # another's set-up would arm this machine to shut down
    JOBS.mkdir(exist_ok=True)


def launch(tasks):
    for task in tasks:
        begin({"id": len([*JOBS.iterdir()]), "name": task["name"], "task": task, "recoveries": 0})


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def lanes():
    found = []
    for path in JOBS.glob("*/job.json"):
        job, ended = json.loads(path.read_text()), path.with_name("status")
        if not is_alive(job["pid"]) and not ended.exists():
            begin(job := job | {"recoveries": job["recoveries"] + 1})
        found.append(job | {"is_live": not ended.exists()})
    return [job | {"status": "RUNNING" if job["is_live"] else "SUCCEEDED"} for job in found]


def cancel(ids):
    for job in lanes():
        if job["id"] in ids and job["is_live"]:
            (JOBS / job["name"] / "status").touch()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job["pid"], signal.SIGKILL)


def machines(cloud, prefix):
    return [{"ref": job["name"], "name": job["name"]} for job in lanes() if job["is_live"]]


if __name__ == "__main__":
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps({"result": globals()[name](*arguments)}), flush=True)
