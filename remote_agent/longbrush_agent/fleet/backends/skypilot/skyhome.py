"""SkyPilot's environment, and the private home in which a run keeps one cloud's key.

SkyPilot copies every credential in its home to the workers, so it never sees the user's own.
"""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import filelock
import psutil

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.fleet import Cloud, Fleet
from longbrush_agent.fleet.backends.skypilot import patches
from longbrush_agent.fleet.backends.skypilot.task import sky_config

SKYPILOT = "0.14.1"
_PINS = {"vast": "vastai-sdk==1.9.1"}  # the client that patches.py is written for
OWN_PYTHON = "LONGBRUSH_SKY_PYTHON"  # one that has SkyPilot already, to use as it is
_MARK = "LONGBRUSH_SKY_HOME"
_QUIET = {
    "SKYPILOT_DISABLE_USAGE_COLLECTION": "1",
    "DO_NOT_TRACK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "AZURE_CORE_COLLECT_TELEMETRY": "0",
}
_NOT_PASSED_ON = ("AWS_", "AZURE_", "CLOUDSDK_", "GOOGLE_", "RUNPOD_", "VAST_", "SKY", "XDG_")
_TOOLS = {"rsync": "", "ssh": "", "gcloud": "gcp"}  # and the one cloud that needs each, if only one


def install(folder: Path, cloud: Cloud) -> Path:
    """Install SkyPilot and return its Python. An interrupted installation is done again."""
    environment = folder / f"skypilot-{SKYPILOT}-{cloud}"
    python, done = environment / "bin" / "python", environment / ".installed"
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / "skypilot.lock"):
        pins = _PINS.get(cloud, "")
        if not done.exists():
            pip: list[str | Path] = [sys.executable, "-m", "pip", "--python", python]
            _run([sys.executable, "-m", "venv", "--clear", "--without-pip", environment])
            _run([*pip, "install", "--disable-pip-version-check", "pip", "uv"])
        if not done.exists() or done.read_text() != pins:
            wanted = [f"skypilot[{cloud}]=={SKYPILOT}", *pins.split()]
            uv: list[str | Path] = [python, "-m", "uv", "pip", "install", "--python", python]
            # Azure's command line, which SkyPilot needs, depends on pre-releases.
            options = ["--prerelease=allow"] if cloud == "azure" else []
            _run([*uv, "--compile-bytecode", *options, *wanted])
            done.write_text(pins)
    return python


class SkyHome:
    def __init__(self, home: Path, fleet: Fleet) -> None:
        self.home, self._fleet = home, fleet

    def prepare(self, python: Path, key: dict[str, str]) -> dict[str, str]:
        """Write SkyPilot's config and the cloud's key; return the environment to run it in."""
        cloud = self._fleet.cloud
        self.home.mkdir(mode=0o700, exist_ok=True)
        self._write(".sky/config.yaml", json.dumps(sky_config(self._fleet)))
        if not (port := self.home / "port").exists():
            with socket.create_server(("127.0.0.1", 0)) as free:
                port.write_text(str(free.getsockname()[1]))
        memory_gb = min(psutil.virtual_memory().total >> 30, 6 + self._fleet.lanes // 25)
        environment = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_PASSED_ON)}
        environment |= _QUIET | {
            "HOME": str(self.home),
            "PATH": os.pathsep.join([str(python.parent), os.environ.get("PATH", "")]),
            "SKYPILOT_API_SERVER_LOCAL_PORT": port.read_text(),
            "SKYPILOT_POD_MEMORY_GB_LIMIT": str(memory_gb),  # it sizes its pools by this
            _MARK: str(self.home),
        }
        if cloud in ("vast", "runpod"):
            path = self._write("patches/sitecustomize.py", Path(patches.__file__).read_text())
            places = (str(path.parent), environment.get("PYTHONPATH"))
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, places))
        for tool, only in _TOOLS.items():
            if only in ("", cloud) and not shutil.which(tool, path=environment["PATH"]):
                message = f"The managing machine lacks {tool}, which SkyPilot needs."
                raise LongbrushError("no_sky", message, "Install it there, or use another machine.")
        self._sign_in(key, environment)
        return environment

    def _sign_in(self, key: dict[str, str], environment: dict[str, str]) -> None:
        match self._fleet.cloud:
            case "vast":
                self._write(".config/vastai/vast_api_key", key["key"])
            case "runpod":
                line = f"api_key = {json.dumps(key['key'])}"
                self._write(".runpod/config.toml", f"[default]\n{line}\n")
            case "aws":
                lines = f"aws_access_key_id = {key['id']}\naws_secret_access_key = {key['secret']}"
                self._write(".aws/credentials", f"[default]\n{lines}\n")
            case "gcp":
                path = self._write(".config/gcloud/service-account.json", key["json"])
                environment["GOOGLE_APPLICATION_CREDENTIALS"] = str(path)
                account = ["--key-file", str(path)]
                _run(["gcloud", "auth", "activate-service-account", *account], environment)
                project = json.loads(key["json"])["project_id"]
                _run(["gcloud", "config", "set", "project", project], environment)
            case "azure":
                path = self._write("azure-secret", key["secret"])  # not on a command line
                account = ["--tenant", key["tenant"], "-u", key["client"], "-p", f"@{path}"]
                _run(["az", "login", "--service-principal", *account], environment)
                _run(["az", "account", "set", "-s", key["subscription"]], environment)
            case "slurm":
                try:
                    self._write(".slurm/config", (Path.home() / ".slurm" / "config").read_text())
                except OSError as error:
                    message = f"The managing machine cannot read ~/.slurm/config: {error.strerror}."
                    remedy = "Describe your cluster there, as SkyPilot's manual says."
                    raise LongbrushError("no_sky", message, remedy) from error

    def _write(self, name: str, text: str) -> Path:
        (path := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        path.write_text(text)
        return path

    def wipe(self) -> None:
        """Kill this run's SkyPilot and delete its home. `sky api stop` would kill others too."""
        for _ in range(3):  # its server may be starting workers meanwhile
            for process in psutil.process_iter():
                with contextlib.suppress(psutil.Error):
                    if process.environ().get(_MARK) == str(self.home):
                        process.kill()
        shutil.rmtree(self.home, ignore_errors=True)


def _run(command: list[str | Path], environment: dict[str, str] | None = None) -> None:
    try:
        done = subprocess.run(command, env=environment, capture_output=True, timeout=1800)
        said = done.stderr.decode(errors="replace").strip().splitlines()[-1:]
        fault = next(iter(said), f"exit status {done.returncode}") if done.returncode else ""
    except (OSError, subprocess.TimeoutExpired) as error:
        fault = str(error)
    if fault:
        message = f"SkyPilot cannot be set up on the managing machine: {fault.rstrip('.')}."
        raise LongbrushError("no_sky", message, "Put that right, and draw the rest.")
