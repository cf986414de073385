"""`toolbound_grammars` as a library, with no model."""

import json
import random
import re
from decimal import Decimal
from typing import Literal

import jsonschema
import pydantic
import pytest

from schemas import random_schema, random_value
from toolbound_grammars import (
    AnyDraft,
    Callee,
    Constraint,
    ReplyFormat,
    SchemaError,
    Violation,
    admits,
    byte_vocabulary,
    compile_format,
    validate,
)


def is_valid(schema, value):
    try:
        validate(schema, value)
    except Violation:
        return False
    return True


def grammar_takes(reply, text):
    """The first layer alone."""
    matcher, tokens = reply.matcher(byte_vocabulary()), list(text.encode())
    return matcher.try_consume_tokens(tokens) == len(tokens) and matcher.is_accepting()


@pytest.mark.parametrize("seed", range(4))
def test_admits_and_validate_agree_with_stock_jsonschema(seed):
    chance, outcomes = random.Random(seed), set()
    for _ in range(150):
        schema = random_schema(chance)
        for value in (random_value(chance) for _ in range(12)):
            expected = jsonschema.Draft202012Validator(schema).is_valid(value)
            assert admits(schema, value) == is_valid(schema, value) == expected, (schema, value)
            outcomes.add(expected)
    assert outcomes == {True, False}


def test_the_grammar_alone_gets_number_ranges_exactly_right():
    chance = random.Random(0)

    def number():
        return Decimal(chance.randint(-1200, 1200)).scaleb(-chance.randrange(4))

    for _ in range(150):
        low, high = sorted([number(), number() + Decimal("0.0001")])
        names = chance.choice(["minimum", "exclusiveMinimum"]), chance.choice(["maximum", "exclusiveMaximum"])
        schema = {"type": "number", names[0]: float(low), names[1]: float(high)}
        reply = ReplyFormat(answer=compile_format(AnyDraft(schema)))
        for value in [
            low,
            high,
            round(low, 1),
            round(high, 1),
            low + Decimal("1e-5"),
            *(number() for _ in range(8)),
        ]:
            expected = jsonschema.Draft202012Validator(schema).is_valid(float(value))
            assert grammar_takes(reply, format(value + 0, "f")) == expected, (schema, value)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"multipleOf": 0.01}, 19.99, 19.999),
        ({"multipleOf": 0.25, "minimum": 0.3}, 0.5, 0.25),
        ({"multipleOf": 86400}, 172800, 172801),
        ({"multipleOf": 1_000_003}, 2_000_006, 2_000_007),
        ({"type": "integer", "minimum": 2**63 - 2, "maximum": 2**63 - 1}, 2**63 - 1, 2**63),
        ({"const": 7300000000000000013}, 7300000000000000013, 7300000000000000000),
        ({"maximum": 1.7976931348623157e308}, 1e300, 10**309),
        ({"pattern": r"^\d+$"}, "12", "12\n"),
        ({"pattern": r"^\d$"}, "3", "٣"),
        ({"pattern": r"^[\w-]+$"}, "a-b", "é"),
        ({"pattern": r"\p{Lu}"}, "aÉb", "aéb"),
        ({"pattern": r"^(?=.*[A-Z])(?=.*\d).{4,}$"}, "abC1", "abc1"),
        ({"pattern": r"(?<!x)y"}, "ay", "xy"),
        ({"pattern": r"^(?<q>['\"]).*\k<q>$"}, '"a"', "\"a'"),
        ({"pattern": r"(^|,)b($|,)"}, "a,b", "a,bc"),
        ({"pattern": r"\bcat\b"}, "écat.", "cats"),
        ({"pattern": r"^a/b[^]\u{1F375}\ud83c\udf75$"}, "a/b\n🍵🍵", "a/b🍵🍵"),
        ({"pattern": "(?i)^yes$"}, "YES", "no"),
        ({"maxLength": 2}, "🍵\x00", "abc"),
        ({"maxLength": 2**31}, "a", None),
        ({"maxItems": 10**9, "minItems": 1}, [1], []),
        ({"format": "date"}, "2024-02-29", "2023-02-29"),
        ({"format": "date-time"}, "2024-02-29T10:00:00Z", "2024-02-30T10:00:00Z"),
        ({"format": "email"}, "a@b.example", "a.example"),
        ({"format": "iri"}, "https://é.example/東", "no scheme"),
        ({"format": "uuid", "pattern": "^0"}, "0" * 8 + "-0000" * 3 + "-" + "0" * 12, "0"),
        ({"format": "made-up", "x-made-up": 1}, "anything", None),
        ({"type": "string", "nullable": True}, None, 1),
        ({"allOf": [{"type": "string"}], "nullable": True}, None, 1),
        ({"minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"items": [{"type": "string"}], "additionalItems": False}, ["a"], ["a", "b"]),
        (
            {"dependencies": {"a": ["b"], "b": {"required": ["c"]}}},
            {"c": 1, "b": 1, "a": 1},
            {"a": 1, "b": 1},
        ),
        (
            {"properties": {"next": {"$ref": "#"}}, "type": "object"},
            {"next": {"next": {}}},
            {"next": {"next": 1}},
        ),
        (
            {"$schema": "https://json-schema.org/draft/2019-09/schema", "$recursiveAnchor": True}
            | {"type": "array", "items": {"$recursiveRef": "#"}},
            [[[]]],
            [[1]],
        ),
        (
            {"required": [f"k{n}" for n in range(70)]},
            {f"k{n}": n for n in reversed(range(70))},
            {f"k{n}": n for n in range(69)},
        ),
        ({"oneOf": [{"const": n, "title": "A"} for n in range(3000)]}, 2999, 3000),
        ({"properties": {f"k{n}": {"type": "null"} for n in range(3000)}}, {"k2999": None}, {"k2999": 1}),
        ({"additionalProperties": {"type": "integer"}}, {f"k{n}": n for n in range(400)}, {"k": "v"}),
    ],
)
def test_keywords(schema, good, bad):
    assert admits(schema, good) and is_valid(schema, good)
    assert bad is None or not (admits(schema, bad) or is_valid(schema, bad))


@pytest.mark.parametrize(
    ("schema", "writable", "invented"),
    [
        ({"properties": {"a": {}}}, {"a": {"free": 1}}, {"z": 1}),
        ({}, {}, {"z": 1}),
        ({"properties": {"a": {"properties": {"b": {}}}}}, {"a": {"b": 1}}, {"a": {"z": 1}}),
        ({"properties": {"a": {}}, "required": ["b"]}, {"b": 1}, {"b": 1, "z": 1}),
        ({"properties": {"a": {}}, "patternProperties": {"^x": {}}}, {"x1": 1, "a": 1}, {"z": 1}),
        (
            {"properties": {"a": {}}, "$ref": "#/$defs/B", "$defs": {"B": {"properties": {"b": {}}}}},
            {"b": 1, "a": 1},
            {"z": 1},
        ),
        ({"anyOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]}, {"a": 1, "b": 1}, {"z": 1}),
        (
            {"properties": {"a": {}}, "if": {"required": ["a"]}, "then": {"properties": {"b": {}}}},
            {"a": 1, "b": 1},
            {"z": 1},
        ),
        ({"properties": {"a": {}}, "dependentRequired": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
        (
            {
                "oneOf": [
                    {"properties": {"is": {"const": name}, name: {}}, "required": ["is"]}
                    for name in ("cat", "dog")
                ]
            },
            {"cat": 1, "is": "cat"},
            {"dog": 1, "is": "cat"},
        ),
        ({"properties": {"a": {}}, "additionalProperties": {"type": "integer"}}, {"z": 1}, {"z": "s"}),
    ],
)
def test_tool_arguments_get_no_invented_keys(schema, writable, invented):
    reply = ReplyFormat(answer=compile_format(AnyDraft(schema), arguments=True))
    assert grammar_takes(reply, json.dumps(writable))
    assert not grammar_takes(reply, json.dumps(invented))


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"properties": {"a": 3}}, "at #/properties/a: a schema must be"),
        ({"required": "a"}, "required must be a list"),
        ({"properties": {"a": {"maxLength": -1}}}, "maxLength must be"),
        ({"properties": {"a": {"pattern": "[a"}}}, "not a usable regular expression"),
        ({"properties": {"a": {"pattern": "(a{1000}){1000}"}}}, "repetitions"),
        ({"$ref": "https://schemas.example/a.json"}, "nothing is ever fetched"),
        ({"$ref": "file:///etc/hostname"}, "nothing is ever fetched"),
        ({"$ref": "#"}, "refers to itself"),
        ({"properties": {"a": {"$ref": "#"}}, "required": ["a"], "type": "object"}, "no value can satisfy"),
        (
            {"properties": {"a": {"type": "string", "enum": [1]}}, "required": ["a"]},
            "at #/properties/a: no value",
        ),
        (
            {"properties": {"a": {"type": "string", "pattern": "^aaa$", "maxLength": 2}}, "required": ["a"]},
            "no value",
        ),
        ({"required": ["a"], "additionalProperties": False}, "no value"),
        (
            {
                "properties": {
                    "a": {"type": "array", "items": {"type": "boolean"}, "uniqueItems": True, "minItems": 3}
                },
                "required": ["a"],
            },
            "no value",
        ),
        (False, "no value"),
        ({"properties": {"a": {"enum": [float("nan")]}}}, "NaN is not a JSON number"),
    ],
)
def test_an_unusable_schema_names_tool_path_and_cause(schema, cause):
    with pytest.raises(SchemaError, match=f"^tool 'act'.*{re.escape(cause)}"):
        Callee.of("act", AnyDraft(schema))


def test_a_malformed_schema_is_never_a_crash():
    chance, refused = random.Random(0), 0
    keywords = [
        "type",
        "enum",
        "items",
        "properties",
        "required",
        "$ref",
        "$id",
        "id",
        "$schema",
        "$defs",
        "$anchor",
    ]
    keywords += [
        "anyOf",
        "not",
        "pattern",
        "minimum",
        "dependencies",
        "format",
        "multipleOf",
        "nullable",
        "const",
    ]
    for _ in range(1500):
        junk = {
            key: chance.choice([random_value(chance), "#/$defs/a", "#a", "http://["])
            for key in chance.sample(keywords, 2)
        }
        try:
            admits(
                chance.choice([junk, {"properties": {"a": junk}}, {"$ref": "#a", "$defs": {"a": junk}}]),
                {"a": 1},
            )
        except SchemaError:
            refused += 1
    assert 0 < refused < 1500


def test_pathological_input_ends_in_a_refusal():
    """Each of these takes longer than the universe has, unless something stops it."""
    assert not admits({"pattern": r"^(a|aa)+(?<!b)\1c$"}, "a" * 80)
    doubling = {
        f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}, {"$ref": f"#/$defs/d{n + 1}"}]} for n in range(60)
    }
    assert not admits({"$ref": "#/$defs/d0", "$defs": doubling | {"d60": {"type": "integer"}}}, 1)
    choices = {"allOf": [{"anyOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}]} for n in range(60)]}
    assert admits(choices, {f"a{n}": 1 for n in range(60)}) and not admits(
        choices, {f"a{n}": 1 for n in range(59)}
    )
    chain = {f"d{n}": {"$ref": f"#/$defs/d{n + 1}"} for n in range(3000)}
    with pytest.raises(SchemaError, match="too deeply"):
        admits({"$ref": "#/$defs/d0", "$defs": chain}, 1)


def test_compiling_has_a_time_limit(monkeypatch):
    monkeypatch.setattr("toolbound_grammars.formats.COMPILE_SECONDS", 0.05)
    slow = {"enum": [f"{'a' * 24}{n}" for n in range(100_000)], "pattern": r"^(a|aa)+\1c$"}
    with pytest.raises(SchemaError, match="too long to compile"):
        compile_format(AnyDraft(slow))


def test_python_types_enter_as_outlines_terms():
    class Point(pydantic.BaseModel):
        x: int

    for term, good, bad in [
        (Point, '{"x": 1}', '{"x": "1"}'),
        (int, "-3", "x"),
        (Literal["a", "b"], "b", "c"),
    ]:
        reply = ReplyFormat(answer=compile_format(term))
        assert grammar_takes(reply, good) and not grammar_takes(reply, bad)


def test_compiled_formats_are_reused():
    assert compile_format(AnyDraft({"type": "null"})) is compile_format(AnyDraft({"type": "null"}))


def test_a_rewind_keeps_the_text_before_it():
    constraint = Constraint(ReplyFormat(answer=compile_format(AnyDraft({}))), byte_vocabulary())
    for byte in b"[1, 2]":
        constraint.accept(byte)
    assert constraint.is_complete
    constraint.rewind(4)
    assert constraint.text == b"[1, " and constraint.allows(ord("3")) and not constraint.allows(ord("]"))


def test_the_official_suite(shared):
    wrong, count = [], 0
    for path in (shared / "data/json-schema-suite").rglob("*.json"):
        for group in json.loads(path.read_bytes()) if path.stem != "format" else []:
            try:
                results = [admits(group["schema"], test["data"]) == test["valid"] for test in group["tests"]]
            except SchemaError:
                assert "localhost:1234" in json.dumps(group["schema"])  # the suite's remote documents
                continue
            count += len(results)
            wrong += [group["description"]] * results.count(False)
    assert count == 1122
    assert wrong == ["schema that uses custom metaschema with with no validation vocabulary"]


def test_real_world_schemas(shared):
    cases = [json.loads(line) for line in (shared / "data/schemas.jsonl").read_bytes().splitlines()]
    wrong = [c["id"] for c in cases if any(admits(c["schema"], t["data"]) != t["valid"] for t in c["tests"])]
    assert len(cases) > 500 and wrong == []
