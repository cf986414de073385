"""Writes the Lark rules for a schema's values: the first layer of the guarantee."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from toolbound_grammars import deadline
from toolbound_grammars.bounds import string_constants, takes_numbers, takes_strings
from toolbound_grammars.errors import Unsatisfiable
from toolbound_grammars.markup import ANYTHING, Markup, literal
from toolbound_grammars.numbers import Number
from toolbound_grammars.patterns import Pattern
from toolbound_grammars.shapes import MOST_ORDERED_KEYS, Array, Literals, Object, Place, Shape
from toolbound_grammars.strings import Text, one_of
from toolbound_grammars.syntax import JSON, JSON_STRING, Quote, Syntax

_MOST_COUNTED = 2**16 - 1  # a larger count is left to the reader
_RAW_KEY = r'/[^\x00-\x20<>{}\[\](),=:"][^\x00-\x1f<>{}\[\](),=:"]*/'
_ANY_NUMBER = Number(None, None, None)
_ANY_CONTAINER = r"/[\[{](?s:.)*/"
_NO_TOKENS = Markup()


def fingerprint(text: str) -> str:
    """A Lark rule name that no other text has."""
    return "r" + hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


@lru_cache(maxsize=4096)
def _scalar_lark(shape: Number | Text, quote: Quote = JSON_STRING) -> str | None:
    return shape.lark(quote) if isinstance(shape, Text) else shape.lark()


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


class ValueGrammar:
    """`rules` define `start_rule`. Grammars with different prefixes can be joined, each rule once."""

    def __init__(self, root: Place, prefix: str, syntax: Syntax = JSON, markup: Markup = _NO_TOKENS) -> None:
        self._prefix, self._syntax, self._markup = prefix, syntax.nested, markup
        self._comma = literal(syntax.nested.comma)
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
        self.start_rule = self._name(root)
        if syntax.inner:
            objects = (s for s in root.shapes if isinstance(s, Object) and self._is_possible(s))
            self.start_rule = self._rule(" | ".join(self._object(shape, syntax) for shape in objects))
        self.rules = tuple(dict.fromkeys(self._lines))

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

    def _terminal(self, expression: str) -> str:
        """Named by its content, so that all the tools of a request share one definition."""
        self._lines.append(f"{fingerprint(expression).upper()}: {expression}")
        return fingerprint(expression).upper()

    def _rule(self, expression: str) -> str:
        self._lines.append(f"{fingerprint(expression)}: {expression}")
        return fingerprint(expression)

    def _either(self, ways: list[str]) -> str:
        return ways[0] if len(ways) == 1 else self._rule(" | ".join(ways))

    def _expression(self, shape: Shape) -> str:
        syntax = self._syntax
        if isinstance(shape, Array):
            return self._array(shape)
        if isinstance(shape, Object):
            return self._object(shape, syntax)
        ways = [self._string([shape], q, syntax) for q in syntax.strings] if takes_strings([shape]) else []
        return self._either(ways + [self._terminal(bare) for bare in self._bare(shape, syntax)])

    @staticmethod
    def _bare(shape: Shape, syntax: Syntax) -> list[str]:
        """The expression for a shape's numbers and words, if it has any."""
        if isinstance(shape, Number):
            return [str(_scalar_lark(shape))]
        values = [v for v in shape.values if not isinstance(v, str)] if isinstance(shape, Literals) else []
        return [one_of([each for value in values for each in syntax.spellings(value)])] * bool(values)

    def _argument(self, place: Place, syntax: Syntax) -> str:
        """A value at the top of arguments that have a syntax of their own."""
        shapes = [shape for shape in place.shapes if self._is_possible(shape)]
        has_strings = takes_strings(shapes)
        ways = [self._string(shapes, quote, syntax) for quote in syntax.strings if has_strings]
        if has_strings and any(map(syntax.is_undecided, syntax.strings)):
            return self._either(ways)
        if scalars := " | ".join(f"({bare})" for shape in shapes for bare in self._bare(shape, syntax)):
            is_tagged = bool(syntax.others.close)
            ways.append(self._enclosed(syntax.others, scalars) if is_tagged else self._terminal(scalars))
        if containers := [self._expression(s) for s in shapes if isinstance(s, Array | Object)]:
            around = [self._markup.fixed(text) for text in (syntax.others.open, syntax.others.close)]
            ways.append(self._rule(f" ({' | '.join(containers)}) ".join(around)))
        return self._either(ways)

    def _string(self, shapes: list[Shape], quote: Quote, syntax: Syntax) -> str:
        constants = [quote.content(value) for value in string_constants(shapes)]
        free = [_scalar_lark(shape, quote) or "" for shape in shapes if isinstance(shape, Text)]
        if syntax.is_undecided(quote):
            # The lexer cannot follow a string and a value at once, so the reader judges these when they end.
            words = (s for s in shapes if isinstance(s, Literals))
            constants += [
                w for s in words for v in s.values if not isinstance(v, str) for w in syntax.spellings(v)
            ]
            free += [str(_ANY_NUMBER.lark())] * takes_numbers(shapes)
            free += [_ANY_CONTAINER] * any(isinstance(shape, Array | Object) for shape in shapes)
        rivals = [
            q.open[len(quote.open) :] for q in syntax.strings if q != quote and q.open.startswith(quote.open)
        ]
        return self._quoted(quote, constants, list(filter(None, free)), rivals)

    def _quoted(self, quote: Quote, constants: list[str], free: list[str], rivals: list[str]) -> str:
        """Any of the texts or the terminals, in quotes. It does not begin like the `rivals` of that quote."""
        contents = []
        if constants:
            contents.append(one_of([constant + quote.pad for constant in constants]))
        for expression in free:
            conditions = [f"({expression})"] + [f"~({literal(rival)} {ANYTHING})" for rival in rivals]
            if not quote.escapes and (expression != ANYTHING or quote.followers):
                conditions.append(f"~({ANYTHING} ({one_of([e.decode() for e in quote.endings])}) {ANYTHING})")
            contents.append(f"({' & '.join(conditions)}) {literal(quote.pad)}{'?' * bool(quote.pad)}")
        return self._enclosed(quote, " | ".join(contents))

    def _enclosed(self, quote: Quote, expression: str) -> str:
        opener = self._markup.split(quote.open)[-1]
        tokens, content = (
            self._markup.fixed(quote.open.removesuffix(opener)),
            f"{literal(opener)} ({expression})",
        )
        if quote.escapes or quote.followers:
            return self._terminal(f"{content} {literal(quote.close)}")
        name = fingerprint(content + quote.close)
        self._lines += self._markup.up_to(name, content, quote.close)
        return self._rule(f"{tokens} {name}") if tokens else name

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
            tail = _repeat(f"{self._comma} {self._name(array.rest)}", array.least - len(head), more)
        for index in reversed(range(len(head))):
            # One rule per item, because llguidance limits how deeply brackets nest.
            items = f"{self._comma * bool(index)} {self._name(head[index])} {tail}"
            self._lines.append(f"{self._name((array, index))}: {items}")
            tail = self._name((array, index)) + "?" * (index >= array.least)
        return f'"[" {tail} "]"'

    def _array_containing(self, array: Array, wanted: Place, most: int | None) -> str:
        """Counts the items that `contains` asks for in the low 16 bits, and all others in the next 16."""
        name, count = self._name(array), min(array.wanted_count, _MOST_COUNTED)
        hit, other = self._name(wanted), self._name(array.rest)
        room = None if most is None or most > _MOST_COUNTED else most - count
        enough = f"and(ge([0:16], {count}), ge([16:32], {min(max(array.least - count, 0), _MOST_COUNTED)}))"
        ways = [f'"]" %if {enough}', f"{self._comma} {hit} {name}::incr([0:16]) %if lt([0:16], {count})"]
        ways.append(
            f"{self._comma} {other} {name}::incr([16:32])" + f" %if lt([16:32], {room})" * (room is not None)
        )
        self._lines.append(f"{name}::_ : " + "\n | ".join(ways))
        return f'"[" {hit} {name}::0x1' + f' | "[" {other} {name}::0x10000' * (room != 0)

    def _unlisted(self, shape: Object) -> Iterator[tuple[list[str] | Text, Place]]:
        """The keys beyond the listed ones, each kind with its value's place."""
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
                        yield keys, place
                elif isinstance(names, Text):
                    narrowed = replace(
                        names,
                        matching=names.matching + matching,
                        not_matching=names.not_matching + not_matching,
                        other_than=(*names.other_than, *shape.members),
                    )
                    if _scalar_lark(narrowed):
                        yield narrowed, place

    def _member(self, keys: list[str] | Text, place: Place, syntax: Syntax) -> str:
        ways = []
        for quote in syntax.keys:
            if isinstance(keys, list):
                ways += [self._markup.fixed(quote.write(key)) for key in keys]
            elif expression := _scalar_lark(keys, quote):
                ways.append(
                    self._quoted(quote, [], [expression + f" & {_RAW_KEY}" * (not quote.escapes)], [])
                )
        value = self._argument(place, syntax) if syntax.inner else self._name(place)
        return self._rule(f"({' | '.join(ways)}) {value}")

    def _object(self, shape: Object, syntax: Syntax) -> str:
        """Keys in any order, each once: a rule's parameter has one bit for each key that was written."""
        begin, comma, end = map(self._markup.fixed, (syntax.open, syntax.comma, syntax.close))
        if shape.most == 0:
            return f"{begin} {end}"
        optional = [
            k for k, place in shape.members.items() if k not in shape.required and place in self._possible
        ]
        members = [self._member([key], shape.members[key], syntax) for key in shape.required + optional]
        tracked = members[:MOST_ORDERED_KEYS]
        loose = members[MOST_ORDERED_KEYS:]
        loose += [self._member(keys, place, syntax) for keys, place in self._unlisted(shape)]
        ways = [f"{begin} {end}"] * (not shape.required and not shape.least)
        name, free = self._name((shape, syntax.open)), self._either(loose) if loose else ""
        if tracked:
            more = f"({comma} {free})* " * bool(loose)
            following = self._after_member(
                shape, name, [f"{comma} {m} {more}" for m in tracked], end, bool(loose)
            )
            self._lines.append(f"{name}::_ : " + "\n | ".join(following))
            room = shape.most is None or shape.most > len(shape.required)
            first = tracked if room else tracked[: len(shape.required)]
            ways += [f"{begin} {member} {more}{name}::{hex(1 << bit)}" for bit, member in enumerate(first)]
            ways += [f"{begin} {free} {more}{name}::0x0"] * bool(loose)
        elif loose:
            more = _repeat(f"{comma} {free}", shape.least - 1, shape.most and shape.most - 1)
            ways.append(f"{begin} {free} {more} {end}")
        return " | ".join(ways)

    @staticmethod
    def _after_member(shape: Object, name: str, members: list[str], end: str, is_open: bool) -> Iterator[str]:
        required = min(len(shape.required), len(members))
        done = f"is_ones([0:{required}])" if required else "true"
        if shape.least > required and not is_open:
            done = f"and({done}, bit_count_ge(_, {shape.least}))"
        yield f"{end} %if {done}"
        for bit, member in enumerate(members):
            condition = f"bit_clear({bit})"
            if bit >= required and shape.most is not None and shape.most < len(members):
                condition = f"and({condition}, bit_count_lt([{required}:64], {shape.most - required}))"
            yield f"{member}{name}::set_bit({bit}) %if {condition}"
