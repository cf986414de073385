"""Tells the tag that ends a raw string from the same tag inside it, by what the model writes next."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import regex

from toolbound.decoding.listening import Listener
from toolbound_grammars import Constraint, Dialect
from toolbound_grammars.loose import Heard
from toolbound_grammars.reader import Frame, Kind
from toolbound_grammars.strings import Text
from toolbound_grammars.syntax import Syntax

_FURTHEST_BACK = 48  # tokens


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


@dataclass(frozen=True)
class TagIsContent:
    """All after the reply's first `count` tokens, and `token`, belongs to the string that they stand in."""

    count: int
    token: int


class _Doubt(NamedTuple):
    tokens_before: int
    sequel: regex.Pattern[bytes]
    """What would confirm the tag."""
    end: int


def is_in_doubt(constraint: Constraint, imposed: int) -> bool:
    """Whether a string has just ended, and nothing shows yet that the model meant it to.

    A tag that begins at or before the offset `imposed` is not the model's own, and does end the value.
    """
    return _doubt(constraint, imposed, constraint.text) is not None


def as_content(constraint: Constraint, imposed: int, refused: int, listener: Listener) -> TagIsContent | None:
    """Whether a refused token shows that the tag before it was content."""
    piece = constraint.vocabulary.pieces[refused]
    if not piece or not (doubt := _doubt(constraint, imposed, constraint.text + piece)):
        return None
    while found := doubt.sequel.match(listener.text, doubt.end, partial=True):
        if not found.partial or listener.heard is not Heard.SO_FAR:
            return None
        listener.hear_more()
    return (
        TagIsContent(doubt.tokens_before, refused)
        if constraint.may_keep_in_string(doubt.tokens_before, refused)
        else None
    )


def _doubt(constraint: Constraint, imposed: int, text: bytes) -> _Doubt | None:
    dialect = constraint.reply.dialect
    if not dialect or all(quote.escapes for quote in dialect.syntax.strings):
        return None
    if not (found := _last_string(constraint)):
        return None
    count, frame = found
    closer = frame.quote.closer.search(text, constraint.positions[count].offset)
    if not closer or closer.start() <= imposed:
        return None
    assert frame.parent
    sequel = _sequel(frame.syntax, frame.parent.kind, dialect)
    return None if sequel.match(text, closer.end()) else _Doubt(count, sequel, closer.end())


def _last_string(constraint: Constraint) -> tuple[int, Frame] | None:
    """The latest point in a free raw string with no part of a closing tag before it."""
    positions, ends = constraint.positions, constraint.ends
    for count in range(len(positions) - 1, max(0, len(positions) - _FURTHEST_BACK), -1):
        frame = positions[count].frame
        if frame and frame.kind is Kind.STRING and frame.parent:
            before = positions[count - 1].frame
            if positions[count].offset == ends[count] or before is not frame:
                is_free = any(isinstance(shape, Text) for shape in frame.candidates())
                return (count, frame) if is_free and not frame.quote.escapes else None
    return None
