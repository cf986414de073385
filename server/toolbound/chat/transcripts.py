"""Recent replies in the very tokens that were evaluated, which a tokenizer would often split another way."""

from collections import deque
from collections.abc import Collection

from toolbound.engine.saved import common_length
from toolbound_grammars import Vocabulary

_REMEMBERED = 32


class Transcripts:
    def __init__(self, vocabulary: Vocabulary, added: Collection[str]) -> None:
        # A special token and its spelling must never stand in for each other.
        special = {*vocabulary.special, *(text.encode() for text in added)}
        self._pieces = [
            b"\xff%d\xff" % token if piece in special or not piece else piece
            for token, piece in enumerate(vocabulary.pieces)
        ]
        self._recent: deque[list[int]] = deque(maxlen=_REMEMBERED)

    def add(self, tokens: list[int]) -> None:
        self._recent.append(tokens)

    def respelled(self, tokens: list[int], stable: int) -> list[int]:
        """The same text, in the tokens of the transcript that it follows furthest."""
        recent = [(common_length(each, tokens), each) for each in self._recent.copy()]
        longest = max((length for length, _ in recent), default=0)
        candidates = (
            self._follow(each, tokens, length) for length, each in recent if length == longest >= stable
        )
        known, used = max(candidates, key=lambda each: each[1], default=([], 0))
        return known + tokens[used:]

    def _follow(self, known: list[int], tokens: list[int], start: int) -> tuple[list[int], int]:
        """The longest start of `known` that spells a start of `tokens`, and the length of that."""
        agreed = at = (start, start)
        ours = theirs = b""
        while ours.startswith(theirs) or theirs.startswith(ours):
            if ours == theirs:
                agreed, ours, theirs = at, b"", b""
            if len(ours) <= len(theirs) and at[0] < len(known):
                ours, at = ours + self._pieces[known[at[0]]], (at[0] + 1, at[1])
            elif len(ours) > len(theirs) and at[1] < len(tokens):
                theirs, at = theirs + self._pieces[tokens[at[1]]], (at[0], at[1] + 1)
            else:
                break
        return known[: agreed[0]], agreed[1]
