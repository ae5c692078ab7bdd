"""Lists and kills a child's process tree. On Windows, a venv's Python starts the real one."""

import contextlib
import subprocess

import psutil


def process_tree(process: subprocess.Popen[bytes]) -> list[psutil.Process]:
    """List a running process's descendants, and then itself."""
    root = psutil.Process(process.pid)
    return [*root.children(recursive=True), root]


def kill_process_tree(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        with contextlib.suppress(psutil.Error):
            for child in process_tree(process)[:-1]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
        process.kill()
        process.wait()  # through `subprocess`, which reads the status as 0 if psutil waits first
