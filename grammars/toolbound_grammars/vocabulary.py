"""A model's tokens, as the constraint needs them."""

import re
from collections.abc import Callable
from functools import cache, cached_property
from typing import ClassVar

import numpy as np
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from toolbound_grammars.markup import Markup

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
        self.beginning, self.holding = cache(self._beginning), cache(self._holding)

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

    def _beginning(self, texts: tuple[bytes, ...]) -> Mask:
        """The tokens that one of the texts can begin with."""
        return self.where(
            lambda piece: piece and any(t.startswith(piece) or piece.startswith(t) for t in texts)
        )

    def _holding(self, signs: bytes) -> Mask:
        return self.where(lambda piece: not set(signs).isdisjoint(piece))

    @cached_property
    def of_byte(self) -> dict[int, int]:
        """The token for each byte that has one."""
        return {piece[0]: token for token, piece in enumerate(self.pieces) if len(piece) == 1}

    @cached_property
    def numbers_and_closers(self) -> Mask:
        return self.where(re.compile(rb" ?(?:-|-?\d+)|[\]}]+").fullmatch)

    @cached_property
    def ending_number(self) -> Mask:
        return self.where(lambda piece: piece[:1] in b",]})<\n")

    def markup(self, text: str) -> Markup:
        """For a frame that is made of this text."""
        found = sorted((piece for piece in self.special if piece and piece in text.encode()), key=len)
        return Markup(tuple((piece.decode(), self.special[piece]) for piece in reversed(found)))


class _Bytes:
    tokens: ClassVar = [bytes([byte]) for byte in range(256)] + [b"\xff<end>"]
    eos_token_id, bos_token_id, special_token_ids = 256, None, (256,)

    def __call__(self, text: bytes) -> list[int]:
        return list(text)


@cache
def byte_vocabulary() -> Vocabulary:
    """One token per byte and one to end with, for work that needs no model."""
    return Vocabulary(LLTokenizer(TokenizerWrapper(_Bytes()), slices=[]))
