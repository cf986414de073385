"""Writes the Lark rules for a schema's values: the first layer of the guarantee."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from toolbound_grammars import deadline
from toolbound_grammars.errors import Unsatisfiable
from toolbound_grammars.numbers import Number, plain
from toolbound_grammars.patterns import Pattern
from toolbound_grammars.schema import Json
from toolbound_grammars.shapes import MOST_ORDERED_KEYS, Array, Literals, Object, Place, Shape
from toolbound_grammars.strings import Text, literal, to_json
from toolbound_grammars.validation import exact

_MOST_COUNTED = 2**16 - 1  # a larger count is left to the reader


def spelling(value: Json) -> str:
    """How the decoder writes a constant."""
    return plain(exact(value)) if type(value) is float else to_json(value)


def fingerprint(text: str) -> str:
    """A Lark rule name that no other text has."""
    return "r" + hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


@lru_cache(maxsize=4096)
def _scalar_lark(shape: Number | Text) -> str | None:
    return shape.lark()


def _repeat(expression: str, least: int, most: int | None) -> str:
    least = min(max(least, 0), _MOST_COUNTED)
    if most is None or most > _MOST_COUNTED:
        return f"({expression}){{{least},}}" if least else f"({expression})*"
    return f"({expression}){{{least},{most}}}" if most else ""


def _inner_places(shape: Shape) -> list[Place]:
    if isinstance(shape, Array):
        return [*shape.prefix, shape.rest, *filter(None, [shape.wanted])]
    if isinstance(shape, Object):
        return [*shape.members.values(), *shape.patterned.values(), *filter(None, [shape.others])]
    return []


class JsonGrammar:
    """`rules` define `start_rule`. Grammars with different prefixes can be joined, each rule once."""

    def __init__(self, root: Place, prefix: str) -> None:
        self._prefix = prefix
        self._names: dict[object, str] = {}
        self._lines: list[str] = []
        self._possible: set[Place] = set()
        places = self._reachable(root)
        # The least fixed point, so that a recursion with no way out counts as impossible.
        while sum(self._mark_if_possible(p) for p in reversed(places) if p not in self._possible):
            pass
        if root not in self._possible:
            raise Unsatisfiable("no value can satisfy the schema", self._culprit(root, set()))
        with_rules = []
        for place in filter(self._possible.__contains__, places):
            if len(place.shapes) == 1 and not isinstance(place.shapes[0], Array | Object):
                self._names[place] = self._expression(place.shapes[0])  # a rule fewer to compile
            else:
                with_rules.append(place)
        for place in with_rules:
            ways = dict.fromkeys(
                self._expression(shape) for shape in place.shapes if self._is_possible(shape)
            )
            self._lines.append(f"{self._name(place)}: {' | '.join(ways)}")
        self.start_rule, self.rules = self._name(root), tuple(dict.fromkeys(self._lines))

    @staticmethod
    def _reachable(root: Place) -> list[Place]:
        places, seen = [root], {root}
        for place in places:
            for inner in (inner for shape in place.shapes for inner in _inner_places(shape)):
                if inner not in seen:
                    seen.add(inner)
                    places.append(inner)
        return places

    def _mark_if_possible(self, place: Place) -> bool:
        deadline.check()
        if any(map(self._is_possible, place.shapes)):
            self._possible.add(place)
        return place in self._possible

    def _is_possible(self, shape: Shape) -> bool:
        if isinstance(shape, Number | Text):
            return _scalar_lark(shape) is not None
        if isinstance(shape, Array):
            most = self._most_items(shape)
            fits = most is None or max(shape.least, shape.wanted_count) <= most
            return fits and (shape.wanted is None or shape.wanted in self._possible)
        if isinstance(shape, Object):
            if not all(shape.members[key] in self._possible for key in shape.required):
                return False
            if shape.most is not None and shape.most < max(shape.least, len(shape.required)):
                return False
            listed = sum(place in self._possible for place in shape.members.values())
            return shape.least <= listed or any(self._unlisted(shape))
        return True

    def _culprit(self, place: Place, seen: set[Place]) -> str:
        """The innermost required place that is impossible."""
        seen.add(place)
        for shape in place.shapes:
            needed = [shape.members[key] for key in shape.required] if isinstance(shape, Object) else []
            if isinstance(shape, Array) and shape.least:
                needed = [shape.item(0)]
            for inner in needed:
                if inner not in self._possible and inner not in seen and inner.schemas[0].path != "#":
                    return self._culprit(inner, seen)
        return place.schemas[0].path

    def _name(self, key: object) -> str:
        return self._names.setdefault(key, f"{self._prefix}_{len(self._names)}")

    def _scalar(self, expression: str) -> str:
        """Named by its content, so that all the tools of a request share one definition."""
        name = fingerprint(expression) if expression.startswith("%") else fingerprint(expression).upper()
        self._lines.append(f"{name}: {expression}")
        return name

    def _member(self, key: str, place: Place) -> str:
        member = f'{key} ": " {self._name(place)}'
        self._lines.append(f"{fingerprint(member)}: {member}")
        return fingerprint(member)

    def _expression(self, shape: Shape) -> str:
        if isinstance(shape, Literals):
            return self._scalar(" | ".join(literal(spelling(value)) for value in shape.values))
        if isinstance(shape, Array):
            return self._array(shape)
        if isinstance(shape, Object):
            return self._object(shape)
        expression = _scalar_lark(shape)
        assert expression
        return self._scalar(expression)

    def _most_items(self, array: Array) -> int | None:
        limits = [] if array.most is None else [array.most]
        limits += [
            index for index, place in enumerate([*array.prefix, array.rest]) if place not in self._possible
        ]
        choices = [shape for shape in array.rest.shapes if isinstance(shape, Literals)]
        if array.unique and len(choices) == len(array.rest.shapes):
            limits.append(len(array.prefix) + sum(len(shape.values) for shape in choices))
        return min(limits, default=None)

    def _array(self, array: Array) -> str:
        most = self._most_items(array)
        if array.wanted:
            return self._array_containing(array, array.wanted, most)
        head = (array.prefix or [array.rest])[:most]
        tail = ""
        if most is None or most > len(head):
            more = None if most is None else most - len(head)
            tail = _repeat(f'", " {self._name(array.rest)}', array.least - len(head), more)
        for index in reversed(range(len(head))):
            # One rule per item, because llguidance limits how deeply brackets nest.
            items = f"""{'", " ' * bool(index)}{self._name(head[index])} {tail}"""
            self._lines.append(f"{self._name((array, index))}: {items}")
            tail = self._name((array, index)) + "?" * (index >= array.least)
        return f'"[" {tail} "]"'

    def _array_containing(self, array: Array, wanted: Place, most: int | None) -> str:
        """Counts the items that `contains` asks for in the low 16 bits, and all others in the next 16."""
        name, count = self._name(array), min(array.wanted_count, _MOST_COUNTED)
        hit, other = self._name(wanted), self._name(array.rest)
        room = None if most is None or most > _MOST_COUNTED else most - count
        enough = f"and(ge([0:16], {count}), ge([16:32], {min(max(array.least - count, 0), _MOST_COUNTED)}))"
        ways = [f'"]" %if {enough}', f'", " {hit} {name}::incr([0:16]) %if lt([0:16], {count})']
        ways.append(f'", " {other} {name}::incr([16:32])' + f" %if lt([16:32], {room})" * (room is not None))
        self._lines.append(f"{name}::_ : " + "\n | ".join(ways))
        return f'"[" {hit} {name}::0x1' + f' | "[" {other} {name}::0x10000' * (room != 0)

    def _unlisted(self, shape: Object) -> Iterator[tuple[str, Place]]:
        """The keys beyond the listed ones, as Lark, each with its value's place."""
        kinds: list[tuple[tuple[Pattern, ...], tuple[Pattern, ...], Place | None]]
        kinds = [((pattern,), (), place) for pattern, place in shape.patterned.items()]
        kinds.append(((), tuple(shape.patterned), shape.others))
        for matching, not_matching, place in kinds:
            if place is None or place not in self._possible:
                continue
            for names in shape.names.shapes:
                if isinstance(names, Literals):
                    keys = [key for key in names.values if key not in shape.members]
                    keys = [k for k in keys if all(p.search(k) for p in matching)]
                    keys = [k for k in keys if not any(p.search(k) for p in not_matching)]
                    if keys:
                        yield " | ".join(literal(to_json(key)) for key in keys), place
                elif isinstance(names, Text):
                    narrowed = replace(
                        names,
                        matching=names.matching + matching,
                        not_matching=names.not_matching + not_matching,
                        other_than=(*names.other_than, *shape.members),
                    )
                    if expression := _scalar_lark(narrowed):
                        yield expression, place

    def _object(self, shape: Object) -> str:
        """Keys in any order, each once: a rule's parameter has one bit for each key that was written."""
        if shape.most == 0:
            return '"{" "}"'
        optional = [
            k for k, place in shape.members.items() if k not in shape.required and place in self._possible
        ]
        members = [self._member(literal(to_json(k)), shape.members[k]) for k in shape.required + optional]
        tracked = members[:MOST_ORDERED_KEYS]
        loose = members[MOST_ORDERED_KEYS:]
        loose += [self._member(self._scalar(key), place) for key, place in self._unlisted(shape)]
        ways = ['"{" "}"'] * (not shape.required and not shape.least)
        name, free = self._name(shape), self._name((shape, "free"))
        if loose:
            self._lines.append(f"{free}: {' | '.join(loose)}")
        if tracked:
            more = f'(", " {free})* ' * bool(loose)
            self._lines.append(f"{name}::_ : " + "\n | ".join(self._after_member(shape, name, tracked, more)))
            room = shape.most is None or shape.most > len(shape.required)
            first = tracked if room else tracked[: len(shape.required)]
            ways += [f'"{{" {member} {more}{name}::{hex(1 << bit)}' for bit, member in enumerate(first)]
            ways += [f'"{{" {free} {more}{name}::0x0'] * bool(loose)
        elif loose:
            more = _repeat(f'", " {free}', shape.least - 1, shape.most and shape.most - 1)
            ways.append(f'"{{" {free} {more} "}}"')
        return " | ".join(ways)

    @staticmethod
    def _after_member(shape: Object, name: str, members: list[str], more: str) -> Iterator[str]:
        required = min(len(shape.required), len(members))
        done = f"is_ones([0:{required}])" if required else "true"
        if shape.least > required and not more:
            done = f"and({done}, bit_count_ge(_, {shape.least}))"
        yield f'"}}" %if {done}'
        for bit, member in enumerate(members):
            condition = f"bit_clear({bit})"
            if bit >= required and shape.most is not None and shape.most < len(members):
                condition = f"and({condition}, bit_count_lt([{required}:64], {shape.most - required}))"
            yield f'", " {member} {more}{name}::set_bit({bit}) %if {condition}'
