"""A model's tokens, as the constraint needs them."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import ClassVar

import numpy as np
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

Mask = NDArray[np.bool_]


class Vocabulary:
    def __init__(self, tokenizer: LLTokenizer) -> None:
        self.tokenizer = tokenizer
        self.size = tokenizer.vocab_size
        self.end_tokens = frozenset(tokenizer.eos_tokens)
        self._ends = np.isin(np.arange(self.size), tokenizer.eos_tokens)
        self.pieces = [b"" if t in self.end_tokens else tokenizer.decode_bytes([t]) for t in range(self.size)]
        """Each token's bytes. Special tokens are spelled out, except those that end a turn."""
        self.special = {piece: t for t, piece in enumerate(self.pieces) if tokenizer.is_special_token(t)}

    def spell(self, text: bytes) -> list[int]:
        """Ordinary tokens for text, even where it reads like a special token."""
        tokens = []
        for token in self.tokenizer.tokenize_bytes(text):
            piece = self.pieces[token]
            is_special = self.special.get(piece) == token and len(piece) > 1
            tokens += self.spell(piece[:1]) + self.spell(piece[1:]) if is_special else [token]
        return tokens

    def where(self, test: Callable[[bytes], object]) -> Mask:
        return np.fromiter(map(bool, map(test, self.pieces)), bool, self.size)

    def allowed_by(self, matcher: LLMatcher) -> Mask:
        bits = np.frombuffer(matcher.compute_bitmask(), np.uint8)
        mask = np.unpackbits(bits, count=self.size, bitorder="little").view(bool)
        # A matcher that is stuck or has failed offers the end of the turn, which would pass for a finish.
        return mask if not matcher.is_error() and matcher.is_accepting() else mask & ~self._ends

    @cached_property
    def ending_string(self) -> Mask:
        return self.where(lambda piece: piece.startswith(b'"'))

    @cached_property
    def ending_number(self) -> Mask:
        return self.where(lambda piece: piece[:1] in (b",", b"]", b"}", b""))

    @cached_property
    def with_string_syntax(self) -> Mask:
        return self.where(lambda piece: b'"' in piece or b"\\" in piece)


class _Bytes:
    tokens: ClassVar = [bytes([byte]) for byte in range(256)] + [b"\xff<end>"]
    eos_token_id, bos_token_id, special_token_ids = 256, None, (256,)

    def __call__(self, text: bytes) -> list[int]:
        return list(text)


@cache
def byte_vocabulary() -> Vocabulary:
    """One token per byte and one to end with, for work that needs no model."""
    return Vocabulary(LLTokenizer(TokenizerWrapper(_Bytes()), slices=[]))
