"""This computer's NVIDIA card, and the build of PyTorch that can use it.

PyPI's build has no CUDA on Windows, and on Linux it leaves out older cards and drivers. The others
come from PyTorch's own index. `packaging/prepare.py` uses this before anything is installed, so it
imports only the standard library.
"""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from longbrush_agent.contract.build import detached_options

INDEX = "https://download.pytorch.org/whl"
OLDEST_DRIVERS = {12: 525, 13: 580}  # for each major version of CUDA
# The builds of the pinned PyTorch, best first, with the compute capabilities that they serve.
BUILDS = {"cu130": (7.5, float("inf")), "cu126": (5.0, 9.0)}
LINUX_DEFAULT = "cu130"


@dataclass(frozen=True)
class NvidiaGpu:
    name: str
    driver: int
    capability: float | None  # drivers before 510 do not report it

    @property
    def cuda_major(self) -> int:
        """The newest major version of CUDA that the driver supports."""
        runs = (major for major, oldest in OLDEST_DRIVERS.items() if self.driver >= oldest)
        return max(runs, default=11)

    def can_use(self, build: str) -> bool:
        return self._has_code_in(build) and self.driver >= _oldest_driver(build)

    def best_build(self) -> str | None:
        return next(filter(self.can_use, BUILDS), None)

    def explain_no_build(self) -> str:
        """Explain why no build of PyTorch can use this GPU, and what to do."""
        drivers = [_oldest_driver(build) for build in BUILDS if self._has_code_in(build)]
        if not drivers:
            return f"The {self.name} is too old for PyTorch. Use another GPU for real models."
        return (
            f"NVIDIA's driver, version {self.driver}, is too old for PyTorch on the {self.name}. "
            f"Install version {min(drivers)} or later from nvidia.com/drivers."
        )

    def _has_code_in(self, build: str) -> bool:
        lowest, highest = BUILDS.get(build) or _guess_capabilities(build)
        return self.capability is None or lowest <= self.capability <= highest


@dataclass(frozen=True)
class TorchInstall:
    version: str
    build: str  # cpu, cu130, rocm and so on

    def uses(self, card: NvidiaGpu) -> bool:
        return self.build.startswith("cu") and card.can_use(self.build)

    def better_build(self, card: NvidiaGpu) -> str | None:
        """Return the build to switch to, if any. One for another maker's GPU is left alone."""
        is_ours = self.build.startswith(("cpu", "cu"))
        return card.best_build() if is_ours and not self.uses(card) else None


def find_card() -> NvidiaGpu | None:
    """Return the newest NVIDIA GPU; None if there is none, or the user has chosen the CPU."""
    if os.environ.get("LONGBRUSH_DEVICES", "").startswith("cpu"):
        return None
    fields = "name,driver_version"
    output = _query_nvidia_smi(f"{fields},compute_cap") or _query_nvidia_smi(fields)
    rows = re.findall(r"^(.+?), *(\d+)\.[\d.]+(?:, *(\d+\.\d+)?.*)?$", output, re.M)
    cards = [NvidiaGpu(name, int(driver), float(it) if it else None) for name, driver, it in rows]
    return max(cards, key=lambda card: card.capability or 0, default=None)


def find_torch(environment: Path) -> TorchInstall | None:
    """Return the PyTorch that a virtual environment has installed."""
    places = ("Lib/site-packages/torch", "lib/python*/site-packages/torch")
    return next((read_torch(it) for place in places for it in environment.glob(place)), None)


def read_torch(package: Path) -> TorchInstall | None:
    """Parse PyTorch's version.py. An import would take seconds, and lock its files on Windows."""
    try:
        text = (package / "version.py").read_text("utf-8")
    except OSError:
        return None
    found = re.search(r"""^__version__ = ['"]([^+'"]+)\+?(\w*)""", text, re.M)
    return TorchInstall(found[1], found[2] or "cpu") if found else None


def build_to_fetch(card: NvidiaGpu, environment: Path, version: str) -> str | None:
    """Return the build to install before an environment's other packages, if it needs one."""
    if (torch := find_torch(environment)) and torch.version == version:
        return torch.better_build(card)
    build = card.best_build()
    return None if sys.platform == "linux" and build == LINUX_DEFAULT else build


def install_arguments(version: str, build: str, option: str = "--index") -> list[str]:
    """Return uv's arguments (pip's, given its `option`) to take only PyTorch from its index."""
    index = os.environ.get("LONGBRUSH_TORCH_INDEX", INDEX).rstrip("/")
    return ["--no-deps", option, f"{index}/{build}", f"torch=={version}+{build}"]


def _oldest_driver(build: str) -> int:
    return OLDEST_DRIVERS.get(int(build[2:4]), 0)


def _guess_capabilities(build: str) -> tuple[float, float]:
    """Guess for a build not in BUILDS. Those for CUDA 12.8 gained Blackwell and lost Pascal."""
    return BUILDS["cu126" if build < "cu128" else "cu130"]


def _query_nvidia_smi(fields: str) -> str:
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, **detached_options()
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return "" if done.returncode else done.stdout.decode(errors="replace").replace("\r", "")
