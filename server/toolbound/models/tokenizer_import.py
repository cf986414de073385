"""Carries a byte-level BPE tokenizer over to GGUF."""

import json
from pathlib import Path
from typing import Any

import gguf

_LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
# llama.cpp has its pre-tokenizers built in, by name. Each is listed with its steps and `ignore_merges`.
_PRE_TOKENIZERS: dict[str, tuple[list[dict[str, Any]], bool]] = {
    "gpt-2": ([_BYTES], False),
    "smollm": ([{"type": "Digits", "individual_digits": True}, _BYTES], False),
    "llama-bpe": (
        [
            {"type": "Split", "pattern": {"Regex": _LLAMA3_SPLIT}, "behavior": "Isolated", "invert": False},
            _BYTES | {"use_regex": False},
        ],
        True,
    ),
    "dbrx": (
        [
            {"type": "Split", "pattern": {"Regex": _LLAMA3_SPLIT}, "behavior": "Removed", "invert": True},
            _BYTES | {"use_regex": False},
        ],
        False,
    ),
}


class Inexact(Exception):
    """The GGUF file would not behave like the checkpoint."""


class Tokenizer:
    def __init__(self, folder: Path, size: int) -> None:
        definition = json.loads((folder / "tokenizer.json").read_bytes())
        self._pre_tokenizer = _pre_tokenizer_name(definition)
        self._tokens = [f"[PAD{token}]" for token in range(size)]
        self._types = [gguf.TokenType.UNUSED] * size
        known = [(token, text, gguf.TokenType.NORMAL) for text, token in definition["model"]["vocab"].items()]
        for added in definition["added_tokens"]:
            if any(added.get(option) for option in ("lstrip", "rstrip", "single_word")):
                raise Inexact(f"its token {added['content']} depends on the text around it")
            kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
            known.append((added["id"], added["content"], kind))
        for token, text, kind in known:
            if token >= size:
                raise Inexact("its tokenizer has more tokens than its weights")
            self._tokens[token], self._types[token] = text, kind
        self._special = gguf.SpecialVocab(folder, load_merges=True, n_vocab=size)
        self._special.add_special_token.setdefault("bos", False)

    def add_to(self, writer: gguf.GGUFWriter) -> None:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(self._pre_tokenizer)
        writer.add_token_list(self._tokens)
        writer.add_token_types(self._types)
        self._special.add_to_gguf(writer, quiet=True)


def _pre_tokenizer_name(definition: dict[str, Any]) -> str:
    model = definition["model"]
    extras = ("byte_fallback", "dropout", "continuing_subword_prefix", "end_of_word_suffix")
    if model.get("type") != "BPE" or definition.get("normalizer") or any(model.get(key) for key in extras):
        raise Inexact("its tokenizer is not plain byte-level BPE")
    pre_tokenizer = definition.get("pre_tokenizer") or {}
    steps = [
        {key: value for key, value in step.items() if key != "trim_offsets"}
        for step in pre_tokenizer.get("pretokenizers", [pre_tokenizer])
    ]
    for name, known in _PRE_TOKENIZERS.items():
        if known == (steps, bool(model.get("ignore_merges"))):
            return name
    raise Inexact("its tokenizer splits text in a way that the import does not know")
