"""Runs the HTTP server around a loaded model."""

import ipaddress
import logging
import secrets
import signal
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from filelock import FileLock

from toolbound.api.access import Access
from toolbound.api.app import create_app
from toolbound.api.exchange import DRAIN_SECONDS
from toolbound.chat.service import Service
from toolbound.errors import SetupError
from toolbound.loading import Options, load
from toolbound.models.store import resolve

_ADDRESSES = """\
Playground  {url}/
OpenAI      {url}/v1
Anthropic   {url}
Gemini      {url}"""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listening:
    host: str
    port: int
    key: str | None
    allowed: tuple[str, ...]


class _Server(uvicorn.Server):
    def __init__(self, service: Service, access: Access) -> None:
        app = create_app(service, access)
        super().__init__(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=DRAIN_SECONDS))
        self._engine = service.engine

    async def on_tick(self, counter: int) -> bool:
        return self._engine.failure is not None or await super().on_tick(counter)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise SetupError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Try another --host or --port."
        ) from None
    # asyncio skips this on a socket that it did not make, and small writes would then wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _kept_key(home: Path) -> str:
    path = home / "api-key"
    with FileLock(home / "api-key.lock"):  # replicas may share a home
        if not (path.exists() and path.read_text(encoding="utf-8-sig").strip()):
            draft = path.with_suffix(".partial")
            draft.write_text(f"tb-{secrets.token_urlsafe(32)}\n")
            draft.replace(path)
    return path.read_text(encoding="utf-8-sig").strip()


def serve(model: str | None, home: Path, listening: Listening, options: Options) -> None:
    # uvicorn drains and then raises the signal again; exiting by an exception lets the caches be written.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    # The engine thread needs the interpreter between llama.cpp calls, and cannot wait 5 ms each time.
    sys.setswitchinterval(0.0005)
    # First, so that a port in use does not come to light after a long download.
    with _listen(listening.host, listening.port) as listener, load(resolve(model, home), options) as service:
        host, port = listener.getsockname()[:2]
        address = ipaddress.ip_address(host)
        key = listening.key or (None if address.is_loopback else _kept_key(home))
        shown = "localhost" if address.is_unspecified else f"[{host}]" if address.version == 6 else host
        log.info("%s", _ADDRESSES.format(url=f"http://{shown}:{port}"))
        if key and not listening.key:
            log.info("API key     %s (kept in %s)", key, home / "api-key")
        _Server(service, Access(key, address.is_loopback, (*listening.allowed, listening.host))).run(
            [listener]
        )
        if service.engine.failure:
            raise SetupError(str(service.engine.failure))
