"""A TCP relay on loopback that can delay, cut its connections, or keep them open and silent."""

import contextlib
import queue
import socket
import threading
import time


class Relay:
    def __init__(self, target_port, round_trip_s=0):
        self._target_port, self._delay_s = target_port, round_trip_s / 2
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._open, self._silent = [], set()
        self.port = self._listener.getsockname()[1]
        self.connections = 0
        self.refusing = False
        self.bytes_up = 0
        self.cut_after_bytes_up = None
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        ends, self._open = self._open, []
        for end in ends:
            _hang_up(end)

    def go_silent(self):
        """Connections that are open now stay open, and lose everything. New ones work."""
        self._silent.update(self._open)

    def close(self):
        _hang_up(self._listener)
        self.cut()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self.refusing:
                    _hang_up(client)
                    continue
                server = socket.create_connection(("127.0.0.1", self._target_port))
                self._open += [client, server]
                self.connections += 1
                for ends in ((client, server, True), (server, client, False)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, upward):
        with contextlib.suppress(OSError):
            for data in _delayed(source, self._delay_s) if self._delay_s else _pieces(source):
                if source not in self._silent:
                    sink.sendall(data)
                    self.bytes_up += len(data) * upward
                if self.cut_after_bytes_up and self.bytes_up >= self.cut_after_bytes_up:
                    self.cut_after_bytes_up = None
                    self.cut()
        if source not in self._silent:
            _hang_up(sink)


def _pieces(source):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            yield data


def _delayed(source, delay_s):
    on_the_way = queue.SimpleQueue()

    def take():
        for data in _pieces(source):
            on_the_way.put((time.monotonic() + delay_s, data))
        on_the_way.put(None)

    threading.Thread(target=take, daemon=True).start()
    for due_at, data in iter(on_the_way.get, None):
        if (early_s := due_at - time.monotonic()) > 0:
            time.sleep(early_s)
        yield data


def _hang_up(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()
