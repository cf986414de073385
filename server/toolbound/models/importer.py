"""Converts Llama and dense Granite safetensors to GGUF, or refuses what it cannot convert exactly."""

import json
import logging
import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from toolbound.engine import llama
from toolbound.engine.machine import usable_cores
from toolbound.errors import SetupError
from toolbound.models.tokenizer_import import Inexact, Tokenizer

_TYPES = {
    "BF16": (gguf.GGMLQuantizationType.BF16, 2),
    "F16": (gguf.GGMLQuantizationType.F16, 2),
    "F32": (gguf.GGMLQuantizationType.F32, 4),
}
_ARCHITECTURES = {"LlamaForCausalLM": "llama", "GraniteMoeHybridForCausalLM": "granite"}

log = logging.getLogger(__name__)


@contextmanager
def _refusing(name: str) -> Iterator[None]:
    try:
        yield
    except (Inexact, KeyError, ValueError, FileNotFoundError) as error:
        cause = f"its files lack {error}" if isinstance(error, KeyError) else error
        raise SetupError(
            f"Cannot import {name} exactly: {cause}. Serve a GGUF build of it instead."
        ) from error


class Checkpoint:
    """A folder whose configuration and tokenizer are known to convert. The weights may come later."""

    def __init__(self, folder: Path, name: str, quant: str) -> None:
        self.folder, self.name, self.quantization = folder, name, llama.quantization(quant)
        with _refusing(name):
            self.config = config = json.loads((folder / "config.json").read_bytes())
            classes = config.get("architectures")
            if classes not in [[known] for known in _ARCHITECTURES]:
                raise Inexact(f"its architecture is {classes}, not {' or '.join(_ARCHITECTURES)}")
            self.architecture = _ARCHITECTURES[classes[0]]
            self.rope = {"rope_theta": config.get("rope_theta", 10000.0)}
            self.rope |= config.get("rope_parameters") or config.get("rope_scaling") or {}
            self.rope_type = self.rope.get("rope_type", self.rope.get("type", "default"))
            settings: list[tuple[str, Any, list[Any]]] = [
                ("hidden_act", config.get("hidden_act", "silu"), ["silu"]),
                ("rope type", self.rope_type, ["default", "llama3"]),
                ("partial_rotary_factor", (config | self.rope).get("partial_rotary_factor", 1), [1]),
                ("quantization_config", config.get("quantization_config"), [None]),
            ]
            if self.architecture == "granite":
                # The same class also describes models with Mamba layers or experts.
                settings += [("layer type", kind, ["attention"]) for kind in config["layer_types"]]
                settings += [
                    ("num_local_experts", config["num_local_experts"], [0]),
                    ("position_embedding_type", config["position_embedding_type"], ["rope"]),
                ]
            for setting, value, allowed in settings:
                if value not in allowed:
                    raise Inexact(f"its {setting} is {value}")
            self.heads: int = config["num_attention_heads"]
            self.kv_heads: int = config.get("num_key_value_heads") or self.heads
            self.head_size: int = config.get("head_dim") or config["hidden_size"] // self.heads
            self.tokenizer = Tokenizer(folder, config["vocab_size"])


def import_safetensors(checkpoint: Checkpoint, target: Path) -> None:
    log.info("Importing %s to GGUF. This is done once and can take a few minutes.", checkpoint.name)
    unquantized = target.with_suffix(".unquantized")
    try:
        with _refusing(checkpoint.name):
            write_gguf(checkpoint, unquantized)
        llama.quantize(unquantized, target, checkpoint.quantization, usable_cores())
    finally:
        unquantized.unlink(missing_ok=True)


def write_gguf(checkpoint: Checkpoint, target: Path) -> None:
    """Writes the weights in the precision they have, holding one tensor in memory at a time."""
    tensors = _tensors(checkpoint)
    with closing(gguf.GGUFWriter(target, checkpoint.architecture)) as writer:
        _add_settings(writer, checkpoint)
        checkpoint.tokenizer.add_to(writer)
        computed = (
            {"rope_freqs.weight": _rope_factors(checkpoint)} if checkpoint.rope_type == "llama3" else {}
        )
        for name, data in computed.items():
            writer.add_tensor_info(name, data.shape, data.dtype, data.nbytes)
        for name, tensor in tensors.items():
            kind, width = _TYPES[tensor.dtype if len(tensor.shape) > 1 else "F32"]
            writer.add_tensor_info(name, tensor.shape, np.dtype("f4"), math.prod(tensor.shape) * width, kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for data in computed.values():
            writer.write_tensor_data(data)
        for name, tensor in tensors.items():
            writer.write_tensor_data(_converted(name, tensor, checkpoint))


def _under_llama_names(tensors: dict[str, LocalTensor]) -> Iterator[tuple[str, LocalTensor]]:
    """Granite stores the gate and up projections as one matrix, the gate's rows first."""
    for name, tensor in tensors.items():
        if "shared_mlp.input_linear" not in name:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), tensor
            continue
        (rows, columns), whole = tensor.shape, tensor.data_range
        for index, part in enumerate(("mlp.gate_proj", "mlp.up_proj")):
            half = replace(whole, offset=whole.offset + index * whole.size // 2, size=whole.size // 2)
            yield (
                name.replace("shared_mlp.input_linear", part),
                LocalTensor(tensor.dtype, (rows // 2, columns), half),
            )


def _tensors(checkpoint: Checkpoint) -> dict[str, LocalTensor]:
    layers = checkpoint.config["num_hidden_layers"]
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    tensors = {}
    for file in sorted(checkpoint.folder.glob("model*.safetensors")):
        for source, tensor in _under_llama_names(SafetensorsLocal(file).tensors):
            if source.endswith("rotary_emb.inv_freq"):
                continue  # derived from the configuration
            name = names.get_name(source, try_suffixes=(".weight",))
            if name is None or tensor.dtype not in _TYPES:
                raise Inexact(f"its tensor {source} ({tensor.dtype}) is not a plain Llama weight")
            if tensor.data_range.offset + tensor.data_range.size > file.stat().st_size:
                raise Inexact(f"{file.name} is cut short")
            tensors[name] = tensor
    parts = [
        "attn_norm",
        "attn_q",
        "attn_k",
        "attn_v",
        "attn_output",
        "ffn_norm",
        "ffn_gate",
        "ffn_up",
        "ffn_down",
    ]
    stems = [
        "token_embd",
        "output_norm",
        *(f"blk.{layer}.{part}" for layer in range(layers) for part in parts),
    ]
    if checkpoint.config.get("tie_word_embeddings"):
        tensors.pop("output.weight", None)
    else:
        stems.append("output")
    if odd := tensors.keys() ^ {f"{stem}.weight" for stem in stems}:
        raise Inexact(f"its tensor {min(odd)} is {'unexpected' if min(odd) in tensors else 'missing'}")
    return tensors


def _converted(name: str, tensor: LocalTensor, checkpoint: Checkpoint) -> NDArray[Any]:
    data = tensor.mmap_bytes()
    if len(tensor.shape) == 1:
        return gguf.dequantize(data, _TYPES[tensor.dtype][0])
    heads = {"attn_q": checkpoint.heads, "attn_k": checkpoint.kv_heads}.get(name.split(".")[-2])
    if heads is None:
        return data
    # The checkpoint rotates a head's two halves against each other; llama.cpp rotates neighbouring rows.
    return np.ascontiguousarray(data.reshape(heads, 2, checkpoint.head_size // 2, -1).swapaxes(1, 2))


def _rope_factors(checkpoint: Checkpoint) -> NDArray[np.float32]:
    """Llama 3's divisor for each rotary frequency: 1 for short waves, `factor` for long, a blend between."""
    rope, size = checkpoint.rope, checkpoint.head_size
    wavelengths = 2 * np.pi * rope["rope_theta"] ** (np.arange(0, size, 2) / size)
    turns = rope["original_max_position_embeddings"] / wavelengths
    blend = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return np.asarray(1 / ((1 - blend) / rope["factor"] + blend), dtype=np.float32)


def _add_settings(writer: gguf.GGUFWriter, checkpoint: Checkpoint) -> None:
    config = checkpoint.config
    writer.add_name(checkpoint.name)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config.get("shared_intermediate_size") or config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(checkpoint.heads)
    writer.add_head_count_kv(checkpoint.kv_heads)
    writer.add_key_length(checkpoint.head_size)
    writer.add_value_length(checkpoint.head_size)
    writer.add_rope_dimension_count(checkpoint.head_size)
    writer.add_rope_freq_base(checkpoint.rope["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if checkpoint.architecture == "granite":
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])
