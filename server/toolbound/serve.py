"""Puts a model, the engine and the HTTP app together."""

import logging
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from toolbound.api.app import create_app
from toolbound.chat.service import Service
from toolbound.chat.template import Template
from toolbound.engine import llama, machine
from toolbound.engine.scheduler import Engine
from toolbound.errors import SetupError
from toolbound.models.store import StoredModel, resolve

SLOTS = 16

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    threads: int | None = None
    ctx: int | None = None
    gpu_layers: int = -1
    chat_template: Path | None = None


@contextmanager
def load(stored: StoredModel, options: Options) -> Iterator[Service]:
    with ExitStack() as stack:
        # Before loading: mapped weights would still count as available afterwards.
        free = machine.free_memory() - stored.path.stat().st_size
        model = stack.enter_context(closing(llama.Model(stored.path, options.gpu_layers)))
        on_gpu = options.gpu_layers != 0 and llama.has_gpu()
        if on_gpu:
            free = llama.free_device_memory() or free
        size = options.ctx or machine.default_context(
            model.trained_context, model.cache_bytes_per_token, free
        )
        if size > model.trained_context:
            log.warning(
                "The model was trained on %d tokens and may write nonsense past them.", model.trained_context
            )
        template = Template(_template_source(model, options), model.bos_text, model.eos_text)
        threads = options.threads or machine.usable_cores()
        engine = Engine(stack.enter_context(closing(llama.Context(model, size, SLOTS, threads))))
        stack.callback(engine.stop)
        device = "GPU" if on_gpu else f"CPU with {threads} threads"
        log.info(
            "Loaded %s: %s dialect, context of %d tokens, %s.",
            stored.name,
            template.dialect.name,
            size,
            device,
        )
        yield Service(stored.name, model, engine, template, stored.sampling)


def _template_source(model: llama.Model, options: Options) -> str:
    if options.chat_template:
        try:
            return options.chat_template.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise SetupError(f"{options.chat_template} is not UTF-8 text.") from None
    if source := model.chat_template:
        return source
    raise SetupError("The model has no chat template. Give one with --chat-template FILE.")


def serve(model: str | None, home: Path, host: str, port: int, options: Options) -> None:
    is_ipv6 = ":" in host
    try:
        # First, so that a port in use does not come to light after a long download.
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET)
    except OSError as error:
        raise SetupError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Try another --host or --port."
        ) from None
    # asyncio skips this on a socket that it did not make, and small writes would then wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # The engine thread needs the interpreter between llama.cpp calls, and cannot wait 5 ms each time.
    sys.setswitchinterval(0.0005)
    with listener, load(resolve(model, home), options) as service:
        log.info("Serving at http://%s:%d/v1", f"[{host}]" if is_ipv6 else host, listener.getsockname()[1])
        uvicorn.Server(uvicorn.Config(create_app(service), log_level="warning")).run([listener])
