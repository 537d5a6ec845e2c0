"""The OTLP/HTTP endpoint. It checks who is asking and how much, and the core's spool does the rest."""

from __future__ import annotations

import asyncio
import hmac
import ipaddress
import json
import socket
import ssl
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn

from ddptrace import _core
from ddptrace.collector.settings import Otlp
from ddptrace.errors import Error
from ddptrace.metrics.server import address

Message = Mapping[str, Any]
Refusal = tuple[int, str]

_JSON, _PROTOBUF = b"application/json", b"application/x-protobuf"
_MOST_BYTES_IN_FLIGHT = 3 * _core.Spool.MOST_BYTES
_DECODERS = 2
_BODY_SECONDS = 60
_SHORTEST_TOKEN = 16
_HEADERS = {
    401: [(b"www-authenticate", b"Bearer")],
    405: [(b"allow", b"POST")],
    429: [(b"retry-after", b"30")],
    503: [(b"retry-after", b"2")],
}


class Receiver:
    def __init__(self, settings: Otlp) -> None:
        """Takes the port, and answers once it is started."""
        self._token = settings.token_file and _token(settings.token_file)
        self._socket = _listen(settings, is_open=not self._token)
        self._config = uvicorn.Config(
            self._answer,
            interface="asgi3",
            http="h11",
            loop="asyncio",
            ws="none",
            lifespan="off",
            log_level="critical",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=120,
            ssl_certfile=settings.certificate,
            ssl_keyfile=settings.key and str(settings.key),
        )
        try:
            self._config.load()
        except (OSError, ssl.SSLError) as error:
            raise Error(f"{settings.certificate} and its key cannot be used for TLS: {error}") from None
        host, port = settings.listen.rpartition(":")[0], self._socket.getsockname()[1]
        self.url = f"{'https' if settings.certificate else 'http'}://{host}:{port}/v1/logs"
        self.answers = Counter[int]()
        self._decoders, self._in_flight = ThreadPoolExecutor(_DECODERS), 0

    def start(self, spool: _core.Spool) -> None:
        self._spool, self._server = spool, uvicorn.Server(self._config)
        threading.Thread(target=self._server.run, args=([self._socket],), daemon=True).start()

    def close(self) -> None:
        self._server.should_exit = True

    async def _answer(
        self,
        scope: Message,
        receive: Callable[[], Awaitable[Message]],
        send: Callable[[Message], Awaitable[None]],
    ) -> None:
        headers = dict(scope["headers"])
        kind = headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
        encoding = headers.get(b"content-encoding", b"identity").lower()
        refusal = self._refusal(scope, headers, kind, encoding) or await self._take(receive, kind, encoding)
        status, message = refusal or (200, "")
        self.answers[status] += 1
        kind = _PROTOBUF if kind == _PROTOBUF else _JSON
        body = _status(message, kind)
        own = [(b"content-type", kind), (b"content-length", b"%d" % len(body)), *_HEADERS.get(status, ())]
        await send({"type": "http.response.start", "status": status, "headers": own})
        await send({"type": "http.response.body", "body": body})

    def _refusal(
        self, scope: Message, headers: dict[bytes, bytes], kind: bytes, encoding: bytes
    ) -> Refusal | None:
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        if self._token and not (
            scheme.lower() == b"bearer" and hmac.compare_digest(token.strip(), self._token)
        ):
            return 401, "a bearer token is needed, and it must be the collector's"
        if scope["path"] != "/v1/logs":
            return 404, "only /v1/logs is served here"
        if scope["method"] != "POST":
            return 405, "logs are sent with POST"
        if kind not in (_JSON, _PROTOBUF) or encoding not in (b"identity", b"gzip"):
            return 415, "send application/x-protobuf or application/json, plain or with gzip"
        return None

    async def _take(
        self, receive: Callable[[], Awaitable[Message]], kind: bytes, encoding: bytes
    ) -> Refusal | None:
        body = bytearray()
        try:
            if refusal := await asyncio.wait_for(self._read(receive, body), _BODY_SECONDS):
                return refusal
            work = partial(
                self._spool.receive, bytes(body), is_json=kind == _JSON, is_gzip=encoding == b"gzip"
            )
            return await asyncio.get_running_loop().run_in_executor(self._decoders, work)
        except asyncio.TimeoutError:
            return 503, "the request took too long to arrive"
        finally:
            self._in_flight -= len(body)

    async def _read(self, receive: Callable[[], Awaitable[Message]], body: bytearray) -> Refusal | None:
        while True:
            part = await receive()
            if part["type"] != "http.request":
                return 400, "the request was cut short"
            body += part["body"]
            self._in_flight += len(part["body"])
            if len(body) > _core.Spool.MOST_BYTES:
                return (
                    413,
                    f"the request is past the limit of {_core.Spool.MOST_BYTES >> 20} MiB; send smaller batches",
                )
            if self._in_flight > _MOST_BYTES_IN_FLIGHT:
                return 503, "too many requests are under way"
            if not part["more_body"]:
                return None


def _status(message: str, kind: bytes) -> bytes:
    """A `google.rpc.Status`, or with no message, an empty response."""
    if kind == _JSON:
        return json.dumps({"message": message} if message else {}).encode()
    # Its second field. A length below 128 takes one byte.
    text = message.encode("ascii", "replace")[:127]
    return text and bytes([0x12, len(text)]) + text


def _token(path: Path) -> bytes:
    try:
        token = path.read_bytes().strip()
    except OSError as error:
        raise Error(f"{path}: {error.strerror}") from None
    if len(token) < _SHORTEST_TOKEN or len(token.split()) > 1:
        raise Error(
            f"{path}: a token is one word of at least {_SHORTEST_TOKEN} characters, as from `openssl rand -hex 32`"
        )
    return token


def _listen(settings: Otlp, *, is_open: bool) -> socket.socket:
    family, host, port = address(settings.listen)
    try:
        own = "127.0.0.1" if host == "localhost" else host
        is_loopback = ipaddress.ip_address(own).is_loopback
    except ValueError:
        own, is_loopback = host, False
    if is_open and not is_loopback and not settings.is_open:
        raise Error(
            f"whoever can reach {settings.listen} could send logs, so give --otlp-token-file, or else --otlp-no-token"
        )
    try:
        return socket.create_server((own, port), family=family, backlog=1024)
    except OSError as error:
        raise Error(
            f"cannot listen on {settings.listen}: {error.strerror}; choose another with --otlp"
        ) from None
