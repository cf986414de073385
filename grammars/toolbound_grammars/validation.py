"""The last word on a value: jsonschema, with decimal arithmetic, ECMA-262 patterns and a time limit."""

import string
from collections.abc import Callable, Hashable, Iterable, Iterator
from fractions import Fraction
from typing import Any
from urllib.parse import quote

from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
from jsonschema.exceptions import best_match

from toolbound_grammars import deadline
from toolbound_grammars.errors import Violation
from toolbound_grammars.patterns import Pattern
from toolbound_grammars.schema import NOTHING, Json, Schema, identity, pointer_step

SECONDS_PER_CHECK = 1.0
Errors = Iterator[ValidationError]


def exact(number: float) -> Fraction:
    """The decimal that was written, not the binary fraction nearest to it."""
    return Fraction(repr(number))


def _timed(keyword: str) -> Callable[..., Any]:
    """Combinators that share their members can take exponential time."""
    stock = Draft202012Validator.VALIDATORS[keyword]

    def check(*arguments: Any) -> Any:
        deadline.check()
        return stock(*arguments)

    return check


def _enum(_: Any, values: dict[Hashable, Json], instance: Json, __: Schema) -> Errors:
    if not values:
        yield ValidationError("no value is allowed here")
    elif identity(instance) not in values:
        yield ValidationError(f"{instance!r} is not one of {list(values.values())[:20]}")


def _multiple_of(validator: Any, step: float, instance: Json, _: Schema) -> Errors:
    if validator.is_type(instance, "number") and exact(instance) % exact(step):
        yield ValidationError(f"{instance!r} is not a multiple of {step}")


def _pattern(_: Any, pattern: Pattern, instance: Json, __: Schema) -> Errors:
    if isinstance(instance, str) and not pattern.search(instance):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


def _unique_items(_: Any, unique: bool, instance: Json, __: Schema) -> Errors:
    seen = set()
    for item in instance if unique and isinstance(instance, list) else ():
        if identity(item) in seen:
            yield ValidationError(f"{item!r} is repeated")
        seen.add(identity(item))


def named_schemas(schema: Schema, key: str) -> list[Schema]:
    """What `properties` and `patternProperties` say about one key."""
    found = [member for pattern, member in schema.get("patternProperties", {}).items() if pattern.search(key)]
    return [schema["properties"][key], *found] if key in schema.get("properties", ()) else found


def _members(validator: Any, instance: dict[str, Json], keys: Iterable[str], member: Schema) -> Errors:
    for key in keys:
        if member is NOTHING:
            yield ValidationError(f"the property {key!r} is not allowed")
        else:
            yield from validator.descend(instance[key], member, path=key)


def _pattern_properties(validator: Any, members: dict[Pattern, Schema], instance: Json, _: Schema) -> Errors:
    if isinstance(instance, dict):
        for pattern, member in members.items():
            yield from _members(validator, instance, filter(pattern.search, instance), member)


def _additional_properties(validator: Any, member: Schema, instance: Json, schema: Schema) -> Errors:
    if isinstance(instance, dict):
        yield from _members(
            validator, instance, (k for k in instance if not named_schemas(schema, k)), member
        )


def _unevaluated_properties(validator: Any, member: Schema, instance: Json, schema: Schema) -> Errors:
    if isinstance(instance, dict):
        evaluated = _evaluated_keys(validator, schema, instance)
        yield from _members(validator, instance, (key for key in instance if key not in evaluated), member)


def _evaluated_keys(validator: Any, schema: Schema, instance: dict[str, Json]) -> set[str]:
    def holds(member: Schema) -> bool:
        return next(validator.descend(instance, member), None) is None

    if "additionalProperties" in schema:
        return set(instance)
    applied = [member for keyword in ("allOf", "anyOf", "oneOf") for member in schema.get(keyword, ())]
    applied += [member for key, member in schema.get("dependentSchemas", {}).items() if key in instance]
    if "if" in schema:
        applied += [schema[k] for k in (("if", "then") if holds(schema["if"]) else ("else",)) if k in schema]
    keys = {key for key in instance if named_schemas(schema, key)}
    for member in filter(holds, applied):
        keys |= (
            set(instance)
            if "unevaluatedProperties" in member
            else _evaluated_keys(validator, member, instance)
        )
    return keys


def _formats() -> FormatChecker:
    stock = Draft202012Validator.FORMAT_CHECKER
    formats = FormatChecker(())
    formats.checkers.update(stock.checkers)

    def as_uri(name: str) -> Callable[[Json], bool]:
        return lambda v: not isinstance(v, str) or stock.conforms(quote(v, string.punctuation + " \n"), name)

    formats.checks("iri")(as_uri("uri"))
    formats.checks("iri-reference")(as_uri("uri-reference"))
    formats.checks("regex", ValueError)(lambda value: not isinstance(value, str) or bool(Pattern(value)))
    return formats


_VALIDATOR = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    {
        **{keyword: _timed(keyword) for keyword in ("allOf", "anyOf", "oneOf", "not", "if")},
        "enum": _enum,
        "multipleOf": _multiple_of,
        "pattern": _pattern,
        "uniqueItems": _unique_items,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "unevaluatedProperties": _unevaluated_properties,
    },
)({}, format_checker=_formats())


def find_violation(schemas: Iterable[Schema], value: Json) -> Violation | None:
    """The most telling reason why a value does not meet all the schemas. Raises TimeoutError."""
    with deadline.limit(SECONDS_PER_CHECK):
        first = next((error for schema in schemas for error in _VALIDATOR.descend(value, schema)), None)
    if first is None:
        return None
    error = best_match([first])
    path = "".join(map(pointer_step, error.absolute_path))
    return Violation(str(error.validator), error.message[-300:], path)
