"""The set-up behind `run`, `run.bat` and `check`: system packages, `.venv`, and the project.

It needs only the standard library, prints only to standard error, and is quick when all is there.
"""

import argparse
import ctypes
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
CONSTRAINTS = ROOT / "packaging" / "constraints.txt"

MANAGERS = {
    "apt-get": "apt-get update && {sudo}apt-get install -y --no-install-recommends {packages}",
    "dnf": "dnf install -y {packages}",
    "pacman": "pacman -S --needed --noconfirm {packages}",
}
# What is needed, and its package under each of the managers above.
LIBRARIES = {
    "libEGL.so.1": ("libegl1", "libglvnd-egl", "libglvnd"),
    "libGL.so.1": ("libgl1", "libglvnd-glx", "libglvnd"),
    "libX11-xcb.so.1": ("libx11-xcb1", "libX11-xcb", "libx11"),
    "libdbus-1.so.3": ("libdbus-1-3", "dbus-libs", "dbus"),
    "libfontconfig.so.1": ("libfontconfig1 fonts-dejavu-core", "fontconfig", "fontconfig"),
    "libglib-2.0.so.0": ("libglib2.0-0", "glib2", "glib2"),
    "libxcb-cursor.so.0": ("libxcb-cursor0", "xcb-util-cursor", "xcb-util-cursor"),
    "libxcb-icccm.so.4": ("libxcb-icccm4", "xcb-util-wm", "xcb-util-wm"),
    "libxcb-keysyms.so.1": ("libxcb-keysyms1", "xcb-util-keysyms", "xcb-util-keysyms"),
    "libxcb-randr.so.0": ("libxcb-randr0", "libxcb", "libxcb"),
    "libxcb-shape.so.0": ("libxcb-shape0", "libxcb", "libxcb"),
    "libxcb-sync.so.1": ("libxcb-sync1", "libxcb", "libxcb"),
    "libxcb-xfixes.so.0": ("libxcb-xfixes0", "libxcb", "libxcb"),
    "libxkbcommon-x11.so.0": ("libxkbcommon-x11-0", "libxkbcommon-x11", "libxkbcommon-x11"),
}
TEST_PROGRAMS = {
    "sshd": ("openssh-server", "openssh-server", "openssh"),
    "ssh-agent": ("openssh-client", "openssh-clients", "openssh"),
    "rsync": ("rsync", "rsync", "rsync"),
}
SLOW_PROGRAMS = {
    "slurmctld": ("slurm-wlm", "slurm-slurmctld slurm-slurmd", "slurm-llnl"),
    "ip": ("iproute2", "iproute", "iproute2"),
    "nc": ("netcat-openbsd", "netcat", "openbsd-netcat"),
    "munged": ("munge",) * 3,
    "lsof": ("lsof",) * 3,
    "socat": ("socat",) * 3,
    "tini": ("tini",) * 3,
}
TOOLS = VENV / "tools"  # an S3 server, and the Python that SkyPilot wants on its workers
VENV_MODULE = ("python{}.{}-venv".format(*sys.version_info), "python3-pip", "python")


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def can_make_venv() -> bool:
    check = [sys.executable, "-c", "import ensurepip"]
    return PYTHON.exists() or subprocess.run(check, capture_output=True).returncode == 0


def missing_packages(purpose: str) -> dict[str, tuple[str, str, str]]:
    missing = {} if can_make_venv() else {"Python's venv module": VENV_MODULE}
    if purpose != "command":
        missing |= {name: packages for name, packages in LIBRARIES.items() if not loads(name)}
    programs = {"check": TEST_PROGRAMS, "slow": TEST_PROGRAMS | SLOW_PROGRAMS}.get(purpose, {})
    path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])
    missing |= {name: it for name, it in programs.items() if not shutil.which(name, path=path)}
    return missing


def install_system_packages(missing: dict[str, tuple[str, str, str]]) -> None:
    manager = next((name for name in MANAGERS if shutil.which(name)), None)
    if manager is None:
        sys.exit(f"Install these with your package manager, then try again: {', '.join(missing)}")
    names = dict.fromkeys(each[list(MANAGERS).index(manager)] for each in missing.values())
    sudo = "sudo " if os.geteuid() else ""
    command = sudo + MANAGERS[manager].format(sudo=sudo, packages=" ".join(names))
    if sudo:
        sys.exit(
            f"Some system packages are missing. Install them, then try again:\n\n  {command}\n"
        )
    say(f"Installing system packages: {' '.join(names)}")
    # RUNLEVEL=1 asks Debian's scripts not to start what they install: the tests run their own sshd.
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive", "RUNLEVEL": "1"}
    if subprocess.run(command, shell=True, env=environment, stdout=sys.stderr).returncode:
        sys.exit(f"This failed, so put it right and try again: {command}")


def install_torch_for_the_card(pip: list[str]) -> None:
    """The default PyTorch has no CUDA on Windows, and needs a recent driver on Linux. uv can tell
    which build suits the driver. If this fails, the default is installed and the app says so."""
    torch = next(pin for pin in CONSTRAINTS.read_text().split() if pin.startswith("torch=="))
    uv = [str(PYTHON), "-m", "uv", "pip", "install", "--python", str(PYTHON)]
    for step in ([*pip, "install", "uv"], [*uv, "--torch-backend", "auto", torch]):
        if subprocess.run(step, cwd=ROOT, stdout=sys.stderr).returncode:
            return


def install_project(extra: str) -> None:
    """Install again only when the dependencies, or the checkout's place, have changed."""
    inputs = (ROOT / "pyproject.toml").read_bytes() + CONSTRAINTS.read_bytes() + bytes(ROOT)
    wanted, stamp = hashlib.sha256(inputs).hexdigest(), VENV / "longbrush-installed"
    installed = stamp.read_text().split() if stamp.exists() and PYTHON.exists() else []
    if installed[:1] == [wanted] and extra in installed:
        return
    say("Setting Longbrush up. The first time, this downloads PyTorch and takes some minutes.")
    extras = ["local"] if extra == "local" else ["local", extra]
    pip = [str(PYTHON), "-m", "pip"]
    steps = [
        [
            *pip,
            "install",
            "--disable-pip-version-check",
            "-c",
            str(CONSTRAINTS),
            "-e",
            f".[{','.join(extras)}]",
        ]
    ]
    if not PYTHON.exists() or subprocess.run([*pip, "--version"], capture_output=True).returncode:
        steps.insert(0, [sys.executable, "-m", "venv", "--clear", str(VENV)])
    for step in steps:
        if step is steps[-1] and shutil.which("nvidia-smi"):
            install_torch_for_the_card(pip)
        if subprocess.run(step, cwd=ROOT, stdout=sys.stderr).returncode:
            sys.exit(
                "The set-up failed, for the reason above. Running it again goes on from there."
            )
    # pip compiles what it copies, and this source stays in place. Where Python is told to write no
    # bytecode, every start would compile it again.
    subprocess.run([PYTHON, "-m", "compileall", "-q", "desktop", "remote_agent"], cwd=ROOT)
    stamp.write_text(" ".join([wanted, *extras]))


def install_tools() -> None:
    """Debian has no SeaweedFS. Without it, the tests that need a bucket are skipped."""
    maker = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    if (TOOLS / "bin" / "weed").exists():
        return
    if maker is None:
        say("Install micromamba, or the tests that need an S3 server will be skipped.")
        return
    source = ["--override-channels", "-c", "conda-forge"]
    command = [maker, "create", "-qy", "-p", str(TOOLS), *source, "seaweedfs", "python=3.10", "pip"]
    if subprocess.run(command, stdout=sys.stderr).returncode:
        sys.exit("SeaweedFS could not be installed, for the reason above.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("purpose", choices=["window", "command", "check", "slow"])
    purpose = parser.parse_args().purpose
    if sys.platform == "linux" and (missing := missing_packages(purpose)):
        install_system_packages(missing)
    is_for_tests = purpose in ("check", "slow")
    install_project("dev" if is_for_tests else "local")
    if is_for_tests and os.name != "nt":
        install_tools()


if __name__ == "__main__":
    main()
