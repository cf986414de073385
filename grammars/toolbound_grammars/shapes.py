"""What a schema lets the decoder write at each place. The grammar and the reader both work from this."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any

from toolbound_grammars.errors import SchemaError, Violation
from toolbound_grammars.logic import LOOSENED, Conjunction, Logic, types_of
from toolbound_grammars.numbers import Bound, Number
from toolbound_grammars.patterns import Pattern
from toolbound_grammars.schema import ANY, NOTHING, Json, Schema, enum_of, identity
from toolbound_grammars.strings import Text
from toolbound_grammars.validation import exact, find_violation, named_schemas

MOST_SHAPES = 20_000
MOST_ORDERED_KEYS = 64  # llguidance's rule parameter has 64 bits
# Keywords that can fail, or call for a fresh value, after all the members of a container have passed.
_JUDGED_LATE = {"not", "oneOf", "if", "contains", "unevaluatedItems", "unevaluatedProperties"}
_JUDGED_LATE |= {"minProperties", "maxProperties"}


@dataclass(eq=False)
class Literals:
    values: list[Json]


@dataclass(eq=False)
class Array:
    prefix: list["Place"]
    rest: "Place"
    least: int
    most: int | None
    unique: bool
    wanted: "Place | None" = None
    """Under `contains`, what `wanted_count` of the items must be."""
    wanted_count: int = 0

    def item(self, index: int) -> "Place":
        return self.prefix[index] if index < len(self.prefix) else self.rest


@dataclass(eq=False)
class Object:
    schemas: Conjunction
    members: dict[str, "Place"]
    required: list[str]
    least: int
    most: int | None
    names: "Place"
    patterned: dict[Pattern, "Place"] = field(default_factory=dict)
    others: "Place | None" = None
    """The value of a key that is neither listed nor patterned; None if there may be no such key."""

    def admits_unlisted(self, key: str) -> bool:
        has_room = self.others is not None or any(pattern.search(key) for pattern in self.patterned)
        return has_room and not self.names.violation(key)


Shape = Literals | Number | Text | Array | Object


class Place:
    """A position in a value, with all the schemas that apply there."""

    def __init__(self, shapes: "Shapes", schemas: Conjunction) -> None:
        self._shapes, self.schemas = shapes, schemas
        self.alternatives = shapes.logic.alternatives(schemas)
        self._own_shapes: list[Shape] | None = None

    @property
    def shapes(self) -> list[Shape]:
        """Lazy, because schemas recur. Python 3.11's cached_property would lock out all other requests."""
        if self._own_shapes is None:
            self._own_shapes = self._shapes.of(self)
        return self._own_shapes

    @cached_property
    def judged_late(self) -> bool:
        return any(
            schema is LOOSENED or schema.keys() & _JUDGED_LATE
            for each in self.alternatives
            for schema in each
        ) or any(isinstance(s, Array) and (s.unique or s.most is not None) for s in self.shapes)

    def violation(self, value: Json) -> Violation | None:
        return find_violation(self.schemas, value)

    def member(self, shape: Object, key: str) -> "Place":
        return shape.members.get(key) or self._shapes.place(_member_schemas(shape.schemas, key))


def _values(schemas: Conjunction, keyword: str) -> list[Any]:
    return [schema[keyword] for schema in schemas if keyword in schema]


def _counts(schemas: Conjunction, noun: str) -> tuple[int, int | None]:
    return max(_values(schemas, f"min{noun}"), default=0), min(_values(schemas, f"max{noun}"), default=None)


def _member_schemas(schemas: Conjunction, key: str) -> Iterator[Schema]:
    for schema in schemas:
        yield from named_schemas(schema, key) or [schema.get("additionalProperties", ANY)]


def _only(value: Json) -> Schema:
    return Schema(enum=enum_of([value]))


def _spelled_out(value: list[Json] | dict[str, Json]) -> Schema:
    """A constant container as a schema, so that its keys too may come in any order."""
    if isinstance(value, list):
        return Schema(type=["array"], prefixItems=[*map(_only, value)], items=NOTHING, minItems=len(value))
    members = {key: _only(member) for key, member in value.items()}
    return Schema(type=["object"], properties=members, required=list(value), additionalProperties=NOTHING)


class Shapes:
    """With `closed`, an object that lists properties and is silent on other keys gets no invented ones."""

    def __init__(self, root: Schema, closed: bool) -> None:
        self.logic, self._closed = Logic(), closed
        self._places: dict[frozenset[Schema | str], Place] = {}
        self._count = 0
        self.root = Place(self, (root,))

    def place(self, schemas: Iterable[Schema]) -> Place:
        distinct = tuple(dict.fromkeys(schema for schema in schemas if schema))
        # Most places only name a type, and can then be one.
        is_bare = len(distinct) == 1 and distinct[0].keys() == {"type"}
        key = frozenset(distinct[0]["type"] if is_bare else distinct)
        return self._places.get(key) or self._places.setdefault(key, Place(self, distinct))

    def of(self, place: Place) -> list[Shape]:
        self._count += len(place.alternatives)
        if self._count > MOST_SHAPES:
            raise SchemaError(f"the schema unfolds into more than {MOST_SHAPES} shapes", "#")
        shapes = [shape for schemas in place.alternatives for shape in self._of_conjunction(schemas, place)]
        if constants := [value for shape in shapes if isinstance(shape, Literals) for value in shape.values]:
            shapes = [Literals(constants), *(shape for shape in shapes if not isinstance(shape, Literals))]
        objects = [shape for shape in shapes if isinstance(shape, Object)]
        if 1 < len(objects) <= MOST_ORDERED_KEYS:
            self._lend_keys(objects)
        return shapes

    def _of_conjunction(self, schemas: Conjunction, place: Place) -> Iterator[Shape]:
        if enums := _values(schemas, "enum"):
            # Holding each branch's constants to a long list of branches would take quadratic time.
            short = [s for s in schemas if len(s.get("oneOf", ())) + len(s.get("anyOf", ())) <= 16]
            values = [value for value in min(enums, key=len).values() if not find_violation(short, value)]
            if scalars := [value for value in values if not isinstance(value, list | dict)]:
                yield Literals(scalars)
            for value in values:
                if isinstance(value, list | dict):
                    yield from self._of_conjunction((_spelled_out(value),), place)
            return
        types = types_of(schemas)
        unwanted = {key: value for values in _values(schemas, "otherThan") for key, value in values.items()}
        words = [*[None] * ("null" in types), *[True, False] * ("boolean" in types)]
        if words := [word for word in words if identity(word) not in unwanted]:
            yield Literals(words)
        if "integer" in types:
            yield _number(schemas, "number" not in types)
        if "string" in types:
            yield Text(
                *_counts(schemas, "Length"),
                matching=tuple(_values(schemas, "pattern")),
                not_matching=tuple(_values(schemas, "notMatching")),
                other_than=tuple(value for value in unwanted.values() if isinstance(value, str)),
                formats=tuple(_values(schemas, "format")),
            )
        if "array" in types:
            yield self._array(schemas, place)
        if "object" in types:
            yield self._object(schemas, place)

    def _unevaluated(self, place: Place, keyword: str, evaluating: set[str]) -> list[Schema]:
        """What `keyword` demands of everything unlisted, if nothing else at this place can evaluate that."""
        schemas = {schema for each in place.alternatives for schema in each}
        holders = [schema for schema in schemas if keyword in schema]
        if len(holders) != 1 or LOOSENED in schemas or any(schema.keys() & evaluating for schema in schemas):
            return []
        return [holders[0][keyword]] if all(holders[0] in each for each in place.alternatives) else []

    def _array(self, schemas: Conjunction, place: Place) -> Array:
        def at(index: int) -> list[Schema]:
            return [
                s["prefixItems"][index] if index < len(s.get("prefixItems", ())) else s.get("items", ANY)
                for s in schemas
            ]

        listed = max(map(len, _values(schemas, "prefixItems")), default=0)
        rest = at(listed)
        if len(place.alternatives) == 1:
            rest += self._unevaluated(place, "unevaluatedItems", {"items", "contains"})
        prefix = [self.place(at(index)) for index in range(listed)]
        array = Array(
            prefix, self.place(rest), *_counts(schemas, "Items"), any(_values(schemas, "uniqueItems"))
        )
        if NOTHING in rest:
            array.most = listed if array.most is None else min(array.most, listed)
        asking = [schema for schema in schemas if "contains" in schema and schema.get("minContains", 1)]
        if asking and not prefix:
            array.wanted = self.place([*rest, asking[0]["contains"]])
            array.wanted_count = asking[0].get("minContains", 1)
        return array

    def _object(self, schemas: Conjunction, place: Place) -> Object:
        required = list(dict.fromkeys(key for keys in _values(schemas, "required") for key in keys))
        listed = dict.fromkeys([*(key for keys in _values(schemas, "properties") for key in keys), *required])
        names = self.place([Schema(type=["string"]), *_values(schemas, "propertyNames")])
        members = {key: self.place(_member_schemas(schemas, key)) for key in listed}
        if _values(schemas, "propertyNames"):
            members |= {key: self.place([NOTHING]) for key in listed if names.violation(key)}
        shape = Object(schemas, members, required, *_counts(schemas, "Properties"), names)
        for schema in schemas:
            for pattern, member in schema.get("patternProperties", {}).items():
                # What another schema's patterns say about the same key is left to the reader.
                others = [s for s in schemas if "patternProperties" not in s]
                shape.patterned[pattern] = self.place(
                    [member, *_values(tuple(others), "additionalProperties")]
                )
        if not self._is_closed(shape, place):
            evaluating = {"additionalProperties"} | (
                {"patternProperties"} if place.alternatives[1:] else set()
            )
            unevaluated = self._unevaluated(place, "unevaluatedProperties", evaluating)
            rest = [*_values(schemas, "additionalProperties"), *unevaluated]
            shape.others = None if NOTHING in rest else self.place(rest)
        return shape

    def _is_closed(self, shape: Object, place: Place) -> bool:
        speaks = {"additionalProperties", "unevaluatedProperties", "propertyNames"}
        if not self._closed or any(schema.keys() & speaks for schema in shape.schemas):
            return False
        if shape.least > len(shape.members) and not shape.patterned:
            return False
        return place is self.root or any(s.describes and s.get("properties") for s in shape.schemas)

    def _lend_keys(self, objects: list[Object]) -> None:
        """A value may meet several branches at once, so a key that one lists stays writable in the others."""
        own = {shape: dict(shape.members) for shape in objects}
        for shape in objects:
            if shape.others is not None or NOTHING in _values(shape.schemas, "additionalProperties"):
                continue
            for lender in objects:
                lent = {key: place for key, place in own[lender].items() if key not in shape.members}
                if lent and not _told_apart(own[shape], own[lender]):
                    for key, place in lent.items():
                        if NOTHING not in place.schemas:
                            shape.members[key] = self.place(
                                [*place.schemas, *_member_schemas(shape.schemas, key)]
                            )


def _told_apart(first: dict[str, Place], second: dict[str, Place]) -> bool:
    """Whether some key has constants in both, and none in common."""

    def constants(place: Place) -> set[object] | None:
        enums = [_values(each, "enum") for each in place.alternatives]
        return {key for each in enums for key in each[0]} if enums and all(enums) else None

    pairs = ((constants(first[key]), constants(second[key])) for key in first.keys() & second.keys())
    return any(ours and theirs and not ours & theirs for ours, theirs in pairs)


def _number(schemas: Conjunction, whole: bool) -> Number:
    def bounds(inclusive: str, exclusive: str) -> list[Bound]:
        return [Bound(exact(v), k == inclusive) for k in (inclusive, exclusive) for v in _values(schemas, k)]

    low = max(bounds("minimum", "exclusiveMinimum"), key=lambda b: (b.value, not b.inclusive), default=None)
    high = min(bounds("maximum", "exclusiveMaximum"), key=lambda b: (b.value, b.inclusive), default=None)
    return Number.of(low, high, [*map(exact, _values(schemas, "multipleOf")), *[Fraction(1)] * whole])
