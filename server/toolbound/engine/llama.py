"""The one module that touches ctypes. It owns every llama.cpp pointer and hands out plain values."""

import ctypes
import logging
import os
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llama_cpp as lib
import numpy as np
from llama_cpp._ctypes_extensions import load_shared_library
from llama_cpp._ggml import libggml, libggml_base_path
from llguidance.llamacpp import lltokenizer_from_vocab
from numpy.typing import NDArray

from toolbound.errors import SetupError

Logits = NDArray[np.float32]
State = NDArray[np.uint8]

VERSION: str = lib.__version__
BATCH_TOKENS = 512
_GGML_LOG_ERROR = 4
_GGML_DEVICE_GPU, _GGML_DEVICE_INTEGRATED_GPU = 1, 2
_NO_ROOM = 1

log = logging.getLogger(__name__)
_errors: deque[str] = deque(maxlen=8)
_ggml_base = load_shared_library("ggml-base", libggml_base_path)


@lib.llama_log_callback  # type: ignore[untyped-decorator]
def _on_log(level: int, text: bytes, _: object) -> None:
    line = text.decode(errors="replace").strip()
    log.debug("%s", line)
    if level == _GGML_LOG_ERROR and line:
        _errors.append(line)


lib.llama_log_set(_on_log, ctypes.c_void_p())
lib.llama_backend_init()


def _cause() -> str:
    """The first error that llama.cpp logged since the last look; later ones only repeat it."""
    cause = _errors[0] if _errors else "llama.cpp gave no reason"
    _errors.clear()
    return cause


def quantization(name: str) -> int:
    """llama.cpp's number for a quantization such as Q4_K_M."""
    number = getattr(lib, f"LLAMA_FTYPE_MOSTLY_{name.upper()}", None)
    if number is None:
        raise SetupError(f"Unknown quantization {name!r}. Usual ones are Q4_K_M, Q8_0 and BF16.")
    return int(number)


def quantize(source: Path, target: Path, kind: int, threads: int) -> None:
    params = lib.llama_model_quantize_default_params()
    params.ftype, params.nthread = kind, threads
    if lib.llama_model_quantize(os.fsencode(source), os.fsencode(target), ctypes.byref(params)):
        raise SetupError(f"Quantizing failed: {_cause()}")


def has_gpu() -> bool:
    return bool(lib.llama_supports_gpu_offload())


def _devices(*kinds: int) -> list[ctypes.c_void_p]:
    libggml.ggml_backend_dev_get.restype = ctypes.c_void_p
    indexes = map(ctypes.c_size_t, range(libggml.ggml_backend_dev_count()))
    devices = (ctypes.c_void_p(libggml.ggml_backend_dev_get(index)) for index in indexes)
    return [device for device in devices if _ggml_base.ggml_backend_dev_type(device) in kinds]


def gpu_names(kinds: tuple[int, ...] = (_GGML_DEVICE_GPU, _GGML_DEVICE_INTEGRATED_GPU)) -> list[str]:
    _ggml_base.ggml_backend_dev_description.restype = ctypes.c_char_p
    return [
        _ggml_base.ggml_backend_dev_description(each).decode(errors="replace") for each in _devices(*kinds)
    ]


def free_device_memory(device_type: int = _GGML_DEVICE_GPU) -> int | None:
    """Free bytes on all dedicated GPUs together, or None without one."""
    amounts = []
    for device in _devices(device_type):
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        _ggml_base.ggml_backend_dev_memory(device, ctypes.byref(free), ctypes.byref(total))
        amounts.append(free.value)
    return sum(amounts) if amounts else None


class Model:
    """Weights and vocabulary. Reading and tokenizing are safe from any thread."""

    def __init__(self, path: Path, gpu_layers: int = -1) -> None:
        params = lib.llama_model_default_params()
        params.n_gpu_layers = gpu_layers
        pointer = lib.llama_model_load_from_file(os.fsencode(path), params)
        if not pointer:
            raise SetupError(f"Cannot load {path}: {_cause()}")
        self._pointer = pointer
        vocab = lib.llama_model_get_vocab(pointer)
        assert vocab is not None
        self._vocab = vocab
        self.vocabulary_size: int = lib.llama_vocab_n_tokens(vocab)
        self.trained_context: int = lib.llama_model_n_ctx_train(pointer)
        self.is_recurrent = bool(lib.llama_model_is_recurrent(pointer) or lib.llama_model_is_hybrid(pointer))
        self.layers: int = lib.llama_model_n_layer(pointer)
        self.window: int = lib.llama_model_n_swa(pointer)
        self.bos: int | None = lib.llama_vocab_bos(vocab) if lib.llama_vocab_get_add_bos(vocab) else None
        self.bos_text = self._text(lib.llama_vocab_bos(vocab))
        self.eos_text = self._text(lib.llama_vocab_eos(vocab))
        tokens = range(self.vocabulary_size)
        end_tokens = [token for token in tokens if lib.llama_vocab_is_eog(vocab, token)]
        if not end_tokens:
            raise SetupError(f"{path} has no end-of-turn token, so it is not a chat model.")
        self.end_texts = [self._text(token) for token in end_tokens]
        self.tokenizer = lltokenizer_from_vocab(vocab, eos_token=end_tokens)
        added = (
            lib.LLAMA_TOKEN_ATTR_CONTROL | lib.LLAMA_TOKEN_ATTR_USER_DEFINED | lib.LLAMA_TOKEN_ATTR_UNKNOWN
        )
        self.added_tokens = [self._text(t) for t in tokens if lib.llama_vocab_get_attr(vocab, t) & added]

    def _text(self, token: int) -> str:
        return lib.llama_vocab_get_text(self._vocab, token).decode(errors="replace") if token >= 0 else ""

    def _metadata(self, key: str) -> str:
        buffer = ctypes.create_string_buffer(256)
        lib.llama_model_meta_val_str(self._pointer, key.encode(), buffer, len(buffer))
        return buffer.value.decode(errors="replace")

    @property
    def chat_template(self) -> str | None:
        for name in (b"tool_use", None):
            if template := lib.llama_model_chat_template(self._pointer, name):
                return str(template.decode())
        return None

    @property
    def cache_bytes_per_token(self) -> int:
        """Size of a token's keys and values in 16 bits; too high for models with recurrent layers."""
        model = self._pointer
        heads = max(1, lib.llama_model_n_head(model))
        key_length = self._metadata(self._metadata("general.architecture") + ".attention.key_length")
        head_size = int(key_length or lib.llama_model_n_embd(model) // heads)
        kv_heads = lib.llama_model_n_head_kv(model) or heads
        return int(2 * 2 * head_size * kv_heads * self.layers)

    def tokenize(self, text: str) -> list[int]:
        """Tokens for the start of a prompt. Control-token text becomes control tokens."""
        data = text.encode()
        room = len(data) + 2
        while True:
            tokens = (lib.llama_token * room)()
            count = lib.llama_tokenize(self._vocab, data, len(data), tokens, room, False, True)
            if count >= 0:
                return list(tokens[:count])
            room = -count

    def close(self) -> None:
        lib.llama_model_free(self._pointer)


@dataclass(frozen=True)
class Span:
    """Tokens to append to one sequence at position `start`, with logits for the last `outputs` of them."""

    slot: int
    start: int
    tokens: Sequence[int]
    outputs: int


class CacheFull(Exception):
    """The batch does not fit the KV cache. Nothing was changed."""


def _flags(partial: bool) -> Any:
    return lib.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY if partial else 0


def _bytes(state: State) -> Any:
    return state.ctypes.data_as(ctypes.POINTER(ctypes.c_uint8))


class Context:
    """A KV cache whose cells are shared by `slots` sequences. For one thread at a time."""

    def __init__(self, model: Model, size: int, slots: int, threads: int) -> None:
        params = lib.llama_context_default_params()
        params.n_ctx, params.n_seq_max, params.kv_unified = size, slots, True
        params.n_batch = params.n_ubatch = BATCH_TOKENS
        params.n_threads = params.n_threads_batch = threads
        pointer = lib.llama_init_from_model(model._pointer, params)
        if not pointer:
            raise SetupError(f"Cannot make a context of {size} tokens; try a smaller --ctx ({_cause()})")
        self._pointer = pointer
        memory, batch = lib.llama_get_memory(pointer), lib.llama_batch_ext_init(pointer)
        assert memory is not None and batch is not None
        self._memory, self._batch = memory, batch
        self._vocabulary_size = model.vocabulary_size
        self.size, self.slots, self.is_recurrent, self._window = size, slots, model.is_recurrent, model.window
        self.forgets = self.is_recurrent or self._window > 0
        """Whether going back to an earlier token may take a saved state."""
        self.batch_size: int = lib.llama_n_batch(pointer)

    def evaluate(self, spans: Sequence[Span]) -> list[list[Logits]]:
        """Runs one pass and returns each span's logits."""
        batch = self._batch
        lib.llama_batch_ext_clear(batch)
        rows = []
        for span in spans:
            for position, token in enumerate(span.tokens, span.start):
                index = lib.llama_batch_ext_add_token(batch, span.slot, token)
                lib.llama_batch_ext_set_pos(batch, index, ctypes.byref(lib.llama_pos(position)))
            rows.append(range(index + 1 - span.outputs, index + 1))
            for row in rows[-1]:
                lib.llama_batch_ext_set_output_logits(batch, row, True)
        status = lib.llama_process(self._pointer, lib.LLAMA_PROCESS_TYPE_DECODE, batch)
        if status == _NO_ROOM:
            raise CacheFull
        if status:
            raise RuntimeError(f"llama.cpp failed with status {status}: {_cause()}")
        return [[self._logits(row) for row in span_rows] for span_rows in rows]

    def _logits(self, row: int) -> Logits:
        pointer = lib.llama_get_logits_ith(self._pointer, row)
        return np.ctypeslib.as_array(pointer, (self._vocabulary_size,)).copy()

    def cut(self, slot: int, length: int) -> bool:
        """Keeps a sequence's first `length` tokens. Recurrent models refuse any length but 0."""
        return bool(lib.llama_memory_seq_rm(self._memory, slot, length, -1))

    def shortest_cut(self, slot: int) -> int:
        """llama.cpp reuses the cells that have left a sliding window, and would cut back to them unawares."""
        if self.is_recurrent:
            return self.length(slot)
        oldest = int(lib.llama_memory_seq_pos_min(self._memory, slot)) if self._window else 0
        return oldest + self._window if oldest > 0 else 0

    def share(self, source: int, target: int) -> None:
        """Lets an empty sequence start with another's tokens, without copying them."""
        lib.llama_memory_seq_cp(self._memory, source, target, -1, -1)

    def state_size(self, slot: int, partial: bool = False) -> int:
        return int(lib.llama_state_seq_get_size_ext(self._pointer, slot, _flags(partial)))

    def save(self, slot: int, partial: bool = False) -> State:
        """A sequence's state; with `partial`, only what the model forgets."""
        state = np.empty(self.state_size(slot, partial), np.uint8)
        lib.llama_state_seq_get_data_ext(self._pointer, _bytes(state), state.size, slot, _flags(partial))
        return state

    def restore(self, slot: int, state: State, partial: bool = False) -> bool:
        """Leaves the sequence empty if the state does not fit."""
        if lib.llama_state_seq_set_data_ext(self._pointer, _bytes(state), state.size, slot, _flags(partial)):
            return True
        _errors.clear()
        self.cut(slot, 0)
        return False

    def length(self, slot: int) -> int:
        return int(lib.llama_memory_seq_pos_max(self._memory, slot)) + 1

    def close(self) -> None:
        lib.llama_batch_ext_free(self._batch)
        lib.llama_free(self._pointer)
