"""Serves the latest rendering of the metrics. A scrape waits for no poll and no disk."""

from __future__ import annotations

import re
import socket
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer

from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from ddptrace.errors import Error

_PLAIN = "text/plain; charset=utf-8"


def address(listen: str) -> tuple[socket.AddressFamily, str, int]:
    match = re.fullmatch(r"(?:\[(.+)\]|([^:]*)):(\d{1,5})", listen)
    if not match or int(match[3]) > 0xFFFF:
        raise Error(f"{listen!r} is not an address; write it as in 127.0.0.1:9642")
    return socket.AF_INET6 if match[1] else socket.AF_INET, match[1] or match[2], int(match[3])


class Server(ThreadingHTTPServer):
    def __init__(self, listen: str, stale_after: float) -> None:
        self.address_family, host, port = address(listen)
        self._stale_after = stale_after
        self._latest: tuple[bytes | None, float] = (None, time.monotonic())
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise Error(
                f"cannot listen on {listen}: {error.strerror}; choose another with --listen"
            ) from None

    def server_bind(self) -> None:
        # HTTPServer's own would look up the host's name.
        TCPServer.server_bind(self)

    def handle_error(self, request: object, client_address: object) -> None:
        """A client that hangs up is no news."""

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def publish(self, metrics: bytes) -> None:
        self._latest = (metrics, time.monotonic())

    def answer(self, path: str) -> tuple[HTTPStatus, str, bytes]:
        metrics, published = self._latest
        if path == "/healthz":
            is_stuck = time.monotonic() - published > self._stale_after
            return _status(HTTPStatus.SERVICE_UNAVAILABLE if is_stuck else HTTPStatus.OK)
        if path not in ("/metrics", "/readyz"):
            return _status(HTTPStatus.NOT_FOUND)
        if metrics is None:
            return _status(HTTPStatus.SERVICE_UNAVAILABLE)
        return (
            (HTTPStatus.OK, CONTENT_TYPE_PLAIN_0_0_4, metrics)
            if path == "/metrics"
            else _status(HTTPStatus.OK)
        )


def _status(status: HTTPStatus) -> tuple[HTTPStatus, str, bytes]:
    return status, _PLAIN, f"{status.phrase}\n".encode()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10

    def do_GET(self) -> None:
        status, kind, body = self.server.answer(self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: object) -> None:
        """Scrapes are not logged."""
