"""Reads a JSON value as it is written and checks each part once it is complete: the second layer.

A position is an immutable `Frame`, so stepping back, or trying a token out, costs nothing.
"""

import json
import math
import re
from collections.abc import Iterator
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple

from toolbound_grammars.errors import Violation
from toolbound_grammars.numbers import Number, plain
from toolbound_grammars.schema import Json, identity, pointer_step
from toolbound_grammars.shapes import Array, Literals, Object, Place, Shape
from toolbound_grammars.strings import Text, to_json
from toolbound_grammars.validation import exact

DEEPEST = 64
STRING_BODY = re.compile(rb'(?:[^"\\]+|\\.)*+', re.DOTALL)
_BARE = re.compile(rb"[-+.\w]*")
_WORDS = (b"true", b"false", b"null")
_ONE_CHARACTER = re.compile(rb"\\u[dD][89abAB].{0,8}|\\u.{0,4}|\\.?|[^\x80-\xbf]", re.DOTALL)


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
    parent: "Frame | None" = None
    depth: int = 0
    shapes: tuple[Shape, ...] = ()
    """For a container, those that its members so far have left open."""
    seen: frozenset[object] = frozenset()
    """An object's keys, or the items of an array that wants them unique."""
    size: int = 0
    key: str = ""
    key_start: int = 0

    @classmethod
    def awaiting(cls, root: Place, offset: int) -> "Frame":
        return cls(Kind.AWAITED, offset, (root,))

    def outwards(self) -> Iterator["Frame"]:
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.parent

    def candidates(self) -> list[Shape]:
        return [shape for place in self.places for shape in place.shapes]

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


def read(frame: Frame, text: bytes, offset: int) -> tuple[Frame | Finished, int]:
    """Goes on from `offset` as far as it can. Raises Violation, or ValueError for text that is not JSON."""
    try:
        while offset < len(text):
            position, end = _step(frame, text, offset)
            if isinstance(position, Finished) or (position is frame and end == offset):
                return position, end
            frame, offset = position, end
    except TimeoutError:
        raise frame.violation("timeout", "checking the value against the schema took too long") from None
    return frame, offset


def _end_of(pattern: re.Pattern[bytes], text: bytes, offset: int) -> int:
    found = pattern.match(text, offset)
    return found.end() if found else offset


def _step(frame: Frame, text: bytes, offset: int) -> tuple[Frame | Finished, int]:
    if frame.kind in (Kind.STRING, Kind.KEY):
        end = _end_of(STRING_BODY, text, offset)
        if text[end : end + 1] != b'"':
            _check_length(frame, text[frame.start + 1 :])
            return frame, end
        return (_close_key if frame.kind is Kind.KEY else _close)(frame, text, end + 1), end + 1
    if frame.kind is Kind.BARE:
        end = _end_of(_BARE, text, offset)
        return (
            frame if end == len(text) and text[frame.start :] not in _WORDS else _close(frame, text, end)
        ), end
    byte = text[offset : offset + 1]
    if byte in b" :":
        return frame, offset + 1
    if frame.kind is Kind.AWAITED:
        return _open(frame, byte, offset)
    if byte in b"]}":
        return _close(frame, text, offset + 1), offset + 1
    if frame.kind is Kind.ARRAY:
        return _await_item(frame), offset + (byte == b",")
    if byte == b"," and frame.shapes and not any(_has_room(shape, frame.size) for shape in frame.shapes):
        raise frame.violation("maxProperties", f"it may have at most {frame.size} properties")
    if byte == b'"':
        return Frame(Kind.KEY, offset, (), frame, frame.depth + 1), offset + 1
    return frame, offset + 1


def _open(frame: Frame, byte: bytes, offset: int) -> tuple[Frame, int]:
    frame = frame._replace(start=offset)
    if frame.depth > DEEPEST:
        raise frame.violation("depth", f"values may be nested at most {DEEPEST} deep")
    if byte == b'"':
        return frame._replace(kind=Kind.STRING), offset + 1
    if byte not in b"[{":
        return frame._replace(kind=Kind.BARE), offset
    kind, sort = (Kind.ARRAY, Array) if byte == b"[" else (Kind.OBJECT, Object)
    return frame._replace(
        kind=kind, shapes=tuple(s for s in frame.candidates() if isinstance(s, sort))
    ), offset + 1


def _has_room(container: Shape, size: int) -> bool:
    return not isinstance(container, Array | Object) or container.most is None or size < container.most


def _await_item(array: Frame) -> Frame:
    roomy = tuple(
        shape for shape in array.shapes if isinstance(shape, Array) and _has_room(shape, array.size)
    )
    if array.shapes and not roomy:
        raise array.violation("maxItems", f"it may have at most {array.size} items")
    places = tuple(dict.fromkeys(shape.item(array.size) for shape in roomy))
    return Frame(Kind.AWAITED, array.start, places, array._replace(shapes=roomy), array.depth + 1)


def _check_length(frame: Frame, content: bytes) -> None:
    shapes = frame.candidates()
    limits = [math.inf if shape.most is None else shape.most for shape in shapes if isinstance(shape, Text)]
    if limits and len(content) > max(limits):
        constants = (value for shape in shapes if isinstance(shape, Literals) for value in shape.values)
        most = max(limits + [len(value) for value in constants if isinstance(value, str)])
        if len(_ONE_CHARACTER.findall(content)) > most:
            raise frame.violation("maxLength", f"it may have at most {most} characters")


def _inner_place(container: Frame, shape: Shape) -> Place:
    if isinstance(shape, Array):
        return shape.item(container.size)
    assert isinstance(shape, Object)
    return container.places[0].member(shape, container.key)


def _close_key(frame: Frame, text: bytes, end: int) -> Frame:
    assert frame.parent
    key, shapes = json.loads(text[frame.start : end]), frame.parent.shapes
    if key in frame.parent.seen:
        raise frame.violation("properties", f"the property {key!r} is repeated")
    shapes = tuple(
        s for s in shapes if isinstance(s, Object) and (key in s.members or s.admits_unlisted(key))
    )
    if not shapes:
        raise frame.violation("propertyNames", f"the property {key!r} is not allowed")
    parent = frame.parent._replace(
        shapes=shapes, key=key, key_start=frame.start, seen=frame.parent.seen | {key}
    )
    places = tuple(dict.fromkeys(_inner_place(parent, shape) for shape in shapes))
    return Frame(Kind.AWAITED, end, places, parent, frame.depth)


def _close(frame: Frame, text: bytes, end: int) -> Frame | Finished:
    source = text[frame.start : end]
    value = json.loads(source) if frame.kind is not Kind.BARE or len(source) < 1000 else math.inf
    if isinstance(value, float) and math.isinf(value):
        raise frame.violation("type", "the number is too large")
    faults = {place: place.violation(value) for place in frame.places}
    if faults and all(faults.values()):
        fault = next(filter(None, faults.values()))
        if frame.kind is Kind.STRING:
            _check_length(frame, source[1:-1])
        violation = frame.violation(fault.keyword, fault.message, fault.path)
        violation.nearest = _nearest(frame, value)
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
                raise frame.violation("uniqueItems", f"{source.decode():.80} is already in the list")
        seen |= {identity(value)}
    return parent._replace(shapes=shapes, seen=seen, size=parent.size + 1)


def numeric_constants(shape: Shape) -> list[float]:
    return (
        [value for value in shape.values if type(value) in (int, float)]
        if isinstance(shape, Literals)
        else []
    )


def takes_numbers(frame: Frame) -> bool:
    return any(isinstance(shape, Number) or numeric_constants(shape) for shape in frame.candidates())


def _nearest(frame: Frame, value: Json) -> bytes | None:
    for text in islice(_neighbours(frame.candidates(), value), 8):
        if not all(place.violation(json.loads(text)) for place in frame.places):
            return text.encode()
    return None


def _neighbours(shapes: list[Shape], value: Json) -> Iterator[str]:
    """Values that might do in place of a number, or of a list that lacks a constant it must contain."""
    if type(value) in (int, float):
        options = [shape.nearest(exact(value)) for shape in shapes if isinstance(shape, Number)]
        options += [exact(constant) for shape in shapes for constant in numeric_constants(shape)]
        yield from map(plain, sorted(options, key=lambda option: abs(option - exact(value))))
    elif isinstance(value, list):
        for wanted in (shape.wanted for shape in shapes if isinstance(shape, Array) and shape.wanted):
            constants = (v for shape in wanted.shapes if isinstance(shape, Literals) for v in shape.values)
            yield from (to_json([*value, constant]) for constant in constants)


def is_near_bound(frame: Frame) -> bool:
    """Whether the grammar might be about to end or bend a value against the model's will."""
    if not all(_has_room(shape, outer.size + 1) for outer in frame.outwards() for shape in outer.shapes):
        return True
    shapes = frame.candidates() if frame.kind is not Kind.OBJECT else []
    if frame.kind is Kind.STRING:
        return any(
            isinstance(shape, Text) and (shape.most is not None or shape.is_patterned) for shape in shapes
        )
    shapes += [
        inner for shape in shapes if isinstance(shape, Array) for inner in shape.item(frame.size).shapes
    ]
    return any(
        (isinstance(shape, Number) and shape.is_bounded) or numeric_constants(shape) for shape in shapes
    )


def settled(frame: Frame, end: int) -> int:
    """How much of the text no later check can take back."""
    for each in frame.outwards():
        if each.kind is Kind.AWAITED:
            continue
        in_unique = each.parent and any(isinstance(s, Array) and s.unique for s in each.parent.shapes)
        is_plain = each.kind is not Kind.STRING or Text() in each.candidates()
        if (
            in_unique
            or not is_plain
            or each.kind in (Kind.BARE, Kind.KEY)
            or any(p.judged_late for p in each.places)
        ):
            end = each.start
    return end
