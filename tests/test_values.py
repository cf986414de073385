"""Valid must not mean distorted. The logits are scripted so that the model wants a known value."""

import json

import jsonschema
import numpy as np
import openai
import pytest

from clients import PROTOCOLS
from support import adjusted, calls_of, named, tool

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
STRINGS = {"type": "array", "items": STRING}
ENCODINGS = ["fallback", "qwen-xml", "glm", "dsml", "minicpm5", "gemma4", "pythonic"]
BROKEN = [
    (INTEGER | {"minimum": 0}, -18, "minimum"),
    ({"type": "number", "minimum": 0}, -45.2, "minimum"),
    (INTEGER | {"minimum": 18}, 15, "minimum"),
    (INTEGER | {"maximum": 100}, 250, "maximum"),
    ({"enum": [1, 2, 30]}, 25, "enum"),
    (STRING | {"pattern": "^[A-Z]-[0-9]{4}$"}, "A-104", "pattern"),
    ({"enum": ["USD", "EUR"]}, "USDT", "enum"),
    ({"const": "London"}, "Lisbon", "enum"),
    (STRING | {"format": "ipv4"}, "10.0.0.300", "format"),
    (STRING | {"format": "date"}, "2031-02-30", "format"),
    (STRING | {"minLength": 6}, "x482", "minLength"),
    (STRING | {"maxLength": 12}, "by the fireplace", "maxLength"),
    (STRINGS | {"minItems": 3}, ["flour", "water"], "minItems"),
    (STRINGS | {"maxItems": 2}, ["flour", "water", "salt"], "maxItems"),
    (STRINGS | {"uniqueItems": True}, ["red", "red"], "uniqueItems"),
]


def wanting(server, schema, text, question="Do it.", **options):
    server.script(server.write(("act", f'{{"v": {text}}}')))
    return server.ask(question, tools=[tool("act", v=schema)], **{"tool_choice": named("act")} | options)


def value_of(choice):
    [(_, arguments)] = calls_of(choice)
    return arguments["v"]


def until_told(server, first, then):
    server.script(lambda prompt: then if "was rejected" in prompt else first)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_forced_call_fails_over_a_value_from_the_conversation(server, encoding):
    server.speak(encoding)
    for schema, value, keyword in BROKEN:
        with pytest.raises(openai.BadRequestError, match=f"call to act breaks {keyword} at /v: ") as caught:
            wanting(server, schema, json.dumps(value), f"Take {json.dumps(value)}.")
        assert caught.value.code == "schema_enforcement_failed"
        assert caught.value.body["toolbound"]["refused"]["wanted"] == value
        assert str(value[-1] if isinstance(value, list) else value) in caught.value.message
        assert "was rejected" not in server.prompts[-1]  # the model gets no second try


@pytest.mark.parametrize("is_bare", [False, True])
def test_so_does_a_formatted_answer(server, is_bare):
    for schema, value, keyword in BROKEN:
        server.script(json.dumps(value if is_bare else {"v": value}))
        schema = schema if is_bare else tool("", v=schema)["function"]["parameters"]
        answer = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
        with pytest.raises(openai.APIError, match=f"the answer breaks {keyword} at /"):
            server.ask(f"Take {json.dumps(value)}.", response_format=answer, stream=is_bare)


@pytest.mark.parametrize("constraint", [{"regex": "[A-Z]-[0-9]{4}"}, {"choice": ["A-1047", "B-2000"]}])
def test_and_an_answer_under_a_regex_or_a_choice(server, constraint):
    options = {"extra_body": {"structured_outputs": constraint}}
    for order in ("A-104", "A-10478"):
        server.script(order)
        with pytest.raises(openai.BadRequestError, match=order):
            server.ask(f"Order {order}?", **options)
    for written in ("a-1047", "A-1047.", "A-1047 is the order."):
        server.script(written)
        choice = server.ask("Order a-1047?", **options)
        assert (choice.message.content, adjusted(choice)) == ("A-1047", [])


def test_a_value_that_follows_from_the_conversation_in_other_words_is_kept_too(server):
    server.script(
        lambda prompt: server.write(("pay", '{"v": "SEK"}' if "kronor" in prompt else '{"v": "USD"}'))
    )
    with pytest.raises(openai.BadRequestError, match="'SEK' is not one of"):
        server.ask("Pay in kronor.", tools=[tool("pay", v={"enum": ["USD", "EUR"]})], tool_choice="required")


def test_the_schema_that_the_model_is_shown_is_not_part_of_the_conversation(server):
    server.script("250")
    answer = {
        "type": "json_schema",
        "json_schema": {"name": "a", "schema": INTEGER | {"exclusiveMaximum": 250}},
    }
    assert server.ask("How many?", response_format=answer).message.content == "249"


@pytest.mark.parametrize("stream", [False, True])
def test_under_auto_the_model_is_told_and_answers_in_text(each_dialect, stream):
    server = each_dialect
    until_told(server, "Well." + server.write(("act", '{"v": 250}')), "Well.\n\nOnly up to 100.")
    choice = server.ask("Do 250.", tools=[tool("act", v=INTEGER | {"maximum": 100})], stream=stream)
    assert (choice.message.content, calls_of(choice)) == ("Well.\n\nOnly up to 100.", [])
    assert choice.finish_reason == "stop"
    refused = {"tool": "act", "call": 0, "path": "/v", "keyword": "maximum", "wanted": 250}
    assert stream or choice.model_extra["toolbound"] == {"refused": refused}  # the accumulator drops it
    assert "250 is greater than the maximum of 100" in server.prompts[-1]


def test_a_model_that_is_told_cannot_call_again_and_reads_only_the_note(server):
    until_told(server, server.write(("act", '{"v": 250}')), server.write(("act", '{"v": 100}')))
    question = "Do 250. " + "word " * 300
    reply = server.create(question, tools=[tool("act", v=INTEGER | {"maximum": 100})], max_tokens=30)
    assert not reply.choices[0].message.tool_calls and "<tool_call>" not in reply.choices[0].message.content
    late = [span.start for spans in server.passes[2:] for span in spans]
    assert min(late) > reply.usage.prompt_tokens - 10


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("stream", [False, True])
def test_finished_calls_stay(server, protocol, stream):
    until_told(server, server.write(("act", '{"v": 7}'), ("act", '{"v": 250}')), "Not 250.")
    client = protocol(server.url)
    with client.sdk:
        reply = client.ask(
            client.user("7, 250."), tools=[tool("act", v=INTEGER | {"maximum": 100})], stream=stream
        )
    assert (reply.calls, reply.text) == ([("act", {"v": 7})], "Not 250.")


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
def test_a_made_up_number_that_the_model_keeps_to_becomes_the_nearest(server, schema, wanted, expected):
    choice = wanting(server, schema, wanted)
    assert value_of(choice) == expected
    [entry] = choice.model_extra["toolbound"]["adjusted"]
    assert (entry["call"], entry["path"], entry["wanted"], entry["sent"]) == (
        0,
        "/v",
        json.loads(wanted),
        expected,
    )
    assert f"rejected because of v: {wanted} " in server.prompts[-1]


def test_a_made_up_member_is_chosen_again_among_whole_members(server):
    server.script(server.write(("act", '{"v": "Lisbon"}')))
    scripted, spell = server.steer, server.service.vocabulary.spell

    def steer(prompt, reply, logits):
        scripted(prompt, reply, logits)
        # The likelier first token leads to a member that the model finds most unlikely as a whole.
        for text, token, rank in ((b'"v": "', b"New", 1), (b'"v": "', b"Old", 2), (b'"Old', b" town", -50)):
            if reply.endswith(text):
                logits[spell(token)[0]] = logits.max() - rank
        if reply.endswith(b'"New'):
            logits[spell(b" town")[0]] = logits.min()

    server.steer = steer
    choice = server.ask(
        "Go.", tools=[tool("act", v={"enum": ["New town", "Old town"]})], tool_choice="required"
    )
    assert calls_of(choice)[0] == ("act", {"v": "Old town"}) and adjusted(choice)[0] == ("/v", "enum")


def test_prose_that_the_model_does_not_end_in_time_is_not_chopped(server):
    word, quote = (server.service.vocabulary.spell(text)[0] for text in (b" and", b'"}}'))

    def rambles(_, reply, logits):
        if b'"v": "' in reply and reply.count(b" and") < 20:
            logits[[word, quote]] = logits.max() + np.array([52, 50])
            logits[server.service.vocabulary.beginning((b'"',))] -= 1
        else:
            scripted(_, reply, logits)

    server.script(server.write(("act", json.dumps({"v": " and" * 20}))))
    scripted, server.steer = server.steer, rambles
    with pytest.raises(openai.BadRequestError, match="breaks maxLength"):
        server.ask(
            "Go.", tools=[tool("act", v=STRING | {"minLength": 8, "maxLength": 30})], tool_choice=named("act")
        )


def test_a_made_up_optional_value_is_left_out_and_the_rest_stays(server):
    server.script([server.write(("act", text)) for text in ('{"v": "", "n": 3}', '{"n": 3}')])
    choice = server.ask("Do it.", tools=[tool("act", required=[], v={"enum": ["a"]}, n=INTEGER)])
    assert calls_of(choice) == [("act", {"n": 3})]
    assert choice.model_extra["toolbound"]["adjusted"] == [
        {"tool": "act", "call": 0, "path": "/v", "keyword": "enum", "wanted": ""}
    ]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("offered", [["delete_database"], ["delete_database", "list_files"]])
def test_a_name_that_is_not_on_offer_is_not_steered_into_another(server, encoding, offered):
    server.speak(encoding)
    for name in ("delete_draft", "delete_database_row", "delete"):
        until_told(server, server.write((name, "{}")), "I cannot.")
        choice = server.ask("Go.", tools=[*map(tool, offered)])
        assert (calls_of(choice), choice.message.content) == ([], "I cannot.")
        if offered[1:]:
            with pytest.raises(openai.BadRequestError, match=f"no tool named '{name}'"):
                server.ask("Go.", tools=[*map(tool, offered)], tool_choice="required")


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_an_unknown_key_is_not_steered_into_another(server, encoding):
    server.speak(encoding)
    tools = [tool("ship", destination=STRING, required=[])]
    for arguments in ('{"depot": "Oslo"}', '{"destination": "Lima", "dry_run": true}'):
        server.script(server.write(("ship", arguments)))
        with pytest.raises(openai.BadRequestError, match=r"breaks additionalProperties at /d"):
            server.ask("A dry run from Oslo.", tools=tools, tool_choice="required")


@pytest.mark.parametrize(("second_try", "arrives"), [("celsius", True), ("kelvin", False)])
def test_a_key_copied_from_the_schema_is_chosen_again_if_its_value_arrives(server, second_try, arrives):
    calls = [server.write(("act", text)) for text in ('{"type": "Celsius"}', f'{{"v": "{second_try}"}}')]
    server.script(lambda prompt: "No." if "not made" in prompt else calls["was rejected" in prompt])
    choice = server.ask("In Celsius.", tools=[tool("act", v={"enum": ["celsius", "kelvin"]})])
    assert calls_of(choice) == ([("act", {"v": "celsius"})] if arrives else [])
    assert adjusted(choice) == ([("/type", "additionalProperties")] if arrives else [])


def test_a_copy_of_the_schema_is_left_out_though_the_user_used_its_words(server):
    server.script(
        [server.write(("act", text)) for text in ('{"size": 3, "required": ["size"]}', '{"size": 3}')]
    )
    assert calls_of(server.ask("Of size 3.", tools=[tool("act", size=INTEGER)])) == [("act", {"size": 3})]


def test_a_name_and_a_key_are_respelled(server):
    calls = [("Math_Sum", '{"topN": 7}'), ("math.sum", '{"topN": 7}'), ("math.sum", '{"top_n": 7}')]
    server.script([*map(server.write, calls)])
    choice = server.ask("Go.", tools=[tool("math.sum", top_n=INTEGER), tool("other")])
    assert (calls_of(choice), adjusted(choice)) == ([("math.sum", {"top_n": 7})], [])


@pytest.mark.parametrize(
    ("schema", "written", "expected"),
    [
        (INTEGER, "1,250", 1250),
        (STRING, r'"C:\data"', "C:\\data"),
        (STRING, r'"\users"', "\\users"),
        (STRING, r'"it\'s"', "it's"),
        (STRING, '"a 5" nail"', 'a 5" nail'),
        (STRINGS, '[\n  "a"]', ["a"]),
        (STRINGS, '["a",\n]', ["a"]),
        (STRINGS, r'"[\"a\", \"b\"]"', ["a", "b"]),
        ({"type": "array"}, "[1.0, 2.5,]", [1.0, 2.5]),
        ({"type": "array", "items": INTEGER}, "[1,-250]", [1, -250]),
    ],
)
@pytest.mark.parametrize("is_answer", [False, True])
def test_a_slip_in_a_value_does_not_change_it(server, schema, written, expected, is_answer):
    act = tool("act", v=schema, w=INTEGER)
    texts = [f'{{"v": {text}, "w": 1}}' for text in (written, json.dumps(expected))]
    if is_answer:
        server.script(texts)
        answer = {
            "type": "json_schema",
            "json_schema": {"name": "a", "schema": act["function"]["parameters"]},
        }
        sent = json.loads(server.ask("Go.", response_format=answer, stream=True).message.content)
    else:
        server.script([server.write(("act", text)) for text in texts])
        [(_, sent)] = calls_of(server.ask("Go.", tools=[act], tool_choice=named("act")))
    assert sent == {"v": expected, "w": 1}


@pytest.mark.parametrize("count", [100, 500])
def test_an_object_with_many_keys_is_filled_by_a_model_that_repeats_them(server, monkeypatch, count):
    vocabulary = server.service.vocabulary

    def looping(_, tokens, outputs):
        rows = []
        for end in range(len(tokens) - outputs + 1, len(tokens) + 1):
            tail = vocabulary.tokenizer.decode_bytes(tokens[end - 12 : end])
            unit = b'": true, "k0": true, "k0'
            known = max(size for size in range(13) if tail.endswith(unit[:size]))
            rows.append(np.zeros(vocabulary.size, np.float32))
            rows[-1][vocabulary.spell(unit[known:])[0]] = 50
        return rows

    monkeypatch.setattr("toolbound.engine.scheduler.Sequence.logits", looping)
    monkeypatch.setattr(server.engine.context, "size", 32768)
    monkeypatch.setattr(server.service.prompter, "_context_size", 32768)
    keys = {f"k{number}": {"type": "boolean"} for number in range(count)}
    choice = server.ask("Go.", tools=[tool("act", **keys)], tool_choice=named("act"), max_tokens=None)
    assert calls_of(choice) == [("act", dict.fromkeys(keys, True))]


def test_unique_items_over_a_small_enum_never_run_out_of_tries(server):
    colours = ["red", "green", "blue", "black", "white", "grey", "pink", "teal"]
    red = server.service.vocabulary.spell(b"red")[0]
    server.steer = lambda _, reply, logits: (
        reply.endswith((b' "', b'["')) and logits.put(red, logits.max() + 50)
    )
    schema = {"type": "array", "items": {"enum": colours}, "minItems": 8, "uniqueItems": True}
    choice = server.ask("Go.", tools=[tool("act", v=schema)], tool_choice=named("act"))
    assert sorted(value_of(choice)) == sorted(colours)


def test_steps_back_leave_temperature_0_as_it_is(server):
    odd = INTEGER | {"minimum": 0, "maximum": 9, "not": {"multipleOf": 2}}
    letters = [server.service.vocabulary.spell(letter.encode())[0] for letter in "abcdefgh"]

    def steer(_, reply, logits):
        """It always wants 4, and then a text in which every letter is a near tie."""
        begun = reply.partition(b'"arguments": ')[2]
        wanted = b'{"v": [4, 4, 4, 4], "w": "........"}}]</tool_call>'
        if wanted[len(begun) : len(begun) + 1] == b".":
            logits[letters] = logits.max() + 50 - np.arange(8) / 100
        elif len(begun) < len(wanted):
            logits[server.service.vocabulary.spell(wanted[len(begun) : len(begun) + 1])[0]] = (
                logits.max() + 50
            )

    server.steer = steer
    tools = [tool("act", v={"type": "array", "items": odd}, w=STRING)]
    choice = server.ask("Go.", tools=tools, tool_choice=named("act"))
    assert calls_of(choice)[0][1]["w"] == "a" * 8 and len(adjusted(choice)) == 4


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
def test_a_made_up_string_is_not_the_wanted_one_cut_short(server, schema, wanted):
    choice = wanting(server, schema, json.dumps(wanted))
    jsonschema.validate(value_of(choice), schema)
    assert value_of(choice) is None or not wanted.startswith(value_of(choice))
    assert [path for path, _ in adjusted(choice)] == ["/v"]


@pytest.mark.parametrize(
    ("schema", "wanted", "keyword"),
    [
        ({"type": "array", "items": {"type": "string"}, "maxItems": 2}, '["a", "b", "c"]', "maxItems"),
        ({"type": "array", "prefixItems": [{}, {}], "items": False}, "[true, true, true]", "enum"),
        ({"type": "object", "maxProperties": 2}, '{"a": 1, "b": 2, "c": 3}', "maxProperties"),
    ],
)
def test_a_made_up_container_that_is_too_long_is_named(server, schema, wanted, keyword):
    choice = wanting(server, schema, wanted)
    assert len(value_of(choice)) == 2 and adjusted(choice)[0][0].startswith("/v")
    assert adjusted(choice)[0][1] == keyword and "was rejected" in server.prompts[-1]


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_model_that_is_shown_the_rule_may_call_again(each_dialect, choice):
    def wanted(prompt):
        return each_dialect.write(("act", '{"v": 90}' if "maximum of 100" in prompt else '{"v": 250}'))

    each_dialect.script(wanted)
    tools = [tool("act", v={"type": "integer", "maximum": 100})]
    assert value_of(each_dialect.ask("Do it.", tools=tools, tool_choice=choice)) == 90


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
