"""Valid must not mean distorted. The logits are scripted so that the model wants a known value."""

import json

import jsonschema
import openai
import pytest

from support import adjusted, calls_of, named, tool


def wanting(server, schema, text, **options):
    server.script(server.write(("act", f'{{"v": {text}}}')))
    return server.ask("Do it.", tools=[tool("act", v=schema)], **{"tool_choice": named("act")} | options)


def value_of(choice):
    [(_, arguments)] = calls_of(choice)
    return arguments["v"]


@pytest.mark.parametrize(
    ("schema", "wanted", "expected"),
    [
        ({"type": "integer", "maximum": 100}, "250", 100),
        ({"type": "integer", "minimum": 10, "maximum": 50}, "75", 50),
        ({"type": "integer", "minimum": 10}, "5", 10),
        ({"type": "integer", "minimum": 0}, "-5", 0),
        ({"type": "integer", "multipleOf": 25}, "74", 75),
        ({"type": "integer"}, "2.75", 3),
        ({"type": "number", "maximum": 0.75}, "80", 0.75),
        ({"type": "number", "multipleOf": 0.01}, "19.999", 20),
        ({"type": ["integer", "null"], "maximum": 6}, "12", 6),
        ({"enum": [1, 2, 30]}, "250", 30),
        ({"type": "integer", "maximum": 2**63 - 1}, str(2**63), 2**63 - 1),
    ],
)
def test_a_forced_call_never_gets_a_number_cut_or_bent_to_fit(server, schema, wanted, expected):
    choice = wanting(server, schema, wanted)
    assert value_of(choice) == expected
    assert [path for path, _ in adjusted(choice)] == ["/v"]
    assert f"rejected because of v: {wanted} " in server.prompts[-1]


def test_a_negative_item_keeps_its_sign_until_the_model_is_told(server):
    choice = wanting(server, {"type": "array", "items": {"type": "integer", "minimum": 0}}, "[-5, 3]")
    assert value_of(choice)[0] == 0 and adjusted(choice)[0] == ("/v/0", "minimum")


@pytest.mark.parametrize(
    ("schema", "wanted", "expected"),
    [
        ({"type": "integer"}, "5.0", "5"),
        ({"type": "number", "minimum": 0}, "1e-7", "0.0000001"),
        ({"type": "number", "exclusiveMinimum": 0, "maximum": 0.75}, "0.7", "0.7"),
        ({"type": "number", "multipleOf": 0.01}, "19.99", "19.99"),
        ({"type": "integer", "minimum": 2**62}, str(2**63 - 1), str(2**63 - 1)),
        ({"type": "string", "maxLength": 4}, r'"caf\u00e9"', r'"caf\u00e9"'),
        ({"type": "string", "pattern": r"^\p{L}+\n$"}, r'"東京\n"', r'"東京\n"'),
        ({"type": "object"}, '{"any": [1, {"key": null}]}', '{"any": [1, {"key": null}]}'),
    ],
)
def test_a_valid_value_arrives_as_it_was_meant(server, schema, wanted, expected):
    choice = wanting(server, schema, wanted)
    assert choice.message.tool_calls[0].function.arguments == f'{{"v": {expected}}}'
    assert not adjusted(choice)


@pytest.mark.parametrize(
    ("schema", "wanted"),
    [
        ({"type": "string", "maxLength": 12}, "by the fireplace"),
        ({"type": ["string", "null"], "maxLength": 12}, "by the fireplace"),
        ({"anyOf": [{"type": "string", "maxLength": 6}, {"const": "anywhere"}]}, "by the fireplace"),
        ({"type": "string", "pattern": r"^\d{4}$"}, "123456"),
        ({"type": "string", "pattern": r"^\d{2}$"}, "12 345"),
        ({"type": "string", "pattern": "^[a-z]{1,7}$"}, "fireplaces"),
    ],
)
def test_a_string_is_never_the_wanted_one_cut_short(server, schema, wanted):
    choice = wanting(server, schema, json.dumps(wanted))
    jsonschema.validate(value_of(choice), schema)
    assert not wanted.startswith(value_of(choice))
    assert [path for path, _ in adjusted(choice)] == ["/v"]


@pytest.mark.parametrize(
    ("schema", "wanted", "keyword"),
    [
        ({"type": "array", "items": {"type": "string"}, "maxItems": 2}, '["a", "b", "c"]', "maxItems"),
        ({"type": "array", "prefixItems": [{}, {}], "items": False}, "[true, true, true]", "maxItems"),
        ({"type": "object", "maxProperties": 2}, '{"a": 1, "b": 2, "c": 3}', "maxProperties"),
    ],
)
def test_a_container_that_is_too_long_is_named(server, schema, wanted, keyword):
    choice = wanting(server, schema, wanted)
    assert len(value_of(choice)) == 2 and adjusted(choice) == [("/v", keyword)]
    assert "at most 2 " in server.prompts[-1]


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_model_that_is_shown_the_rule_may_call_again(each_dialect, choice):
    def wanted(prompt):
        return each_dialect.write(("act", '{"v": 90}' if "maximum of 100" in prompt else '{"v": 250}'))

    each_dialect.script(wanted)
    tools = [tool("act", v={"type": "integer", "maximum": 100})]
    assert value_of(each_dialect.ask("Do it.", tools=tools, tool_choice=choice)) == 90


@pytest.mark.parametrize("stream", [False, True])
def test_under_auto_a_model_that_insists_answers_in_text(each_dialect, stream):
    call = each_dialect.write(("act", '{"v": 250}'))
    each_dialect.script(lambda prompt: "Well." + (call if '"maximum": 100' in prompt else " Only up to 100."))
    choice = each_dialect.ask(
        "Do it.", tools=[tool("act", v={"type": "integer", "maximum": 100})], stream=stream
    )
    assert (choice.message.content, calls_of(choice), choice.finish_reason) == (
        "Well. Only up to 100.",
        [],
        "stop",
    )


def test_a_second_call_is_mended_without_repeating_the_first(server):
    server.script(server.write(("act", '{"v": 7}'), ("act", '{"v": 250}')))
    choice = server.ask("Do it.", tools=[tool("act", v={"type": "integer", "maximum": 100})], stream=True)
    assert [arguments["v"] for _, arguments in calls_of(choice)][:2] == [7, 100]


def test_a_number_is_not_extended_because_a_key_is_missing(server):
    server.script(server.write(("act", '{"a": 5}')))
    scripted, [zero] = server.steer, server.service.vocabulary.spell(b"0")

    def steer(prompt, reply, logits):
        scripted(prompt, reply, logits)
        if reply.endswith(b'"a": 5'):
            logits[zero] = logits.max() - 1

    server.steer = steer
    tools = [tool("act", a={"type": "integer"}, b={"type": "boolean"})]
    assert calls_of(server.ask("Do it.", tools=tools, tool_choice=named("act")))[0][1]["a"] == 5


def test_an_unlucky_sample_does_not_end_a_number_that_the_model_goes_on_with(server):
    server.script(server.write(("act", '{"v": 250}')))
    scripted, junk = (
        server.steer,
        server.service.vocabulary.where(lambda piece: piece.isalpha() and len(piece) > 1),
    )

    def steer(prompt, reply, logits):
        scripted(prompt, reply, logits)
        if reply.endswith(b'"v": 25'):
            logits[junk] = logits.max() - 1

    server.steer = steer
    tools = [tool("act", v={"type": "integer"})]
    assert value_of(server.ask("Do it.", tools=tools, tool_choice=named("act"), temperature=1)) == 250


def test_keys_in_another_order_lose_no_optional_value(server):
    server.script(server.write(("act", '{"c": 3, "b": 2, "a": 1}')))
    tools = [tool("act", required=["c"], **{key: {"type": "integer"} for key in "abc"})]
    assert calls_of(server.ask("Do it.", tools=tools)) == [("act", {"a": 1, "b": 2, "c": 3})]


@pytest.mark.parametrize(
    ("schema", "wanted"),
    [
        (
            {
                "type": "array",
                "items": {"enum": ["red", "green", "blue"]},
                "minItems": 3,
                "uniqueItems": True,
            },
            ["red"] * 3,
        ),
        (
            {"type": "array", "items": {"type": "string"}, "minItems": 2, "maxItems": 2, "uniqueItems": True},
            ["x", "x"],
        ),
        ({"type": "array", "items": {"type": "string"}, "contains": {"const": "urgent"}}, ["home"]),
        ({"type": "string", "format": "date"}, "2023-02-29"),
        ({"type": "string", "pattern": "^((?!cat).)*$", "maxLength": 20}, "cat"),
        ({"oneOf": [{"type": "integer", "multipleOf": 2}, {"type": "integer", "multipleOf": 3}]}, 6),
        ({"type": "integer", "not": {"multipleOf": 2}}, 4),
        ({"type": "object", "additionalProperties": {"type": "boolean"}, "maxProperties": 2}, {}),
    ],
)
def test_stepping_back_converges_at_temperature_0(server, schema, wanted):
    text = json.dumps(wanted) if wanted else '{"a": true, "a": false}'
    choice = wanting(server, schema, text)
    jsonschema.validate(value_of(choice), schema, format_checker=jsonschema.FormatChecker())
    assert choice.message.tool_calls[0].function.arguments.count('"a"') <= 1


@pytest.mark.parametrize("stream", [False, True])
def test_running_out_of_tries_is_an_error_and_never_a_call(server, stream):
    # Nothing shows beforehand that these two rule each other out.
    never = tool("act", v={"type": "integer", "multipleOf": 2, "not": {"multipleOf": 2}})
    with pytest.raises(openai.APIError, match=r"the call to act breaks (not|multipleOf) at /v") as caught:
        server.ask("Do it.", tools=[never], tool_choice="required", stream=stream)
    assert caught.value.code == "schema_enforcement_failed"


def test_the_final_validation_stands_alone(server, monkeypatch):
    monkeypatch.setattr("toolbound_grammars.shapes.Place.violation", lambda *_: None)
    with pytest.raises(openai.BadRequestError, match="breaks not at /v"):
        wanting(server, {"type": "integer", "not": {"multipleOf": 2}}, "4")
