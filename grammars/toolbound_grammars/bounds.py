"""What shapes say about the bounds of a value, and which valid value lies nearest to one beyond them."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice

from toolbound_grammars.numbers import Number, plain
from toolbound_grammars.schema import Json, identity
from toolbound_grammars.shapes import Array, Literals, Object, Place, Shape
from toolbound_grammars.strings import Text
from toolbound_grammars.validation import exact


def constants(shapes: Sequence[Shape]) -> list[Json]:
    return [value for shape in shapes if isinstance(shape, Literals) for value in shape.values]


def string_constants(shapes: Sequence[Shape]) -> list[str]:
    return [value for value in constants(shapes) if isinstance(value, str)]


def numeric_constants(shapes: Sequence[Shape]) -> list[float]:
    return [value for value in constants(shapes) if type(value) in (int, float)]


def takes_strings(shapes: Sequence[Shape]) -> bool:
    return any(isinstance(shape, Text) for shape in shapes) or bool(string_constants(shapes))


def takes_numbers(shapes: Sequence[Shape]) -> bool:
    return any(isinstance(shape, Number) for shape in shapes) or bool(numeric_constants(shapes))


def takes_sort_of(shapes: Sequence[Shape], value: Json) -> bool:
    """Whether any value of this one's JSON type can stand here."""
    if isinstance(value, list | dict):
        return any(isinstance(shape, Array if isinstance(value, list) else Object) for shape in shapes)
    if isinstance(value, bool) or value is None:
        return any(type(each) is type(value) for each in constants(shapes))
    return takes_strings(shapes) if isinstance(value, str) else takes_numbers(shapes)


def has_room(container: Shape, size: int) -> bool:
    return not isinstance(container, Array | Object) or container.most is None or size < container.most


def nearest(places: Sequence[Place], value: Json) -> list[Json]:
    """A valid value close to this one, if there is an obvious one."""
    neighbours = islice(_neighbours([shape for place in places for shape in place.shapes], value), 8)
    return list(islice((n for n in neighbours if not all(place.violation(n) for place in places)), 1))


def _neighbours(shapes: list[Shape], value: Json) -> Iterator[Json]:
    """Values that might do in place of a number, or of a list that repeats an item or lacks a constant."""
    if type(value) in (int, float):
        options = [shape.nearest(exact(value)) for shape in shapes if isinstance(shape, Number)]
        options += map(exact, numeric_constants(shapes))
        for option in sorted(options, key=lambda option: abs(option - exact(value))):
            yield json.loads(plain(option))
    elif isinstance(value, list):
        if any(isinstance(shape, Array) and shape.unique for shape in shapes):
            yield list({identity(item): item for item in value}.values())
        for wanted in (shape.wanted for shape in shapes if isinstance(shape, Array) and shape.wanted):
            yield from ([*value, constant] for constant in constants(wanted.shapes))
