"""Reads a value as it is written and checks each part once it is complete: the second layer.

A position is an immutable `Frame`, so stepping back, or trying a token out, costs nothing.
"""

import ast
import json
import math
import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

from toolbound_grammars.bounds import has_room, string_constants, takes_strings
from toolbound_grammars.errors import TOO_SLOW, Violation
from toolbound_grammars.schema import Json, identity, pointer_step
from toolbound_grammars.shapes import Array, Object, Place, Shape
from toolbound_grammars.strings import Text
from toolbound_grammars.syntax import JSON, JSON_STRING, WORDS, Quote, Syntax, held_back, to_json

DEEPEST = 64
_LONGEST_ESCAPE = 12
_BARE = re.compile(rb"[-+.\w]*")
_WORDS = {word.encode(): value for word, value in WORDS.items()}
_NUMBER = re.compile(rb"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?")
_RAW_CHARACTER = re.compile(rb"[^\x80-\xbf]")
_ESCAPED_CHARACTER = re.compile(rb"\\u[dD][89abAB].{0,8}|\\u.{0,4}|\\x.{0,2}|\\.?|[^\x80-\xbf]", re.DOTALL)


class Kind(Enum):
    AWAITED = auto()
    """A value that has not begun."""
    BARE = auto()
    """A number, true, false or null."""
    STRING = auto()
    KEY = auto()
    ARRAY = auto()
    OBJECT = auto()


class Frame(NamedTuple):
    kind: Kind
    start: int
    places: tuple[Place, ...]
    """The value must suit one of these."""
    syntax: Syntax
    parent: "Frame | None" = None
    depth: int = 0
    mark: int = 0
    """Where a string's content begins, or a container's last member ended."""
    quote: Quote = JSON_STRING
    shapes: tuple[Shape, ...] = ()
    """For a container, those that its members so far have left open."""
    members: Any = None
    """The last key and value, and the same for those before them."""
    seen: frozenset[object] = frozenset()
    """An object's keys, or the items of an array that wants them unique."""
    size: int = 0
    key: str = ""
    key_start: int = 0
    lead: int = 0
    """Where the text that leads up to a value begins: after its key, or after the item before it."""
    last: "Frame | None" = None
    """A container's last member, as it stood just before it ended."""

    @classmethod
    def awaiting(cls, root: Place, offset: int, syntax: Syntax = JSON) -> "Frame":
        return cls(Kind.AWAITED, offset, (root,), syntax, lead=offset)

    def outwards(self) -> Iterator["Frame"]:
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.parent

    def candidates(self) -> list[Shape]:
        return [shape for place in self.places for shape in place.shapes]

    @property
    def path(self) -> str:
        return self.violation("", "").path

    @property
    def owed(self) -> str:
        """The tag that follows an object's last member, if that member did not end with it."""
        return self.syntax.others.close if self.last and self.last.kind is not Kind.STRING else ""

    def violation(self, keyword: str, message: str, inner_path: str = "") -> Violation:
        path, starts = inner_path, [self.start]
        for outer in self.parent.outwards() if self.parent else ():
            if outer.kind is Kind.ARRAY:
                path = pointer_step(outer.size) + path
            elif self.kind is not Kind.KEY or outer is not self.parent:
                path = pointer_step(outer.key) + path
                starts.append(outer.key_start)
            starts.append(outer.start)
        return Violation(keyword, message, path, tuple(starts))


class Finished(NamedTuple):
    value: Json
    start: int


Step = tuple[Frame | Finished, int]


def read(frame: Frame, text: bytes, offset: int) -> Step:
    """Goes on from `offset` as far as it can. Raises Violation, or ValueError for malformed text."""
    try:
        while True:
            position, end = _STEPS[frame.kind](frame, text, offset)
            if isinstance(position, Finished) or (position is frame and end == offset):
                return position, end
            frame, offset = position, end
    except TimeoutError:
        raise frame.violation("timeout", TOO_SLOW) from None


def _ahead(text: bytes, offset: int, options: Iterable[str]) -> tuple[str | None, int]:
    """The longest option that stands at `offset`, and its end; None while more text could change that."""
    best: tuple[str | None, int] = (None, -1)
    for option in options:
        spelled = option.encode()
        there = text[offset : offset + len(spelled)]
        if there == spelled:
            best = max(best, (option, offset + len(spelled)), key=lambda each: each[1])
        elif spelled.startswith(there):
            return None, offset
    if best[0] is None:
        raise ValueError("malformed text")
    return best


def _begin(frame: Frame, text: bytes, offset: int) -> Step:
    syntax = frame.syntax
    if frame.parent is None and syntax.inner:
        opener, end = _ahead(text, offset, [syntax.open])
        return (frame if opener is None else _container(frame, Kind.OBJECT, offset, end, syntax)), end
    if syntax.comma and text.startswith(b" ", offset):
        return frame, offset + 1
    quotes = {
        q.open: q for q in syntax.strings if not syntax.is_undecided(q) or takes_strings(frame.candidates())
    }
    opener, end = _ahead(text, offset, [*quotes, syntax.others.open])
    if opener in quotes:
        return frame._replace(kind=Kind.STRING, start=offset, mark=end, quote=quotes[opener]), end
    if opener is None or end == len(text):
        return frame, offset
    if text[end] not in b"[{":
        return frame._replace(kind=Kind.BARE, start=end), end
    kind = Kind.ARRAY if text[end] == ord("[") else Kind.OBJECT
    return _container(frame, kind, end, end + 1, syntax.nested), end + 1


def _container(frame: Frame, kind: Kind, start: int, end: int, syntax: Syntax) -> Frame:
    sort = Array if kind is Kind.ARRAY else Object
    shapes = tuple(shape for shape in frame.candidates() if isinstance(shape, sort))
    frame = frame._replace(kind=kind, start=start, mark=end, shapes=shapes, syntax=syntax)
    if frame.depth >= DEEPEST:
        raise frame.violation("depth", f"values may be nested at most {DEEPEST} deep")
    return frame


def _in_bare(frame: Frame, text: bytes, offset: int) -> Step:
    found = _BARE.match(text, frame.start)
    assert found
    source, end = found[0], found.end()
    if source in _WORDS:
        return close(frame, _WORDS[source], end), end
    if end == len(text):
        return frame, end
    value = json.loads(source) if len(source) < 1000 else math.inf
    if isinstance(value, float) and math.isinf(value):
        raise frame.violation("type", "the number is too large")
    return close(frame, value, end), end


def _in_string(frame: Frame, text: bytes, offset: int) -> Step:
    quote, end = frame.quote, None
    if quote.escapes:
        body = quote.body.match(text, offset)
        assert body
        content_end = body.end()
        if text.startswith(quote.close.encode(), content_end):
            end = content_end + len(quote.close)
        known_end = content_end if text.startswith(quote.open.encode(), content_end) else len(text)
    else:
        closers = (c for c in quote.closer.finditer(text, offset) if not _is_in_constant(frame, text, c))
        if closer := next(closers, None):
            content_end, end = closer.span()
        else:
            content_end = max(offset, len(text) - held_back(text, quote.endings))
        known_end = content_end
    if end is None:
        _check_length(frame, text[frame.mark : known_end])
        return frame, content_end
    content = text[frame.mark : content_end]
    if frame.kind is Kind.KEY:
        return _close_key(frame, quote.read(content), end), end
    _check_length(frame, content)
    return close(frame, _string_value(frame, content), end), end


def _is_in_constant(frame: Frame, text: bytes, closer: re.Match[bytes]) -> bool:
    """A listed key or an enum's value may itself hold the closing tag."""
    if frame.kind is Kind.KEY:
        assert frame.parent
        constants = [key for s in frame.parent.shapes if isinstance(s, Object) for key in s.members]
    else:
        constants = string_constants(frame.candidates())
    if not constants or text[frame.mark : closer.start()].decode() in constants:
        return False
    return any(constant.encode().startswith(text[frame.mark : closer.end()]) for constant in constants)


def _string_value(frame: Frame, content: bytes) -> Json:
    """Where nothing marks a string, `3` is a number if the schema takes one, and text otherwise."""
    text = frame.quote.read(content)
    if not frame.syntax.is_undecided(frame.quote) or not _may_be_other(frame, content):
        return text
    try:
        other = _WORDS[content] if content in _WORDS else json.loads(content)
    except (ValueError, RecursionError):
        if frame.syntax.nested is JSON or content[:1] not in b"[{":
            return text
        try:
            other = ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return text
    try:
        other = json.loads(json.dumps(other, allow_nan=False))
    except (ValueError, TypeError, RecursionError):
        return text
    is_text = all(p.violation(other) for p in frame.places) and not all(
        p.violation(text) for p in frame.places
    )
    return text if is_text else other


def _may_be_other(frame: Frame, content: bytes) -> bool:
    """Whether content that nothing marks as a string can be, or become, another sort of value."""
    if all(isinstance(shape, Text) for shape in frame.candidates()):
        return False
    is_scalar = _NUMBER.fullmatch(content + b"0" * content.endswith((b"-", b".")))
    return bool(is_scalar or content[:1] in b"[{" or any(word.startswith(content) for word in _WORDS))


def _check_length(frame: Frame, content: bytes) -> None:
    shapes = frame.candidates()
    limits = [math.inf if shape.most is None else shape.most for shape in shapes if isinstance(shape, Text)]
    if limits and len(content) > max(limits):
        if frame.syntax.is_undecided(frame.quote) and _may_be_other(frame, content):
            return
        most = max([*limits, *map(len, string_constants(shapes))])
        if len((_ESCAPED_CHARACTER if frame.quote.escapes else _RAW_CHARACTER).findall(content)) > most:
            raise frame.violation("maxLength", f"it may have at most {most} characters")


def _in_array(frame: Frame, text: bytes, offset: int) -> Step:
    byte = text[offset : offset + 1]
    if byte in b" ":
        return frame, offset + len(byte)
    if byte == b"]":
        return close(frame, [value for _, value in members(frame)], offset + 1), offset + 1
    return next_item(frame), offset + (byte == b",")


def next_item(frame: Frame) -> Frame:
    """The place of an array's next item. Raises Violation if there is no room for one."""
    roomy = tuple(s for s in frame.shapes if isinstance(s, Array) and has_room(s, frame.size))
    if frame.shapes and not roomy:
        raise frame.violation("maxItems", f"it may have at most {frame.size} items")
    places = tuple(dict.fromkeys(shape.item(frame.size) for shape in roomy))
    parent = frame._replace(shapes=roomy)
    return Frame(Kind.AWAITED, frame.mark, places, frame.syntax, parent, frame.depth + 1, lead=frame.mark)


def _in_object(frame: Frame, text: bytes, offset: int) -> Step:
    syntax = frame.syntax
    keys = {quote.open: quote for quote in syntax.keys}
    skipped = [each for each in (*syntax.comma, syntax.others.close) if each]
    found, end = _ahead(text, offset, [syntax.close, *skipped, *keys])
    if found is None:
        return frame, offset
    if found == syntax.close:
        return close(frame, dict(members(frame)), end), end
    if (
        (found == "," or found in keys)
        and frame.shapes
        and not any(has_room(s, frame.size) for s in frame.shapes)
    ):
        raise frame.violation("maxProperties", f"it may have at most {frame.size} properties")
    if found in keys:
        return Frame(Kind.KEY, offset, (), syntax, frame, frame.depth + 1, end, keys[found]), end
    return frame, end


def members(container: Frame) -> list[tuple[str, Json]]:
    found, link = [], container.members
    while link:
        key, value, link = link
        found.append((key, value))
    return found[::-1]


def _inner_place(container: Frame, shape: Shape) -> Place:
    if isinstance(shape, Array):
        return shape.item(container.size)
    assert isinstance(shape, Object)
    return container.places[0].member(shape, container.key)


def _close_key(frame: Frame, key: str, end: int) -> Frame:
    assert frame.parent
    if key in frame.parent.seen:
        raise frame.violation("properties", f"the property {key!r} is repeated")
    shapes = tuple(
        s
        for s in frame.parent.shapes
        if isinstance(s, Object) and (key in s.members or s.admits_unlisted(key))
    )
    if not shapes:
        raise frame.violation("propertyNames", f"the property {key!r} is not allowed")
    parent = frame.parent._replace(
        shapes=shapes, key=key, key_start=frame.start, seen=frame.parent.seen | {key}
    )
    places = tuple(dict.fromkeys(_inner_place(parent, shape) for shape in shapes))
    return Frame(Kind.AWAITED, end, places, frame.syntax, parent, frame.depth, lead=end)


def _first_fault(frame: Frame, faults: dict[Place, Violation | None]) -> Violation | None:
    if not (faults and all(faults.values())):
        return None
    first = next(filter(None, faults.values()))
    return frame.violation(first.keyword, first.message, first.path)


def fault(frame: Frame, value: Json) -> Violation | None:
    """Why the value may not stand in the frame's place. Raises TimeoutError."""
    return _first_fault(frame, {place: place.violation(value) for place in frame.places})


def lacks_items(frame: Frame) -> bool:
    return any(isinstance(shape, Array) and frame.size < shape.least for shape in frame.shapes)


def is_repeated(frame: Frame, value: Json) -> bool:
    """Whether the value is already among the items of an array that wants them unique."""
    return bool(frame.parent and frame.parent.kind is Kind.ARRAY and identity(value) in frame.parent.seen)


def close(frame: Frame, value: Json, end: int) -> Frame | Finished:
    """Ends a value. Raises Violation."""
    faults = {place: place.violation(value) for place in frame.places}
    if violation := _first_fault(frame, faults):
        raise violation
    parent = frame.parent
    if parent is None:
        return Finished(value, frame.start)
    shapes = tuple(shape for shape in parent.shapes if not faults[_inner_place(parent, shape)])
    seen = parent.seen
    if any(isinstance(shape, Array) and shape.unique for shape in shapes):
        if identity(value) in seen:
            shapes = tuple(shape for shape in shapes if isinstance(shape, Array) and not shape.unique)
            if not shapes:
                raise frame.violation("uniqueItems", f"{to_json(value):.80} is already in the list")
        seen |= {identity(value)}
    linked = (parent.key, value, parent.members)
    return parent._replace(
        shapes=shapes, seen=seen, size=parent.size + 1, members=linked, mark=end, last=frame
    )


_STEPS = {
    Kind.AWAITED: _begin,
    Kind.BARE: _in_bare,
    Kind.STRING: _in_string,
    Kind.KEY: _in_string,
    Kind.ARRAY: _in_array,
    Kind.OBJECT: _in_object,
}


def settled(frame: Frame, text: bytes) -> int:
    """How much of the text nothing can take back any more."""
    end = len(text)
    if frame.kind is Kind.STRING:
        end = _escape_start(text, frame.mark)
    elif frame.kind in (Kind.ARRAY, Kind.OBJECT):
        end = frame.mark
        # What follows may show that a quotation mark was content, or that a number goes on.
        if frame.last and frame.last.kind in (Kind.STRING, Kind.BARE):
            frame, end = frame.last, end - 1
    for each in frame.outwards():
        if _may_change(each):
            end = each.parent.mark if each.parent else each.lead
    return end


def _escape_start(text: bytes, mark: int) -> int:
    """An escape at the end of a string's content may still turn out to be a stray backslash."""
    at = text.find(b"\\", max(mark, len(text) - _LONGEST_ESCAPE))
    return len(text) if at < 0 else at


def _may_change(frame: Frame) -> bool:
    """Whether the value may yet be refused, and so respelled, chosen again or left out."""
    if frame.kind in (Kind.AWAITED, Kind.BARE, Kind.KEY) or any(place.judged_late for place in frame.places):
        return True
    if frame.kind is Kind.STRING:
        return Text() not in frame.candidates()
    return lacks_items(frame)
