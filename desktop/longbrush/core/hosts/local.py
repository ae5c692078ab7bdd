"""The agent on this computer: the same byte stream as over SSH, from a subprocess."""

import contextlib
import os
import subprocess
from pathlib import Path

from longbrush_agent.contract.build import detached_options


class LocalStream:
    def __init__(self, folder: Path, command: list[str]) -> None:
        command = [*command, "--state", str(folder), "--work", str(folder)]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, **detached_options()
        )

    def read(self, size: int) -> bytes:
        assert self._process.stdout
        return os.read(self._process.stdout.fileno(), size)

    def write(self, data: bytes) -> None:
        assert self._process.stdin
        self._process.stdin.write(data)
        self._process.stdin.flush()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def exit_info(self) -> tuple[int | None, str]:
        assert self._process.stderr
        with contextlib.suppress(subprocess.TimeoutExpired):
            code = self._process.wait(2)
            return None if code < 0 else code, self._process.stderr.read().decode(errors="replace")
        return None, ""
