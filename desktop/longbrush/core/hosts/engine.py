"""Installs the engine on this computer, if Longbrush came without it.

The stages and packages are those of a remote host's set-up, but uv replaces the shell: Windows has
none, and uv can also fetch a Python. A built-in engine is only given the build of PyTorch that
suits the GPU.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import filelock

from longbrush.core.disk import check_free_space
from longbrush.core.home import IS_APP
from longbrush.core.hosts import nvidia
from longbrush.core.hosts.requirements import TORCH, digest, requirements, torch_for
from longbrush.core.hosts.stages import SetupReporter, SetupStage
from longbrush_agent.contract.build import build_hash, detached_options, source_files
from longbrush_agent.contract.errors import LongbrushError, printable

PYTHONS = ">=3.11,<3.14"
ROOM_BYTES, ROOM_WITH_CUDA_BYTES = 3e9, 10e9
_VERSION = TORCH.partition("==")[2]


class NoEngineError(LongbrushError):
    def __init__(self) -> None:
        message = "This computer has no engine yet, which is a download of up to 4 GB."
        remedy = "Add a GPU, or install the engine here (`longbrush hosts setup local`)."
        super().__init__("engine_missing", message, remedy)


def is_built_in() -> bool:
    """Whether the `local` extra is installed beside Longbrush."""
    return not IS_APP and all(map(importlib.util.find_spec, ("torch", "diffusers", "peft")))


def torch_arguments(system: str, cuda_major: int | None) -> list[str]:
    """Return uv's arguments for PyTorch. A driver too old for the pinned one gets an older one."""
    if system == "win32" and cuda_major:
        return ["--torch-backend", "auto", TORCH if cuda_major >= 13 else "torch>=2.6"]
    return [torch_for(cuda_major)]


class LocalEngine:
    def __init__(self, state: Path) -> None:
        self._state, self._environment = state, state / "env"
        python = "Scripts/python.exe" if os.name == "nt" else "bin/python"
        self._python = self._environment / python
        self._marker = self._environment / f".installed-{digest([TORCH, *requirements()])}"

    @property
    def was_installed(self) -> bool:
        return any(self._environment.glob(".installed-*"))

    @property
    def can_run(self) -> bool:
        """Whether the engine can start. Even an outdated one can reach its daemon."""
        return self.was_installed and self._python.exists()

    @property
    def is_current(self) -> bool:
        return self._marker.exists() and self._python.exists()

    def command(self) -> list[str]:
        """Return the agent's command line. It runs a copy, as it outlives this app's updates."""
        source = self._state / "source" / build_hash()
        with filelock.FileLock(self._state / "source.lock"):
            if not source.is_dir():
                for name, content in source_files().items():
                    path = source.with_suffix(".new") / name
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
                source.with_suffix(".new").rename(source)
        return [str(self._python), "-P", str(source / "longbrush_agent" / "__main__.py")]

    def torch(self) -> nvidia.TorchInstall | None:
        """Return the PyTorch installation that the engine uses."""
        if is_built_in() and (spec := importlib.util.find_spec("torch")) and spec.origin:
            return nvidia.read_torch(Path(spec.origin).parent)
        return nvidia.find_torch(self._environment) if self.can_run else None

    def check_card(self) -> tuple[bool, str] | None:
        """Return whether the engine can use the NVIDIA GPU, and a sentence; None with no GPU."""
        if (card := nvidia.find_card()) is None:
            return None
        torch = self.torch()
        if torch and torch.uses(card):
            return True, f"{card.name}, driver {card.driver}, PyTorch build {torch.build}"
        set_up = "Choose Set up and test for this computer, or run `longbrush hosts setup local`."
        if card.best_build() is None:
            return False, card.explain_no_build()
        if torch is None:
            return False, f"The {card.name} is not used, since there is no engine. {set_up}"
        unused = f"The {card.name} is not used by this build of PyTorch ({torch.build})."
        return False, f"{unused} {set_up}" if torch.better_build(card) else unused

    def better_build(self) -> str | None:
        """Return the PyTorch build to switch to, if the installed one leaves a usable GPU idle."""
        card, torch = nvidia.find_card(), self.torch()
        return torch.better_build(card) if card and torch else None

    def install(self, report: SetupReporter) -> None:
        """Install the engine. Each stage skips what is already done, so a second run resumes."""
        self._state.mkdir(mode=0o700, parents=True, exist_ok=True)
        with filelock.FileLock(self._state / "setup.lock"):
            card = nvidia.find_card()
            found = f"{card.name}, driver {card.driver}" if card else "No NVIDIA GPU"
            report(SetupStage.PROBE, found)
            if not self.is_current:
                if not ((self._state / "downloads").exists() or self.was_installed):
                    needed = ROOM_WITH_CUDA_BYTES if card else ROOM_BYTES
                    fix = "Free some space, or use another machine."
                    check_free_space(self._state, needed, "The engine", fix, False, "setup_failed")
                base = PYTHONS if IS_APP else sys.executable
                options = ["--no-project", "--allow-existing", "--python", base]
                self._uv(SetupStage.PYTHON, report, "venv", *options, self._environment)
                if card and (build := nvidia.build_to_fetch(card, self._environment, _VERSION)):
                    torch = nvidia.install_arguments(_VERSION, build)
                    self._pip_install(self._python, report, torch)
                cuda_major = card.cuda_major if card and not card.best_build() else None
                wanted = [*torch_arguments(sys.platform, cuda_major), *requirements()]
                self._pip_install(self._python, report, wanted)
                self._marker.touch()
                shutil.rmtree(self._state / "downloads", ignore_errors=True)
            report(SetupStage.PACKAGES, f"In {self._environment}")
            report(SetupStage.AGENT, f"Build {build_hash()}")

    def change_build(self, build: str, report: SetupReporter) -> None:
        """Replace PyTorch with that build of the same version. The agent must not be running."""
        self._state.mkdir(mode=0o700, parents=True, exist_ok=True)
        with filelock.FileLock(self._state / "setup.lock"):
            python = Path(sys.executable) if is_built_in() else self._python
            version = torch.version if (torch := self.torch()) else _VERSION
            self._pip_install(python, report, nvidia.install_arguments(version, build))
            self._pip_install(python, report, [f"torch=={version}"])  # on Linux, its CUDA libraries
            shutil.rmtree(self._state / "downloads", ignore_errors=True)

    def _pip_install(self, python: Path, report: SetupReporter, wanted: list[str]) -> None:
        options = ["--compile-bytecode", "--python", str(python)]
        self._uv(SetupStage.PACKAGES, report, "pip", "install", *options, *wanted)

    def _uv(self, stage: SetupStage, report: SetupReporter, *arguments: str | Path) -> None:
        report(stage, "")
        own = {"UV_CACHE_DIR": "downloads", "UV_PYTHON_INSTALL_DIR": "python"}
        environment = {name: str(self._state / folder) for name, folder in own.items()}
        environment |= {"UV_SYSTEM_CERTS": "1", "NO_COLOR": "1"} | uv_index_variables() | os.environ
        lines = [""]
        with subprocess.Popen(
            [_find_uv(), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=self._state,
            env=environment,
            **detached_options(),
        ) as process:
            assert process.stdout
            try:
                for line in process.stdout:
                    if text := printable(line.decode(errors="replace")).strip():
                        lines.append(text)
                        report(stage, text)
            except BaseException:
                process.kill()
                raise
        if process.returncode:
            cause = " ".join(lines[-3:]).strip(" .")
            message = f'Setting this computer up failed at "{stage}": {cause}.'
            remedy = "Check the connection, and set it up again; it goes on from where it stopped."
            raise LongbrushError("setup_failed", message, remedy)


def _find_uv() -> str:
    if IS_APP:  # beside the app's packages
        return str(Path(__file__).parents[3] / ("uv.exe" if os.name == "nt" else "uv"))
    from uv import find_uv_bin

    return find_uv_bin()


def uv_index_variables() -> dict[str, str]:
    """Translate pip's index variables, which a remote set-up obeys, into uv's."""
    names = {"PIP_INDEX_URL": "UV_DEFAULT_INDEX", "PIP_FIND_LINKS": "UV_FIND_LINKS"}
    return {
        ours: ",".join(os.environ[it].split()) for it, ours in names.items() if os.environ.get(it)
    }
