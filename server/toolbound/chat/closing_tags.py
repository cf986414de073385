"""Tells the tag that ends a raw string from the same tag inside it, by what the model writes next."""

from collections.abc import Callable, Iterator
from functools import cache

import regex

from toolbound_grammars import Constraint, Dialect
from toolbound_grammars.reader import Frame, Kind
from toolbound_grammars.strings import Text
from toolbound_grammars.syntax import Syntax

_LONGEST_SEQUEL = 24  # tokens


def _loosely(text: str) -> bytes:
    return rb"\s*" + rb"\s*".join(regex.escape(word) for word in text.encode().split())


@cache
def _sequel(syntax: Syntax, container: Kind, dialect: Dialect) -> regex.Pattern[bytes]:
    """What may follow a value, allowing for the slips that models make."""
    if container is Kind.ARRAY:
        return regex.compile(rb"\s*[,\]]")
    comma = _loosely(syntax.comma)
    keys = (comma + _loosely(key.open) + rb"[^\s<>=:,]+" + _loosely(key.close[:1]) for key in syntax.keys)
    # A bracket alone is too common in text to count as the end of the call.
    rests = [dialect.closing, dialect.between or dialect.closing] if syntax.close == ")" else [""]
    closes = [_loosely(syntax.close + rest) for rest in rests]
    return regex.compile(b"|".join([*keys, *closes, *map(_loosely, dialect.markup)]))


class ClosingTags:
    def __init__(self, constraint: Constraint, goes_on: Callable[[int, int], Iterator[bytes]]) -> None:
        """`goes_on` gives what the model would write after a token, up to so many tokens."""
        self._constraint, self._goes_on = constraint, goes_on
        dialect = constraint.reply.dialect
        self._is_raw = bool(dialect and not all(quote.escapes for quote in dialect.syntax.strings))
        self._steered = b""

    def steered(self, is_so: bool = True) -> None:
        """Notes that the next token is not the model's own. A tag that we chose does end the value."""
        if is_so:
            self._steered = self._constraint.text

    @property
    def is_in_doubt(self) -> bool:
        """Whether a string has just ended, and nothing shows yet that the model meant it to."""
        return self._doubt(b"") is not None

    def keep(self, wanted: int) -> bool:
        """For a token that the grammar refuses. True if it showed that the tag was content, and was taken."""
        piece = self._constraint.vocabulary.pieces[wanted]
        if not piece or not (doubt := self._doubt(piece)):
            return False
        count, sequel, written = doubt
        more = self._goes_on(wanted, _LONGEST_SEQUEL)
        while found := sequel.match(written, partial=True):
            if not found.partial or not (piece := next(more, b"")):
                return False
            written += piece
        return self._constraint.keep_in_string(count, wanted)

    def _doubt(self, piece: bytes) -> tuple[int, regex.Pattern[bytes], bytes] | None:
        """The number of tokens before the tag, what would confirm it, and what has followed it."""
        constraint = self._constraint
        if not self._is_raw or not (found := self._last_string()):
            return None
        count, frame = found
        text = constraint.text + piece
        closer = frame.quote.closer.search(text, constraint.positions[count].offset)
        was_steered = closer and len(self._steered) >= closer.start() and text.startswith(self._steered)
        if not closer or was_steered:
            return None
        assert frame.parent and constraint.reply.dialect
        sequel, written = (
            _sequel(frame.syntax, frame.parent.kind, constraint.reply.dialect),
            text[closer.end() :],
        )
        return None if sequel.match(written) else (count, sequel, written)

    def _last_string(self) -> tuple[int, Frame] | None:
        """The latest point in a free raw string with no part of a closing tag before it."""
        positions, ends = self._constraint.positions, self._constraint.ends
        for count in range(len(positions) - 1, max(0, len(positions) - 2 * _LONGEST_SEQUEL), -1):
            frame = positions[count].frame
            if frame and frame.kind is Kind.STRING and frame.parent:
                before = positions[count - 1].frame
                if positions[count].offset == ends[count] or before is not frame:
                    is_free = any(isinstance(shape, Text) for shape in frame.candidates())
                    return (count, frame) if is_free and not frame.quote.escapes else None
        return None
