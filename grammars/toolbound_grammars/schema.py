"""Reads a JSON Schema of any draft from 4 to 2020-12 into one form that everything else relies on.

That form is draft 2020-12 without annotations, and with these differences: a reference is an `allOf`
member that is the target itself (so the graph may have cycles), boolean schemas are ANY and NOTHING,
`const` is an `enum`, an `enum` is a dict by `identity`, `type` is a list, and patterns are compiled.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any

from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]
from referencing import Specification
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, lookup_recursive_ref, specification_with

from toolbound_grammars import deadline
from toolbound_grammars.errors import SchemaError
from toolbound_grammars.patterns import Pattern

Json = Any
TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")


class Schema(dict[str, Any]):
    """Compared and hashed by identity, because the graph may have cycles."""

    path = "#"
    describes = False
    """Whether its `properties` describe an object, as opposed to testing one (under `if`, `not`, ...)."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def __repr__(self) -> str:
        return f"the schema at {self.path}"


ANY = Schema()
NOTHING = Schema(enum={})


def identity(value: Json) -> Hashable:
    """Equal for values that JSON Schema calls equal: 1 and 1.0, but not 1 and true."""
    if isinstance(value, dict):
        return frozenset((key, identity(member)) for key, member in value.items())
    if isinstance(value, list):
        return ("array", *map(identity, value))
    return ("boolean", value) if isinstance(value, bool) else value


def enum_of(values: list[Json]) -> dict[Hashable, Json]:
    return {identity(value): value for value in values}


def pointer_step(key: object) -> str:
    return "/" + str(key).replace("~", "~0").replace("/", "~1")


def _is_number(value: Json) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_count(value: Json) -> bool:
    return _is_number(value) and value >= 0 and value == int(value)


def _are_names(value: Json) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _is(*kinds: type) -> Callable[[Json], bool]:
    return lambda value: isinstance(value, kinds)


def _are_types(value: Json) -> bool:
    return value in TYPES or (
        isinstance(value, list) and bool(value) and all(name in TYPES for name in value)
    )


_COUNTS = [f"{end}{what}" for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")]
_ONE = ["additionalProperties", "unevaluatedProperties", "unevaluatedItems", "propertyNames", "contains"]
_ONE += ["not", "if", "then", "else"]
_LISTS = ["allOf", "anyOf", "oneOf", "prefixItems"]
_TESTS = {"not", "if", "then", "else", "contains", "dependentSchemas", "dependencies"}
_DEPENDENCIES = ["dependencies", "dependentRequired", "dependentSchemas"]
_REFERENCES = ["$ref", "$dynamicRef", "$recursiveRef"]
_EXPECTED: dict[str, tuple[Callable[[Json], bool], str]] = {
    **dict.fromkeys(_COUNTS, (_is_count, "a whole number, 0 or more")),
    **dict.fromkeys(_LISTS, (lambda value: isinstance(value, list) and bool(value), "a list of schemas")),
    **dict.fromkeys(["minimum", "maximum"], (_is_number, "a number")),
    **dict.fromkeys(
        ["exclusiveMinimum", "exclusiveMaximum"],
        (lambda value: _is_number(value) or isinstance(value, bool), "a number"),
    ),
    **dict.fromkeys(["properties", "patternProperties", *_DEPENDENCIES], (_is(dict), "an object")),
    **dict.fromkeys(["pattern", "format", *_REFERENCES], (_is(str), "a string")),
    "multipleOf": (lambda value: _is_number(value) and value > 0, "a number above 0"),
    "type": (_are_types, f"one or more of {', '.join(TYPES)}"),
    "required": (_are_names, "a list of property names"),
    "enum": (_is(list), "a list"),
    "uniqueItems": (_is(bool), "true or false"),
}


def read_schema(source: Json) -> Schema:
    """Raises SchemaError for an invalid schema or a reference that does not resolve. Nothing is fetched."""
    if not isinstance(source, dict):
        return _Reader(DRAFT202012).schema(source, "#", None, describes=True)
    draft = specification_with(str(source.get("$schema", "")), default=DRAFT202012)
    try:
        resolver = REGISTRY.resolver_with_root(draft.create_resource(source))
    except (AttributeError, TypeError):
        raise SchemaError("the schema's id must be a string", "#") from None
    return _Reader(draft).schema(source, "#", resolver, describes=True)


class _Reader:
    def __init__(self, draft: Specification[Any]) -> None:
        self._draft = draft
        self._read: dict[Hashable, Schema] = {}

    def schema(self, source: Json, path: str, resolver: Any, describes: bool) -> Schema:
        if isinstance(source, bool):
            return ANY if source else NOTHING
        if not isinstance(source, dict):
            raise SchemaError(f"a schema must be an object or a boolean, not {source!r:.60}", path)
        # What a dynamic reference means depends on the resources that were entered on the way to it.
        scope = tuple(dict.fromkeys(reversed([uri for uri, _ in resolver.dynamic_scope()])))
        key = (id(source), scope, describes)
        if key not in self._read:
            deadline.check()
            self._read[key] = schema = Schema()
            schema.path, schema.describes = path, describes
            for keyword, value in source.items():
                if keyword in _EXPECTED and not _EXPECTED[keyword][0](value):
                    raise SchemaError(f"{keyword} must be {_EXPECTED[keyword][1]}, not {value!r:.60}", path)
            self._copy_assertions(source, schema)
            self._read_subschemas(source, schema, resolver)
            self._read_references(source, schema, resolver)
            if source.get("nullable") is True:
                _admit_null(schema)
        return self._read[key]

    def _copy_assertions(self, source: dict[str, Json], schema: Schema) -> None:
        for keyword, value in source.items():
            if keyword in _COUNTS:
                schema[keyword] = int(value)
            elif keyword in ("minimum", "maximum"):
                exclusive = f"exclusive{keyword.title()}"
                schema[exclusive if source.get(exclusive) is True else keyword] = value
            elif keyword in ("exclusiveMinimum", "exclusiveMaximum"):
                if not isinstance(value, bool):  # draft 4's flags were dealt with above
                    schema[keyword] = value
            elif keyword in ("multipleOf", "required", "format", "uniqueItems"):
                schema[keyword] = value
            elif keyword == "type":
                schema[keyword] = [value] if isinstance(value, str) else value
            elif keyword == "pattern":
                schema[keyword] = _pattern(value, schema.path)
            elif keyword in ("enum", "const"):
                values = enum_of(value if keyword == "enum" else [value])
                schema["enum"] = {key: v for key, v in values.items() if key in schema.get("enum", values)}

    def _read_subschemas(self, source: dict[str, Json], schema: Schema, resolver: Any) -> None:
        def child(value: Json, keyword: str, *steps: object) -> Schema:
            path = schema.path + "".join(map(pointer_step, (keyword, *steps)))
            inner = resolver
            if isinstance(value, dict) and isinstance(value.get("$id", value.get("id")), str):
                inner = resolver.in_subresource(self._draft.create_resource(value))
            return self.schema(value, path, inner, schema.describes and keyword not in _TESTS)

        for keyword, value in source.items():
            if keyword == "items" and isinstance(value, list):
                schema["prefixItems"] = [child(item, keyword, index) for index, item in enumerate(value)]
                if "additionalItems" in source:
                    schema["items"] = child(source["additionalItems"], "additionalItems")
            elif keyword in _ONE or keyword == "items":
                schema[keyword] = child(value, keyword)
            elif keyword in _LISTS:
                schema[keyword] = [child(item, keyword, index) for index, item in enumerate(value)]
            elif keyword == "properties":
                schema[keyword] = {name: child(member, keyword, name) for name, member in value.items()}
            elif keyword == "patternProperties":
                schema[keyword] = {_pattern(p, schema.path): child(s, keyword, p) for p, s in value.items()}
        for keyword in _DEPENDENCIES:
            for name, needs in source.get(keyword, {}).items():
                if _are_names(needs):
                    dependency = Schema(dependentRequired={name: needs})
                else:
                    dependency = Schema(dependentSchemas={name: child(needs, keyword, name)})
                schema.setdefault("allOf", []).append(dependency)

    def _read_references(self, source: dict[str, Json], schema: Schema, resolver: Any) -> None:
        for keyword in _REFERENCES:
            if (reference := source.get(keyword)) is None:
                continue
            try:
                found = (
                    lookup_recursive_ref(resolver)
                    if keyword == "$recursiveRef"
                    else resolver.lookup(reference)
                )
            except (Unresolvable, AttributeError, TypeError, ValueError):
                # `referencing` raises the last three when it walks over a malformed part of the schema.
                is_remote = reference.lower().startswith(("http:", "https:", "file:"))
                cause = "is remote, and nothing is ever fetched" if is_remote else "points to nothing"
                raise SchemaError(f"{keyword} {reference!r} {cause}", schema.path) from None
            target = self.schema(found.contents, reference, found.resolver, schema.describes)
            schema.setdefault("allOf", []).insert(0, target)


def _pattern(source: str, path: str) -> Pattern:
    try:
        return Pattern(source)
    except ValueError as error:
        raise SchemaError(
            f"pattern {source!r:.80} is not a usable regular expression: {error}", path
        ) from None


def _admit_null(schema: Schema) -> None:
    """OpenAPI's `nullable` widens `type` alone. Without one, generators mean it to widen the whole."""
    if "type" in schema:
        schema["type"] = [*schema["type"], "null"]
        return
    otherwise = Schema(schema)
    otherwise.path, otherwise.describes = schema.path, schema.describes
    schema.clear()
    schema["anyOf"] = [otherwise, Schema(type=["null"])]
