"""The retry policy: how long to wait after a failure, and when to give up."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from longbrush_agent.contract.errors import LongbrushError

T = TypeVar("T")
E = TypeVar("E", bound=Exception)
log = logging.getLogger(__name__)


class TryLaterError(LongbrushError):
    """A transient error. `wait_s` is the delay that the server asked for, or 0."""

    def __init__(self, code: str, message: str, remedy: str, wait_s: float = 0) -> None:
        super().__init__(code, message, remedy, transient=True)
        self.wait_s = wait_s


def asked_wait_s(error: BaseException) -> float:
    return error.wait_s if isinstance(error, TryLaterError) else 0


@dataclass
class Backoff:
    """Counts failures in a row, and picks each pause from `pauses_s`, repeating the last.

    It is spent after `retries` retries, or `patience_s` after the first failure."""

    pauses_s: Sequence[float]
    retries: float = math.inf
    patience_s: float = math.inf
    failures: int = 0
    _furthest: int = 0
    _first_failed_at: float = 0
    _next_at: float = 0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_at

    @property
    def is_spent(self) -> bool:
        waited_s = self._next_at - self._first_failed_at
        return self.failures > self.retries or waited_s > self.patience_s

    def advance(self, position: int) -> bool:
        """Forget the failures if a transfer has got further than ever. Return whether it has."""
        if is_further := position > self._furthest:
            self._furthest, self.failures = position, 0
        return is_further

    def postpone(self, asked_s: float = 0) -> float:
        """Start the next pause, or the server's if that is longer, and return its length."""
        pause_s = max(asked_s, self.pauses_s[min(self.failures, len(self.pauses_s) - 1)])
        self._next_at = time.monotonic() + pause_s
        return pause_s

    def failed(self, asked_s: float = 0) -> float:
        """Count a failure, and return the pause that follows it."""
        if not self.failures:
            self._first_failed_at = time.monotonic()
        pause_s = self.postpone(asked_s)
        self.failures += 1
        return pause_s

    def retry(
        self,
        attempt: Callable[[], T],
        kind: type[E],
        should_retry: Callable[[E], bool],
        wait: Callable[[float], object] = time.sleep,
    ) -> T:
        """Call `attempt` until it succeeds. To stop it early, pass an event's `wait`."""
        while True:
            try:
                return attempt()
            except kind as error:
                pause_s = self.failed(asked_wait_s(error))
                if not should_retry(error) or self.is_spent:
                    raise
                if self.failures <= len(self.pauses_s):
                    log.warning("trying again in %g s: %s", pause_s, error)
                if wait(pause_s):
                    raise
