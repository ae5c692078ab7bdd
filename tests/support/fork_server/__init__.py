"""Starts commands and workers by forking a process that has already done their imports.

Importing PyTorch and diffusers costs a worker seconds, and the tests start hundreds. `client.py` is
the `sitecustomize` of every Python that a test starts. In a command or a worker, it hands its
arguments, environment and standard streams to `server.py`, whose child runs the real program. The
client stays as a proxy: it passes signals on and ends as the child does, and killing it kills the
child. Daemons are never forked.

A program starts in the ordinary way outside Linux, with `--no-fork-server`, when a test replaces
PYTHONPATH, and when it would import other files than the server did.
"""

import compileall
import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from longbrush_agent.contract.build import worker_environment

HERE = Path(__file__).parent
VARIABLE = "TEST_FORK_SERVER"  # the folder of the client and the sockets


@contextlib.contextmanager
def serving(python=sys.executable, **variables):
    """Yield the folder for clients' PYTHONPATH. A server imports only at its first request."""
    with tempfile.TemporaryDirectory(prefix="fork-") as name, contextlib.ExitStack() as servers:
        folder = Path(name)
        shutil.copy(HERE / "client.py", folder / "sitecustomize.py")
        # Python may have been told to write no bytecode, and would then compile at every start.
        for source in (folder, HERE.parents[2] / "desktop", HERE.parents[2] / "remote_agent"):
            compileall.compile_dir(source, quiet=2)
        for kind in ("command", "engine"):
            server = servers.enter_context(_start_server(python, folder, kind, variables))
            servers.callback(server.kill)
        yield name


def serve_descendants(cleanup, import_now):
    """Serve every process that inherits our environment, until the `ExitStack` closes."""
    os.environ[VARIABLE] = folder = cleanup.enter_context(serving())
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.getenv("PYTHONPATH")]))
    if import_now:
        with socket.socket(socket.AF_UNIX) as request:
            request.connect(f"{folder}/engine")


def _start_server(python, folder, kind, variables):
    """It ends when its standard input closes, so it does not outlive a pytest that is killed."""
    # Libraries read these as they are imported. A fork can inherit neither threads nor a GPU.
    fixed = {"HOME": str(folder), "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    environment = worker_environment(folder / "compiled") | fixed | variables
    with socket.create_server(str(folder / kind), family=socket.AF_UNIX) as listener:
        return subprocess.Popen(
            [python, "-P", "-u", HERE / "server.py", kind, str(listener.fileno())],
            env={k: v for k, v in environment.items() if not k.startswith(("XDG_", "LONGBRUSH_"))},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )


def variables():
    """What an SSH session, which inherits nothing, needs in order to be served."""
    return {"PYTHONPATH": os.environ[VARIABLE]} if VARIABLE in os.environ else {}


def real_process(process):
    """The process that does this one's work: its forked child if it is a proxy, or else itself."""
    with contextlib.suppress(KeyError, OSError, ValueError, psutil.NoSuchProcess):
        return psutil.Process(int(Path(os.environ[VARIABLE], f"{process.pid}.pid").read_text()))
    return process


def descendants(process):
    """Like `children(recursive=True)`, but it looks through proxies."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for child in real_process(process).children():
            yield child
            yield from descendants(child)
