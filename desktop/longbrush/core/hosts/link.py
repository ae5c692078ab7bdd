"""The message protocol over a byte stream, with pings to detect a silent link."""

import contextlib
import itertools
import queue
import threading
import time
from collections.abc import Callable
from typing import Protocol, Self, TypeVar

import msgspec

from longbrush.core.hosts.store import LOCAL, host_in_sentence
from longbrush_agent.contract import framing
from longbrush_agent.contract import protocol as p
from longbrush_agent.contract.bench import FromBench
from longbrush_agent.contract.errors import LongbrushError, printable

PING_INTERVAL_S = 2.0
SILENCE_LIMIT_S = 12.0
START_LIMIT_S = 45.0  # the daemon may have to start first
MAX_UNREAD_BYTES = 2 * framing.MAX_FRAME_BYTES
MESSAGE_BYTES = 256  # the memory overhead counted for each message
_decoder: msgspec.msgpack.Decoder[p.Message] = msgspec.msgpack.Decoder(p.ToDesktop | FromBench)
M = TypeVar("M", bound=p.Message)


class ByteStream(Protocol):
    @property
    def close(self) -> Callable[[], None]:
        """A function that closes the stream, and releases threads blocked in `read` or `write`."""

    def read(self, size: int) -> bytes: ...

    def write(self, data: bytes) -> None: ...

    def exit_info(self) -> tuple[int | None, str]:
        """Return the ended command's exit status, if it gave one, and its standard error."""


class AttachError(LongbrushError):
    def __init__(self, host: str, status: int, said: str) -> None:
        self.status = status
        cause = printable([f"exit status {status}", *said.strip().splitlines()][-1]).rstrip(".")
        message = f"The agent does not start on {host_in_sentence(host)}: {cause}."
        super().__init__("no_agent", message, "Put that right, or set the machine up again.")


class Link:
    """A connection to a host's daemon. Any thread may send; one thread receives."""

    def __init__(self, host: str, stream: ByteStream, hello: p.Hello) -> None:
        self._host = host
        self._stream = stream
        self._limit_s = START_LIMIT_S
        self._heard_at = time.monotonic()
        self._inbox: queue.SimpleQueue[tuple[p.Message | None, int]] = queue.SimpleQueue()
        self._taken_bytes = 0
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._failure: LongbrushError | None = None
        self._ping_numbers = itertools.count(1)
        self.send(hello)
        for work in (self._read, self._write, self._keep_alive):
            threading.Thread(target=work, name=f"link {host}", daemon=True).start()
        try:
            self.welcome = self.expect(p.Welcome)
        except BaseException:
            self.close()
            raise
        self._limit_s = SILENCE_LIMIT_S

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def send(self, message: p.Message) -> None:
        self._outbox.put(framing.pack(message))

    def receive(self, timeout_s: float) -> p.Message | None:
        """Return the next message, or None on timeout or `wake`. Raise once the link is lost."""
        with contextlib.suppress(queue.Empty):
            message, size = self._inbox.get(timeout=0 if self._failure else timeout_s)
            self._taken_bytes += size
            if message:
                return message
        if self._failure and self._inbox.empty():
            raise self._failure
        return None

    def expect(self, kind: type[M]) -> M:
        """Return the next message of this kind, skipping others. Raise on a refusal."""
        while not isinstance(message := self.receive(1), kind):
            if isinstance(message, p.Refusal):
                raise LongbrushError.of(message.problem)
        return message

    def wake(self) -> None:
        self._inbox.put((None, 0))

    def flush(self, timeout_s: float = 2) -> None:
        """Wait until the daemon has handled all that was sent, discarding its messages."""
        number, deadline = next(self._ping_numbers), time.monotonic() + timeout_s
        self.send(p.Ping(number))
        with contextlib.suppress(LongbrushError):
            while time.monotonic() < deadline and self.receive(0.1) != p.Pong(number):
                pass

    def close(self) -> None:
        self._fail(self._lost("was closed"))

    def _lost(self, how: str) -> LongbrushError:
        place = "this computer's engine" if self._host == LOCAL else self._host
        return LongbrushError("link_lost", f"The link to {place} {how}.", transient=True)

    def _fail(self, failure: LongbrushError) -> None:
        self._failure = self._failure or failure
        self._closed.set()
        self._outbox.put(b"")
        self.wake()
        self._stream.close()

    def _read(self) -> None:
        def read(size: int) -> bytes:
            data = self._stream.read(size)
            self._heard_at = time.monotonic()  # part of a large picture is a sign of life too
            return data

        frames, attached, read_bytes = framing.FrameReader(read), False, 0
        try:
            frames.skip_banner()
            attached = True
            while True:
                size = len(frame := frames.next_frame()) + MESSAGE_BYTES
                if (read_bytes := read_bytes + size) - self._taken_bytes > MAX_UNREAD_BYTES:
                    raise framing.protocol_error("far more than it was asked for")
                self._inbox.put((_decoder.decode(frame), size))
        except (EOFError, OSError):
            status, said = (None, "") if attached else self._stream.exit_info()
            lost = self._lost("was cut")
            self._fail(lost if status is None else AttachError(self._host, status, said))
        except LongbrushError as error:
            self._fail(error)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            self._fail(framing.protocol_error(f"a malformed message ({error})"))

    def _write(self) -> None:
        # The reader or the silence timeout reports a broken stream.
        with contextlib.suppress(OSError):
            while data := self._outbox.get():
                self._stream.write(data)

    def _keep_alive(self) -> None:
        while not self._closed.wait(PING_INTERVAL_S):
            if time.monotonic() - self._heard_at > self._limit_s:
                self._fail(self._lost(f"has been silent for {self._limit_s:g} seconds"))
            self.send(p.Ping())
