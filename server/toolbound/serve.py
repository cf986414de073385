"""Puts a model, the engine and the HTTP app together."""

import glob
import logging
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from toolbound.api.access import Access
from toolbound.api.app import create_app
from toolbound.chat.probe import probe
from toolbound.chat.service import Service
from toolbound.chat.template import Template
from toolbound.engine import llama, machine
from toolbound.engine.saved import DiskCache, RamCache
from toolbound.engine.scheduler import Engine
from toolbound.errors import SetupError
from toolbound.models.store import StoredModel, resolve
from toolbound_grammars import DIALECTS, Dialect

SLOTS = 16
_MEGABYTE = 2**20
_MOST_RAM_CACHE = 4096 * _MEGABYTE

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    threads: int | None = None
    ctx: int | None = None
    gpu_layers: int = -1
    chat_template: Path | None = None
    dialect: str | None = None
    ram_cache: int | None = None
    disk_cache: int = 0
    """Both in megabytes."""
    cache_folder: Path | None = None


@contextmanager
def load(stored: StoredModel, options: Options) -> Iterator[Service]:
    with ExitStack() as stack:
        # Before loading: mapped weights would still count as available afterwards.
        free = spare = machine.free_memory() - stored.path.stat().st_size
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
        habits = probe(template, model.end_texts, _dialect_named(options.dialect))
        threads = options.threads or machine.usable_cores()
        # A recurrent model sets aside a whole state for each slot.
        slots = SLOTS // 2 if model.is_recurrent else SLOTS
        context = stack.enter_context(closing(llama.Context(model, size, slots, threads)))
        disk = _disk_cache(stored, options, on_gpu)
        if disk:
            stack.callback(disk.close)
        ram = min(_MOST_RAM_CACHE, spare // 4) if options.ram_cache is None else options.ram_cache * _MEGABYTE
        engine = Engine(context, RamCache(ram), disk)
        stack.callback(engine.stop)
        device = "GPU" if on_gpu else f"CPU with {threads} threads"
        log.info(
            "Loaded %s: %s dialect, context of %d tokens, %s.",
            stored.name,
            habits.dialect.name,
            size,
            device,
        )
        yield Service(stored.name, model, engine, template, habits, stored.sampling)


def _disk_cache(stored: StoredModel, options: Options, on_gpu: bool) -> DiskCache | None:
    if not (options.cache_folder and options.disk_cache):
        return None
    shards = sorted(stored.path.parent.glob(re.sub(r"-\d{5}-of-", "-*-of-", glob.escape(stored.path.name))))
    weights = [(str(path.resolve()), path.stat().st_size, path.stat().st_ctime_ns) for path in shards]
    owner = repr((weights, llama.VERSION, on_gpu and options.gpu_layers))
    return DiskCache(options.cache_folder, owner, options.disk_cache * _MEGABYTE)


def _dialect_named(name: str | None) -> Dialect | None:
    dialects = {dialect.name: dialect for dialect in DIALECTS}
    if name and name.lower() not in dialects:
        raise SetupError(f"There is no dialect {name!r}. Choose from: {', '.join(dialects)}.")
    return dialects[name.lower()] if name else None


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
        uvicorn.Server(uvicorn.Config(create_app(service, Access()), log_level="warning")).run([listener])
