"""Puts a model, its template, the engine and the caches together."""

import glob
import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from toolbound.chat.probe import probe
from toolbound.chat.request import Effort
from toolbound.chat.service import Defaults, Service
from toolbound.chat.template import Template
from toolbound.engine import llama, machine
from toolbound.engine.saved import DiskCache, RamCache
from toolbound.engine.scheduler import Engine
from toolbound.errors import SetupError
from toolbound.models.store import StoredModel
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
    effort: Effort | None = None
    catalogue: bool | None = None
    drafts: bool = True
    ram_cache: int | None = None
    disk_cache: int = 0
    """Both in megabytes."""
    cache_folder: Path | None = None


@contextmanager
def load(stored: StoredModel, options: Options) -> Iterator[Service]:
    wanted = _dialect_named(options.dialect)
    with ExitStack() as stack:
        # Before loading: mapped weights would still count as available afterwards.
        spare = machine.free_memory() - sum(path.stat().st_size for path in _shards(stored))
        model = stack.enter_context(closing(llama.Model(stored.path, options.gpu_layers)))
        on_gpu = options.gpu_layers != 0 and llama.has_gpu()
        size = _context_size(
            model, options, (llama.free_device_memory() or spare) if on_gpu else spare, on_gpu
        )
        template = Template(_template_source(model, options), model.bos_text, model.eos_text)
        habits = probe(template, model.end_texts, wanted)
        threads = options.threads or machine.usable_cores()
        # A recurrent model sets aside a whole state for each slot.
        slots = SLOTS // 2 if model.is_recurrent else SLOTS
        context = stack.enter_context(closing(llama.Context(model, size, slots, threads)))
        if disk := _disk_cache(stored, options, on_gpu):
            stack.callback(disk.close)
        ram = min(_MOST_RAM_CACHE, spare // 4) if options.ram_cache is None else options.ram_cache * _MEGABYTE
        engine = Engine(context, RamCache(ram), disk, options.drafts)
        stack.callback(engine.stop)
        device = _gpu_use(model, options) if on_gpu else f"CPU with {threads} threads"
        log.info(
            "Loaded %s: %s dialect, context of %d tokens, %s.", stored.name, habits.dialect.name, size, device
        )
        if options.gpu_layers and not on_gpu and (backend := machine.likely_gpu()):
            log.warning(
                "This machine seems to have a GPU that this build cannot use. Run: make install-%s", backend
            )
        defaults = Defaults(stored.sampling, options.effort, options.catalogue)
        yield Service(stored.name, model, engine, template, habits, defaults)


def _context_size(model: llama.Model, options: Options, free: int, on_gpu: bool) -> int:
    size = options.ctx or machine.default_context(model.trained_context, model.cache_bytes_per_token, free)
    needed, available = size * model.cache_bytes_per_token, machine.free_memory()
    # The system would grant the memory, and then kill the process for using it.
    if needed > available and not (on_gpu or model.is_recurrent):
        raise SetupError(
            f"Too little memory: a context of {size} tokens takes {needed // _MEGABYTE} MB, and "
            f"{available // _MEGABYTE} MB are free. Try a smaller --ctx."
        )
    if size > model.trained_context:
        log.warning(
            "The model was trained on %d tokens and may write nonsense past them.", model.trained_context
        )
    return size


def _gpu_use(model: llama.Model, options: Options) -> str:
    layers = model.layers if options.gpu_layers < 0 else min(options.gpu_layers, model.layers)
    return f"{layers} of {model.layers} layers on {' and '.join(llama.gpu_names()) or 'the GPU'}"


def _shards(stored: StoredModel) -> list[Path]:
    return sorted(stored.path.parent.glob(re.sub(r"-\d{5}-of-", "-*-of-", glob.escape(stored.path.name))))


def _disk_cache(stored: StoredModel, options: Options, on_gpu: bool) -> DiskCache | None:
    if not (options.cache_folder and options.disk_cache):
        return None
    weights = [
        (str(path.resolve()), path.stat().st_size, path.stat().st_ctime_ns) for path in _shards(stored)
    ]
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
