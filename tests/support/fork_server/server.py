"""The fork server. For each client it forks a monitor, which forks the program and waits for it."""

import atexit
import contextlib
import ctypes
import fcntl
import gc
import importlib
import marshal
import os
import pkgutil
import runpy
import select
import signal
import socket
import struct
import sys
import tempfile
import threading
import time
from importlib.machinery import PathFinder
from pathlib import Path

# A worker's own modules are left out: on a host, they must come from the copy that was uploaded.
ENGINE_IMPORTS = """
    torch._dynamo diffusers:UNet2DConditionModel diffusers:AutoencoderKL diffusers:DiffusionPipeline
    diffusers:EulerDiscreteScheduler transformers:CLIPTextModel transformers:CLIPTokenizer
    transformers:AutoTokenizer transformers:T5EncoderModel accelerate peft psutil
"""
COMMAND_IMPORTS = "httpx keyring paramiko PIL.PngImagePlugin longbrush_agent.daemon.attach"


def preload(kind):
    """Import, and return the inode and device of each package outside the standard library."""
    gc.disable()
    importlib.invalidate_caches()  # a folder on the path may have been made since we started
    for name in (ENGINE_IMPORTS if kind == "engine" else COMMAND_IMPORTS).split():
        pkgutil.resolve_name(name)
    if kind == "command":
        for module in pkgutil.iter_modules(importlib.import_module("longbrush.cli").__path__):
            importlib.import_module(f"longbrush.cli.{module.name}")
    gc.freeze()  # or each child's collector would copy every page
    gc.enable()
    return locate({name.partition(".")[0] for name in sys.modules} - sys.stdlib_module_names)


def locate(packages, path=None):
    specs = {name: PathFinder.find_spec(name, path) for name in packages if name[0] != "_"}
    files = {name: spec.origin for name, spec in specs.items() if spec and spec.origin}
    return {name: os.stat(file)[1:3] for name, file in files.items()}  # noqa: PTH116


def accept_clients(kind, listener):
    """Return only in a monitor, with its client and what `preload` returned."""
    packages = None
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        try:
            packages = packages or preload(kind)
        except ImportError:
            break  # without a server, its clients start in the ordinary way
        link, _ = listener.accept()
        if not os.fork():
            listener.close()
            return link, packages
        link.close()
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:  # monitors that have ended
                pass
    os._exit(0)


def enter_container(pid):
    """Share a client's root, mounts and process ids, if it is on a stand-in's machine."""
    if Path(f"/proc/{pid}/ns/mnt").readlink() == Path("/proc/self/ns/mnt").readlink():
        return
    names = ("root", "ns/pid", "ns/mnt")
    root, *namespaces = (os.open(f"/proc/{pid}/{name}", os.O_RDONLY) for name in names)
    for namespace in namespaces:
        if ctypes.CDLL(None).setns(namespace, 0):
            raise OSError("cannot enter the client's namespaces")
        os.close(namespace)
    os.fchdir(root)
    os.chroot(".")
    os.close(root)


def can_serve(request, packages):
    """Whether the client would import the very files that were preloaded."""
    option, program, *_ = request["arguments"]
    if option == "-P" and not Path(program).is_file():
        return False  # Python has its own status for that, by which a desktop knows to upload again
    first = str(Path(program).parents[1]) if option == "-P" else request["folder"]
    is_alike = locate(packages, [first, *request["sys"]["path"]]) == packages
    return is_alike and request["encoding"] == sys.getfilesystemencoding()


def monitor(link, packages):
    """Return only in the program's process, with the request. Hanging up declines a client."""
    credentials = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
    client = struct.unpack("3i", credentials)[0]
    record = Path(link.getsockname()).with_name(f"{client}.pid")
    with contextlib.suppress(OSError, EOFError, ValueError):  # the client may be killed at any time
        link.sendall(bytes(4))
        *streams, lifeline = socket.recv_fds(link, 1, 4, socket.MSG_CMSG_CLOEXEC)[1]
        request = marshal.loads(b"".join(iter(lambda: link.recv(1 << 16), b"")))
        enter_container(client)
        if can_serve(request, packages):
            from_child, to_monitor = socket.socketpair()
            if not (child := os.fork()):
                die_with(lifeline)
                for number, stream in enumerate(streams):
                    os.dup2(stream, number)
                    os.close(stream)
                to_monitor.sendall(struct.pack("i", os.getpid()))  # as the client sees it
                for each in (link, from_child, to_monitor):
                    each.close()
                return request
            for descriptor in (*streams, lifeline, to_monitor.detach()):
                os.close(descriptor)
            if not (inner_pid := from_child.recv(4)):
                raise EOFError
            record.write_text(str(child))
            link.sendall(inner_pid)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            link.sendall(struct.pack("i", status))
    with contextlib.suppress(OSError):
        record.unlink()  # or it would be taken for a later process with the client's id
    os._exit(0)


def die_with(lifeline):
    """Have the kernel kill this process as the pipe's writer ends, even if this one is stopped."""
    os.set_inheritable(lifeline, False)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([lifeline], [], [], 0)[0]:
        os._exit(1)


def become_client(request):
    os.setsid()
    os.chdir(request["folder"])
    os.umask(request["umask"])
    os.environ.clear()
    os.environ.update(request["environment"])
    time.tzset()
    tempfile.tempdir = None
    vars(sys).update(request["sys"])
    ignores = request["ignores_interrupts"]
    signal.signal(signal.SIGINT, signal.SIG_IGN if ignores else signal.default_int_handler)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        by_line = name == "stderr" or (number and os.environ.get("PYTHONUNBUFFERED"))
        options = ("w" if number else "r", 1 if by_line else -1, *request["streams"][number])
        stream = open(number, *options, closefd=False)  # noqa: SIM115
        vars(sys).update({name: stream, f"__{name}__": stream})
    if "torch" in sys.modules:  # a new process has seeds of its own
        sys.modules["torch"].default_generator.seed()
        sys.modules["numpy"].random.seed()


def run(request):
    """Return the program's exit status."""
    option, *sys.argv = request["arguments"]
    try:
        if option == "-m":
            sys.path.insert(0, request["folder"])
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        elif option == "-c":
            program, sys.argv[0] = sys.argv[0], option
            exec(program, {"__name__": "__main__"})
        else:
            runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as ending:
        if isinstance(ending.code, int):
            return ending.code
        raise
    return 0


def main():
    kind, descriptor = sys.argv[1:]
    request = monitor(*accept_clients(kind, socket.socket(fileno=int(descriptor))))
    become_client(request)
    status = run(request)
    # End as Python does, but leave the modules: freeing them would copy every shared page.
    threading._shutdown()
    atexit._run_exitfuncs()
    gc.collect()
    sys.stdout.flush()
    os._exit(status)


if __name__ == "__main__":
    main()
