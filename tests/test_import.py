"""Safetensors to GGUF."""

import hashlib
import json
import os
import random
import shutil
from contextlib import closing
from pathlib import Path

import gguf
import pytest
import tokenizers

from toolbound.engine import llama
from toolbound.errors import SetupError
from toolbound.models.importer import Checkpoint, write_gguf
from toolbound.models.store import resolve
from toolbound.models.tokenizer_import import _PRE_TOKENIZERS

# From what llama.cpp's convert_hf_to_gguf.py (--outtype bf16) makes of SmolLM2-135M-Instruct.
CONVERTER_DIGEST = "b34b285fa96a6f41641bce0f7fc9212e6ef52032da09a2d8769fe86a4d80ae7b"
CONVERTER_TEXT = (
    "A fox is a small, agile, and highly intelligent mammal native to many parts of the world. "
    "Foxes are members"
)
CONVERTER_ROPE = [1.0, 1.0, 1.392729, 2.218815, 3.785808, 7.464552, 8.0]  # with LLAMA3_ROPE
PROMPT = "<|im_start|>user\nWhat is a fox?<|im_end|>\n<|im_start|>assistant\n"
LLAMA3_ROPE = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
LLAMA3_ROPE |= {"original_max_position_embeddings": 2048}


def digest(path):
    total = hashlib.sha256()
    for tensor in sorted(gguf.GGUFReader(path).tensors, key=lambda tensor: tensor.name):
        total.update(
            f"{tensor.name} {tensor.tensor_type.name} {tensor.shape.tolist()}".encode()
            + tensor.data.tobytes()
        )
    return total.hexdigest()


def greedy_text(path):
    with closing(llama.Model(path)) as model, closing(llama.Context(model, 256, 1, 2)) as context:
        tokens, start = model.tokenize(PROMPT), 0
        for _ in range(24):
            [[logits]] = context.evaluate([llama.Span(0, start, tokens[start:], 1)])
            start = len(tokens)
            tokens.append(int(logits.argmax()))
        return model.tokenizer.decode_str(tokens[-24:])


@pytest.fixture
def folder(checkpoint, tmp_path):
    """The checkpoint, with files that a test may edit."""
    copy = tmp_path / "checkpoint"
    copy.mkdir()
    for path in checkpoint.glob("*.json"):
        shutil.copyfile(path, copy / path.name)
    (copy / "model.safetensors").symlink_to(checkpoint / "model.safetensors")
    return copy


def edit(path, change):
    data = json.loads(path.read_bytes())
    path.write_text(json.dumps(data | change(data)))


def test_the_same_weights_and_text_as_llama_cpps_converter(checkpoint, tmp_path):
    ours = tmp_path / "ours.gguf"
    write_gguf(Checkpoint(checkpoint, "test", "BF16"), ours)
    assert digest(ours) == CONVERTER_DIGEST
    reference = os.environ.get("TOOLBOUND_TEST_CONVERTED")  # that file itself, to compare with afresh
    assert greedy_text(ours) == (greedy_text(Path(reference)) if reference else CONVERTER_TEXT)


def test_llama3_rope_scaling_matches_the_converter(folder, tmp_path):
    edit(folder / "config.json", lambda _: {"rope_scaling": LLAMA3_ROPE})
    write_gguf(Checkpoint(folder, "test", "BF16"), tmp_path / "scaled.gguf")
    factors = gguf.GGUFReader(tmp_path / "scaled.gguf").tensors[0].data
    assert factors[11:18].tolist() == pytest.approx(CONVERTER_ROPE, rel=1e-5)


@pytest.mark.parametrize("name", _PRE_TOKENIZERS)
def test_the_same_tokens_as_the_tokenizers_library(folder, tmp_path, name):
    steps, ignore_merges = _PRE_TOKENIZERS[name]
    if name != "smollm":
        steps = [step | ({"trim_offsets": True} if step["type"] == "ByteLevel" else {}) for step in steps]
        edit(
            folder / "tokenizer.json",
            lambda data: {
                "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
                "model": data["model"] | {"ignore_merges": ignore_merges},
            },
        )
    write_gguf(Checkpoint(folder, "test", "BF16"), tmp_path / "model.gguf")
    reference, chance = tokenizers.Tokenizer.from_file(folder / "tokenizer.json").compile(), random.Random(0)
    parts = [
        "the",
        " ",
        "  ",
        "\n",
        "\r\n",
        "\t",
        "I'LL",
        "it's",
        "12345",
        "3.14",
        "é",
        "東京",
        "🍵",
        '{"a":',
        "<|im_end|>",
        "_x",
    ]
    texts = ["".join(chance.choices(parts, k=12)) for _ in range(500)] + [
        Path(__file__).read_text(encoding="utf-8")
    ]
    with closing(llama.Model(tmp_path / "model.gguf")) as model:
        for text in texts:
            assert model.tokenize(text) == reference.encode(text, add_special_tokens=False).ids, text


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("config.json", {"architectures": ["Qwen2ForCausalLM"]}, "Qwen2ForCausalLM"),
        ("config.json", {"rope_scaling": {"type": "yarn", "factor": 4}}, "yarn"),
        ("config.json", {"hidden_act": "gelu"}, "gelu"),
        ("config.json", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("config.json", {"num_hidden_layers": 31}, "blk.30.* is missing"),
        ("config.json", {"num_hidden_layers": 29}, "model.layers.29"),
        ("config.json", {"tie_word_embeddings": False}, "output.weight is missing"),
        ("tokenizer.json", {"normalizer": {"type": "NFC"}}, "not plain byte-level BPE"),
        ("tokenizer.json", {"pre_tokenizer": {"type": "Whitespace"}}, "splits text"),
    ],
)
def test_what_would_not_be_exact_is_refused(folder, tmp_path, file, change, cause):
    edit(folder / file, lambda _: change)
    with pytest.raises(SetupError, match=f"{cause}.*GGUF"):
        resolve(str(folder), tmp_path / "home")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"layer_types": ["attention", "mamba"]}, "layer type is mamba"),
        ({"num_local_experts": 8}, "num_local_experts"),
        ({"position_embedding_type": "nope"}, "position_embedding_type"),
    ],
)
def test_a_granite_that_is_not_a_plain_transformer_is_refused(folder, tmp_path, change, cause):
    dense = {"layer_types": ["attention"], "num_local_experts": 0, "position_embedding_type": "rope"}
    edit(
        folder / "config.json", lambda _: {"architectures": ["GraniteMoeHybridForCausalLM"]} | dense | change
    )
    with pytest.raises(SetupError, match=f"{cause}.*GGUF"):
        resolve(str(folder), tmp_path / "home")


def test_weights_that_are_cut_short_are_refused(folder, tmp_path):
    with (folder / "model.safetensors").open("rb") as whole:
        start = whole.read(1_000_000)
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors").write_bytes(start)
    with pytest.raises(SetupError, match="cut short"):
        resolve(str(folder), tmp_path / "home")


def test_an_interrupted_import_is_done_again_and_a_finished_one_is_not(folder, tmp_path, monkeypatch):
    def interrupted(_, target, *__):
        target.write_bytes(b"GGUF")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(llama, "quantize", interrupted)
        resolve(str(folder), tmp_path / "home")
    path = resolve(str(folder), tmp_path / "home").path
    assert "fox" in greedy_text(path)
    monkeypatch.setattr(llama, "quantize", interrupted)
    assert resolve(str(folder), tmp_path / "home").path == path
