"""Fetches all that SkyPilot will want, before it is shut in. It is never started from here."""

import subprocess
import sys
from pathlib import Path

from longbrush_agent.fleet.backends.skypilot import skyhome
from tests.support.weed import TOOLS

FOLDER = Path(sys.prefix) / "slow"
WHEELS = FOLDER / "wheels"
SKY = FOLDER / f"skypilot-{skyhome.SKYPILOT}-slurm"
VAST_SKY = FOLDER / f"skypilot-{skyhome.SKYPILOT}-vast"
PROBE_PORT = 8899
PROBES = "_TEST_IP_LIST = ['https://8.8.8.8', 'https://1.1.1.1']"
STUB = f"_TEST_IP_LIST = ['http://127.0.0.1:{PROBE_PORT}']"


def install(cloud, environment):
    assert skyhome.install(FOLDER, cloud) == environment / "bin" / "python"
    # It probes two public addresses before each poll, and has no switch for that.
    (path,) = environment.glob("lib/*/site-packages/sky/backends/backend_utils.py")
    if STUB not in (text := path.read_text()):
        assert text.count(PROBES) == 1
        path.unlink()  # it may be a hard link into uv's cache
        path.write_text(text.replace(PROBES, STUB))


def main():
    install("slurm", SKY)
    install("vast", VAST_SKY)
    if not (done := WHEELS / ".complete").exists():
        wanted = [f"skypilot[slurm,remote]=={skyhome.SKYPILOT}", "pip", "setuptools", "wheel"]
        pip = [TOOLS / "bin" / "python", "-m", "pip", "wheel", "-q", "-w", WHEELS]
        subprocess.run([*pip, *wanted, "packaging"], check=True)
        for original in WHEELS.glob("skypilot-*"):  # workers get the server's own, with the stub
            original.unlink()
        done.touch()


if __name__ == "__main__":
    main()
