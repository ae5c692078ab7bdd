"""Stops the rented machine that it runs on, when that is idle or has reached its cap.

It runs alone, on the image's own Python and before anything is installed, so it uses only the
standard library. It travels in the boot hook, which Vast.ai holds to 4,048 characters; comments,
docstrings and annotations are stripped.

Its files are in the `watchdog` folder on the persistent disk:

- `busy`: touched by any process that is working;
- `LABEL.limits`: from the desktop, in place of the limits that it was created with;
- `LABEL.json`: its record, which carries the spend across a stop and which the desktop reads.
"""

import base64
import contextlib
import functools
import json
import os
import re
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

GRACE_S = 300  # after a start, or until the desktop has come with its latest limits
REFUSALS = 5  # rounds in which the provider will not stop it, before destroying is tried


def variable(name: str) -> str:
    """Read a container's variable. An SSH command does not inherit them, so the hook saves them."""
    text = f"{name}={os.environ.get(name, '')}"
    for path in ("/proc/1/environ", "environment", "/etc/rp_environment", "/etc/environment"):
        with contextlib.suppress(OSError):
            text += "\n" + Path(path).read_text(errors="replace")
    found = re.search(rf"\b{name}=[\"']?([^\s\0\"']+)", text)
    return found[1] if found else ""


def load(path: Path) -> Any:
    with contextlib.suppress(OSError, ValueError):
        return json.loads(path.read_text())
    return {}


def traffic() -> list[float]:
    """Return the gigabytes received and sent."""
    rows = [row.split(":") for row in Path("/proc/net/dev").read_text().splitlines()[2:]]
    return [sum(int(r[1].split()[at]) for r in rows if r[0].strip() != "lo") / 1e9 for at in (0, 8)]


class SelfStopApi:
    """Calls the provider by the `routes` that contract/providers/spec.py describes."""

    def __init__(self, name: str, api: str, routes: Any = None) -> None:
        if not routes:  # the boot hook is always given them
            from longbrush_agent.contract.providers import routes_for

            routes = routes_for(name, api)
        self.api, self.id, self.key = api, variable(routes["id"]), variable(routes["key"])
        self.routes = json.loads(json.dumps(routes).replace("<id>", self.id))
        self.path, self.vast = self.routes["read"], name == "vast"

    def call(self, method: str, path: str, body: Any = None) -> None:
        headers = {
            "Authorization": f"Bearer {self.key}",
            "Content-Type": "application/json",
            "User-Agent": "longbrush",
        }
        url, data = path if "//" in path else self.api + path, body and json.dumps(body).encode()
        request = urllib.request.Request(url, data, headers, method=method)
        with urllib.request.urlopen(request, timeout=20) as reply:
            answer = json.loads(reply.read() or "{}")
        if answer.get("errors") or answer.get("success") is False:
            raise PermissionError(answer)

    def follow(self, route: Any) -> None:
        if "call" in route:
            self.call(*route["call"])
        else:
            env = os.environ | {self.routes["key"]: self.key}
            subprocess.run(route["run"], check=True, timeout=60, input=b"", env=env)

    def ways(self, destroy: bool) -> list[Callable[[], object]]:
        routes = self.routes["destroy" if destroy else "stop"]
        return [functools.partial(self.follow, route) for route in routes]


class Watchdog:
    def __init__(self, terms: Any) -> None:
        self.terms, self.limits = terms, terms["limits"]
        self.folder = Path(terms["work"], "watchdog")
        self.file = self.folder / f"{terms['label']}.json"
        self.provider = SelfStopApi(terms["provider"], terms["api"], terms.get("routes"))
        self.record = {"format": 1, "spent": 0, "traffic": 0, "at": terms["at"], "proven": False}
        self.record |= load(self.file)
        self.busy_at = time.monotonic()
        self.empty_at = self.grace_until = self.refusals = 0.0
        self.saved = threading.Event()
        record = self.record
        # A short gap is a restart, or the first boot, and is billed in full.
        gap, ended = max(0, time.time() - record["at"]), record.get("ended")
        running = min(gap, 0 if ended else 120 if record["spent"] else 1800)
        record["spent"] += (running * terms["rate"] + (gap - running) * terms["stopped"]) / 3600
        if record.get("pid") and (ended or gap > 20):
            self.grace_until = self.busy_at + GRACE_S
        if ended and record.get("failures", 0) < 1:  # or it was somebody else who stopped it
            record["proven"] = True
        record.update(pid=os.getpid(), ended="", failures=0, error="", key="unread", quiet_s=0)

    @property
    def tick(self) -> float:
        return float(min(5, self.limits["idle_s"] / 10))

    def look(self) -> None:
        """Poll the files and save the record, on a thread of its own: a network disk may hang."""
        seen, busy = None, self.folder / "busy"
        while True:
            with contextlib.suppress(OSError):
                if not busy.exists():
                    self.folder.mkdir(0o700, True, True)
                    busy.touch()
                before, seen = seen, busy.stat().st_mtime_ns
                self.limits = load(self.file.with_suffix(".limits")) or self.limits
                if before not in (None, seen):
                    self.busy_at, self.grace_until = time.monotonic(), 0
                if not any(self.folder.parent.glob("outbox/*/*/[!.]*")):
                    self.empty_at = time.monotonic()
                # In place, which needs no free space.
                handle = os.open(self.file, os.O_WRONLY | os.O_CREAT, 0o600)
                with os.fdopen(handle, "w") as file:
                    file.write(json.dumps(self.record).ljust(1400))
            self.saved.set()
            time.sleep(self.tick)

    def check_key(self) -> None:
        """Record for the desktop whether the key can read. That does not prove that it may stop."""
        provider = self.provider
        self.record["key"] = "unread" if provider.key and provider.id else "missing"
        with contextlib.suppress(Exception):
            provider.call("GET", provider.path)
            self.record["key"] = "read"

    def run(self) -> None:
        for work in (self.look, self.check_key):
            threading.Thread(target=work, daemon=True).start()
        record, terms = self.record, self.terms
        last, moved, retry_at = time.monotonic(), traffic(), 0.0
        while True:
            time.sleep(self.tick)
            now, before, moved = time.monotonic(), moved, traffic()
            fee = sum(max(0, moved[at] - before[at]) * terms["fees"][at] for at in (0, 1))
            record["traffic"] += fee
            record["spent"] += fee + (now - last) * terms["rate"] / 3600
            last, quiet = now, now - self.busy_at
            record.update(at=time.time(), quiet_s=quiet)
            margin = 4 * self.tick * terms["rate"] / 3600
            capped = record["spent"] + margin >= self.limits["cap"]
            if now < self.grace_until or not (capped or quiet >= self.limits["idle_s"]):
                self.refusals = 0
                record.update(ended="", failures=0, error="")
            elif now >= retry_at:
                settled = quiet >= min(60, self.limits["idle_s"])
                accepted = self.end("cap" if capped else "idle", settled, now)
                # A provider may take a minute to stop it, however early it was asked.
                usual_s = min(60, 1.2 * self.limits.get("usual_idle_s", self.limits["idle_s"]))
                retry_at = time.monotonic() + (usual_s if accepted else 4 * self.tick)

    def end(self, reason: str, settled: bool, now: float) -> bool:
        record = self.record
        record["ended"] = reason
        for _ in range(2):  # the first may be of a write that was under way
            self.saved.clear()
            self.saved.wait(2 * self.tick)
        empty = settled and self.empty_at >= now
        order = [True, False] if empty and self.limits["destroy"] else [False]
        if self.refusals >= REFUSALS and (empty or self.terms["volume"]):
            order.insert(0, True)
        is_refused = False  # an outage is no refusal
        for destroy in order:
            ways = self.provider.ways(destroy)
            first = int(record["failures"]) % len(ways)  # one may say yes, and do nothing
            for way in ways[first:] + ways[:first]:
                try:
                    way()
                except Exception as error:  # noqa: BLE001 - whatever it is, try the next way
                    status = getattr(error, "code", 0)
                    is_refused |= isinstance(error, PermissionError) or 400 <= status < 429
                    with contextlib.suppress(Exception):  # the first refusal, in its own words
                        words = status and error.read(160).decode()  # type: ignore[attr-defined]
                        record["error"] = record["error"] or str(words or error)[:160]
                else:
                    # Counted as half a failure, which matters only if the machine keeps running.
                    record["failures"] += 0.5
                    self.refusals += 0.5
                    return True
        self.refusals += is_refused
        record["proven"] &= not is_refused
        record.update(ended="", failures=record["failures"] + 1)
        return False


if __name__ == "__main__" and sys.platform != "win32":
    import fcntl

    with contextlib.suppress(BlockingIOError), Path("watchdog.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # or another is on watch already
        Watchdog(json.loads(base64.b32decode(variable("LONGBRUSH_TERMS")))).run()
