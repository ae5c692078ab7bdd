"""The user's ssh-agent or Pageant, with timeouts, and every failure raised as `AgentError`.

paramiko waits for an agent without limit, and lets any exception out: Windows' pipe may be denied,
an agent may hold a key that cannot be parsed, and a locked password manager may never answer.
"""

import contextlib
import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

import paramiko

LIST_S = 10
SIGN_S = 25  # the user may be asked to approve; paramiko gives a login up after 30

T = TypeVar("T")


class AgentError(Exception):
    pass


class SshAgent:
    def __init__(self) -> None:
        self._agent: paramiko.Agent | None = None
        self._is_stuck = False

    def keys(self) -> tuple[paramiko.AgentKey, ...]:
        """Return the agent's keys, if there is an agent. Signing may also raise `AgentError`."""
        self._agent = self._call_with_timeout(paramiko.Agent, LIST_S)
        for key in (keys := self._agent.get_keys()):
            key.sign_ssh_data = functools.partial(self._sign, key.sign_ssh_data)  # type: ignore[method-assign]
        return keys

    def close(self) -> None:
        if self._agent:
            with contextlib.suppress(AgentError):
                self._call_with_timeout(self._agent.close, LIST_S)

    def _sign(self, sign: Callable[..., T], data: bytes, algorithm: str | None = None) -> T:
        return self._call_with_timeout(lambda: sign(data, algorithm), SIGN_S)

    def _call_with_timeout(self, call: Callable[[], T], timeout_s: float) -> T:
        answer: Future[T] = Future()

        def run() -> None:
            try:
                answer.set_result(call())
            except Exception as error:  # noqa: BLE001
                answer.set_exception(AgentError(str(error) or type(error).__name__))

        if not self._is_stuck:
            threading.Thread(target=run, name="ssh-agent", daemon=True).start()
            with contextlib.suppress(TimeoutError):
                return answer.result(timeout_s)
        self._is_stuck = True  # a late reply would be mistaken for the reply to the next request
        raise AgentError("it does not answer")
