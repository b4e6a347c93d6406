"""An HTTP proxy on loopback that adds delay and faults, for requests without a body.

As a program: proxy.py UPSTREAM_PORT DELAY_SECONDS. It prints its URL, and ends with its input.
"""

import contextlib
import fcntl
import os
import random
import socket
import struct
import sys
import threading
import time
from dataclasses import dataclass

FAULTS = ("500", "503", "429", "reset", "cut", "cut head")


@dataclass
class Request:
    target: str
    headers: dict
    status: int = 0


def answer(status, body="", **headers):
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} X\r\n{lines}Content-Length: {len(body)}\r\n\r\n{body}".encode()


def s3_error(status, code, message=""):
    return answer(status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>")


def _read_head(source):
    """What was read, the first line's second word, the headers, and how much of the body came."""
    data = b""
    while b"\r\n\r\n" not in data:
        if not (more := source.recv(2048)):
            raise EOFError
        data += more
    head, _, rest = data.partition(b"\r\n\r\n")
    first, *lines = head.decode().split("\r\n")
    headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
    return data, first.split()[1], headers, len(rest)


class Proxy:
    """`rule` gets each request. It returns None, one of FAULTS, "stall", or a whole `answer`."""

    def __init__(self, upstream_port, delay=0.0, keeps_requests=True):
        self.delay, self.rule = delay, lambda request: None
        self.requests, self.connections, self.faults = [], 0, 0
        self.in_flight = self.most_in_flight = 0
        self._upstream, self._keeps_requests = ("127.0.0.1", upstream_port), keeps_requests
        self._lock, self._sockets = threading.Lock(), set()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for each in [self._listener, *self._sockets]:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def fail_at_random(self, share):
        generator = random.Random(0)
        self.rule = lambda _: generator.choice(FAULTS) if generator.random() < share else None

    def head_bytes(self, response):
        """How much of it a "cut head" leaves."""
        return response.index(b"\r\n\r\n") + 2

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        self._sockets.add(client)
        pipe = os.pipe()
        with contextlib.suppress(OSError):
            fcntl.fcntl(pipe[0], fcntl.F_SETPIPE_SZ, 1 << 18)
        with contextlib.suppress(OSError, EOFError), socket.socket() as server:
            server.connect(self._upstream)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while self._exchange(client, server, pipe):
                pass
        self._sockets.discard(client)
        with contextlib.suppress(OSError):  # A forked child may have a copy.
            client.shutdown(socket.SHUT_RDWR)
        client.close()
        os.close(pipe[0])
        os.close(pipe[1])

    def _exchange(self, client, server, pipe):
        data, target, headers, _ = _read_head(client)
        request = Request(target, headers)
        with self._lock:
            if self._keeps_requests:
                self.requests.append(request)
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        time.sleep(self.delay)
        fault = self.rule(request)
        with self._lock:
            self.in_flight -= 1
            self.faults += fault is not None
        if fault == "stall":
            client.recv(1)
        if fault in ("reset", "stall"):
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return False
        if fault not in (None, "cut", "cut head"):
            client.sendall(fault if isinstance(fault, bytes) else answer(fault))
            return True

        server.sendall(data)
        is_head = data.startswith(b"HEAD ")
        data, status, headers, got = _read_head(server)
        request.status = int(status)
        left = 0 if is_head or request.status == 304 else int(headers["content-length"]) - got
        if fault is not None:
            client.sendall(data[: -1 if fault == "cut" else self.head_bytes(data)])
            return False
        client.sendall(data, socket.MSG_MORE if left else 0)
        while left:
            if not (count := os.splice(server.fileno(), pipe[1], left)):
                return False
            left -= count
            while count:
                count -= os.splice(pipe[0], client.fileno(), count)
        return True


if __name__ == "__main__":
    with Proxy(int(sys.argv[1]), float(sys.argv[2]), keeps_requests=False) as proxy:
        print(proxy.url, flush=True)
        sys.stdin.read()
