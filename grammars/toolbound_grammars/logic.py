"""Spreads a schema's combinators into alternatives, each a plain conjunction of schemas.

Every valid value meets at least one alternative. Where an exact rewrite is unknown or too large the
alternatives admit more, and the reader's checks catch the difference.
"""

from collections.abc import Iterable, Iterator
from functools import reduce

from toolbound_grammars import deadline
from toolbound_grammars.errors import SchemaError
from toolbound_grammars.schema import ANY, NOTHING, TYPES, Schema

Conjunction = tuple[Schema, ...]

MOST_ALTERNATIVES = 64
LOOSENED = Schema(additionalProperties=ANY)
"""Stands in for a combinator that was left out, whose keys must stay writable."""

_ALL_TYPES = frozenset(TYPES)
_OPPOSITE_BOUNDS = {
    "minimum": "exclusiveMaximum",
    "maximum": "exclusiveMinimum",
    "exclusiveMinimum": "maximum",
    "exclusiveMaximum": "minimum",
}
_COUNTED = {"Length": "string", "Items": "array", "Properties": "object"}
_MOST_RIVALS = 8
_DEPENDENT_ON_ANOTHER = {"then", "else", "minContains", "maxContains"}
_ONLY_ABOUT = {
    "multipleOf": "number",
    "format": "string",
    **dict.fromkeys(["items", "prefixItems", "unevaluatedItems", "uniqueItems", "contains"], "array"),
    **dict.fromkeys(["additionalProperties", "patternProperties", "unevaluatedProperties"], "object"),
    **dict.fromkeys(["propertyNames", "dependentRequired", "dependentSchemas"], "object"),
}


def types_of(schemas: Iterable[Schema]) -> frozenset[str]:
    """The types that all the schemas allow. "number" brings "integer" with it."""
    types = _ALL_TYPES
    for schema in schemas:
        if named := schema.get("type"):
            types &= {*named, "integer"} if "number" in named else set(named)
    return types


def _present(*keys: str) -> Schema:
    return Schema(type=["object"], required=list(keys))


def _absent(key: str) -> Schema:
    return Schema(properties={key: NOTHING})


class Logic:
    def __init__(self) -> None:
        self._spread: dict[Schema, list[Conjunction] | None] = {}
        self._negated: dict[Schema, Schema] = {}

    def alternatives(self, schemas: Iterable[Schema]) -> list[Conjunction]:
        return _all_of(map(self._alternatives_of, schemas))

    def _alternatives_of(self, schema: Schema) -> list[Conjunction]:
        if schema not in self._spread:
            self._spread[schema] = None
            self._spread[schema] = _all_of(self._factors(schema))
        alternatives = self._spread[schema]
        if alternatives is None:
            raise SchemaError(
                "the schema refers to itself without going into an item or a property", schema.path
            )
        return alternatives

    def _factors(self, schema: Schema) -> Iterator[list[Conjunction]]:
        yield [(schema,)] if schema.get("enum", True) else []
        yield from map(self._alternatives_of, schema.get("allOf", ()))
        if "anyOf" in schema:
            yield self._any_of([branch] for branch in schema["anyOf"])
        if "oneOf" in schema:
            yield self._one_of(schema["oneOf"])
        if "not" in schema:
            self._alternatives_of(schema["not"])  # finds loops
            yield self._alternatives_of(self._negation(schema["not"]))
        if "if" in schema:
            test = schema["if"]
            yield self._any_of(
                [[test, schema.get("then", ANY)], [Schema({"not": test}), schema.get("else", ANY)]]
            )
        for key, names in schema.get("dependentRequired", {}).items():
            yield self._any_of([[_absent(key)], [_present(key, *names)]])
        for key, dependent in schema.get("dependentSchemas", {}).items():
            yield self._any_of([[_absent(key)], [_present(key), dependent]])

    def _any_of(self, branches: Iterable[Iterable[Schema]]) -> list[Conjunction]:
        found = list(dict.fromkeys(each for branch in branches for each in self.alternatives(branch)))
        return found if len(found) <= MOST_ALTERNATIVES**2 else [(LOOSENED,)]

    def _one_of(self, branches: list[Schema]) -> list[Conjunction]:
        """Each branch, with the negation of its rivals where that is small."""
        # Negating whole object descriptions would multiply the grammar for branches that seldom overlap.
        rivals = {
            index: Schema({"not": branch})
            for index, branch in enumerate(branches[:_MOST_RIVALS])
            if branch.keys() <= {"required", "type"}
            or not (branches[4:] or branch.keys() & {"properties", "allOf"})
        }
        return self._any_of(
            [branch, *(rivals[j] for j in rivals if j != i and types_of([branch, branches[j]]))]
            for i, branch in enumerate(branches)
        )

    def _negation(self, schema: Schema) -> Schema:
        """Admits at least every value that `schema` refuses."""
        if schema not in self._negated:
            ways = [way for keyword in schema for way in self._ways_to_break(keyword, schema)]
            self._negated[schema] = ANY if ANY in ways else Schema(anyOf=ways)
        return self._negated[schema]

    def _ways_to_break(self, keyword: str, schema: Schema) -> list[Schema]:
        value = schema[keyword]
        if keyword == "type":
            rest = [name for name in TYPES if name not in types_of([schema])]
            return [Schema(type=rest)] if rest else []
        if keyword == "enum":
            return [Schema(otherThan=value)]
        if keyword == "pattern":
            return [Schema(type=["string"], notMatching=value)]
        if keyword in _OPPOSITE_BOUNDS:
            return [Schema({"type": ["number"], _OPPOSITE_BOUNDS[keyword]: value})]
        if kind := _COUNTED.get(keyword[3:]):
            if keyword.startswith("max"):
                return [Schema({"type": [kind], f"min{keyword[3:]}": value + 1})]
            return [Schema({"type": [kind], f"max{keyword[3:]}": value - 1})] if value else []
        if keyword == "required":
            return [Schema(_absent(key), type=["object"]) for key in value]
        if keyword == "properties":
            return [Schema(_present(key), properties={key: Schema({"not": s})}) for key, s in value.items()]
        if keyword == "contains" and not schema.keys() & {"minContains", "maxContains"}:
            return [Schema(type=["array"], items=Schema({"not": value}))]
        if keyword == "not":
            return [value]
        if keyword == "allOf":
            return [self._negation(member) for member in value]
        if keyword == "anyOf":
            return [Schema(allOf=[self._negation(member) for member in value])]
        if keyword in _DEPENDENT_ON_ANOTHER:
            return []
        return [Schema(type=[_ONLY_ABOUT[keyword]])] if keyword in _ONLY_ABOUT else [ANY]


def _all_of(factors: Iterable[list[Conjunction]]) -> list[Conjunction]:
    nothing_asked: list[Conjunction] = [()]
    return reduce(_both, factors, nothing_asked)


def _both(left: list[Conjunction], right: list[Conjunction]) -> list[Conjunction]:
    if left == [()]:
        return right
    deadline.check()
    if len(left) * len(right) > max(MOST_ALTERNATIVES, len(left), len(right)):
        right = [(LOOSENED,)]
    joined = (tuple(dict.fromkeys(first + second)) for first in left for second in right)
    return [each for each in joined if types_of(each)]
