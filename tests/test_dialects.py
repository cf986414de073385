"""Every family's grammar, parser and writer agree, and the guarantee holds in every encoding."""

import json
import random
import re
from functools import cache
from typing import ClassVar

import jsonschema
import pytest
from llguidance import LLTokenizer, TokenizerWrapper

from schemas import random_schema, random_value
from support import adjusted, calls_of, named, tool
from toolbound_grammars import (
    DIALECTS,
    AnyDraft,
    Callee,
    Constraint,
    ReplyFormat,
    SchemaError,
    Violation,
    Vocabulary,
    byte_vocabulary,
)
from toolbound_grammars.parser import Parser, Position

each_family = pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
RAW = ["qwen-xml", "glm", "dsml", "minimax-m2", "minicpm5", "gemma4", "pythonic"]
STRING = {"type": "string"}
CODE = "  if a < b && c:\n\tprint(\"é\\n\", 'x' + y)\n\n"


@cache
def with_special_tokens(dialect):
    """One token for each byte, and one for each tag of the dialect."""
    tags = re.findall(r"<[^<>\s\uff5c]+>|\[[A-Z_]+\]|\uff5c[^\uff5c]+\uff5c|<function(?= )", repr(dialect))
    specials = [tag.encode() for tag in dict.fromkeys(["<end>", *tags])]
    any_tag = re.compile(b"|".join(map(re.escape, specials)) + b"|.", re.DOTALL)

    class Tokens:
        tokens: ClassVar = [bytes([byte]) for byte in range(256)] + [b"\xff" + tag for tag in specials]
        eos_token_id, bos_token_id, special_token_ids = 256, None, tuple(range(256, len(tokens)))

        def __call__(self, text):
            return list(text)

    def tokenize(text):
        return [256 + specials.index(t) if t in specials else t[0] for t in any_tag.findall(text.encode())]

    return Vocabulary(LLTokenizer(TokenizerWrapper(Tokens()), slices=[])), tokenize


def read_back(reply, text, vocabulary=None, tokenize=str.encode):
    """The calls, if the grammar and the reader take the whole text."""
    constraint = Constraint(reply, vocabulary or byte_vocabulary())
    try:
        for token in tokenize(text):
            constraint.forced()
            constraint.accept(token)
    except Violation:
        return None
    return (
        [(name, json.loads(text)) for name, text in constraint.position.calls] if constraint.may_end else None
    )


def assert_every_split_parses_alike(reply, text):
    parser, chance, text = Parser(reply), random.Random(0), text.encode()
    whole = parser.read(Position(), text)
    splits = [[cut] for cut in range(len(text))] + [range(len(text))]
    for cuts in splits + [sorted(chance.sample(range(len(text)), 25)) for _ in range(20)]:
        position = Position()
        for cut in [*cuts, len(text)]:
            position = parser.read(position, text[:cut])
            assert position.content_end <= whole.content_end
        assert (position.content_end, position.calls) == (whole.content_end, whole.calls)
    return text[: whole.content_end].decode()


def round_trip(dialect, schema, arguments):
    reply = ReplyFormat(dialect, (Callee.of("f", AnyDraft(schema)),), must_call=True)
    text = dialect.write([("f", json.dumps(arguments))])
    calls = read_back(reply, text)
    assert calls == read_back(reply, text, *with_special_tokens(dialect))
    return calls


@each_family
@pytest.mark.parametrize("must_call", [False, True])
def test_what_is_written_is_read_back_with_markers_as_text_and_as_tokens(dialect, must_call):
    properties = {
        "code": STRING,
        "three": STRING,
        "empty": STRING,
        "n": {"type": "integer"},
        "any": {},
        "a:b": {},
    }
    rich = {
        "any": [-1.5, True, None, {"k k": ["it's", '"']}],
        "code": CODE,
        "three": "3",
        "empty": "",
        "n": 3,
    }
    calls = [("f", rich | {"a:b": False}), ("f.g", {})][: 1 if dialect.between is None else 2]
    callees = tuple(Callee.of(name, AnyDraft({"properties": properties})) for name in ("f", "f.g"))
    said = "<to é" if dialect.marker and not must_call else ""
    reply = ReplyFormat(dialect, callees, must_call)
    text = said + " \n" * bool(said) + dialect.write((name, json.dumps(value)) for name, value in calls)
    assert read_back(reply, text) == read_back(reply, text, *with_special_tokens(dialect)) == calls
    assert assert_every_split_parses_alike(reply, text) == said


def test_the_other_header_orders_of_gpt_oss():
    dialect = next(each for each in DIALECTS if each.name == "gpt-oss")
    reply = ReplyFormat(dialect, (Callee.of("f", AnyDraft({})),), answer_open="<|channel|>final<|message|>")
    for opening, name_close in dialect.heads:
        assert read_back(reply, f"{opening}f{name_close}{{}}", *with_special_tokens(dialect)) == [("f", {})]
    assert read_back(reply, "<|channel|>final<|message|>Hi", *with_special_tokens(dialect)) == []
    assert read_back(reply, "Hi") is None


@each_family
def test_exactly_the_valid_arguments_can_be_written(dialect):
    chance, outcomes = random.Random(dialect.name), set()
    for _ in range(60):
        schema = {
            "properties": {"v": random_schema(chance)},
            "required": ["v"],
            "additionalProperties": False,
        }
        if "properties" in json.dumps(schema["properties"]):
            continue  # such objects are closed to other keys on purpose
        for arguments in ({"v": random_value(chance)} for _ in range(10)):
            is_valid = jsonschema.Draft202012Validator(schema).is_valid(arguments)
            try:
                calls = round_trip(dialect, schema, arguments)
            except SchemaError:
                calls = None
            outcomes.add(is_valid)
            if is_valid:
                assert calls == [("f", arguments)], (schema, arguments)
            elif calls:  # between tags, a number that is not allowed may be a string that is
                assert not dialect.syntax.open and isinstance(calls[0][1]["v"], str)
                jsonschema.validate(calls[0][1], schema)
    assert outcomes == {True, False}


@each_family
@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"enum": ["a", "a</parameter>b", "it's"]}, "it's", "b"),
        (STRING | {"pattern": "^[A-Z]{2}\\n\\d$"}, "AB\n1", "AB1"),
        (STRING | {"minLength": 2, "maxLength": 3}, "éé<", "éééé"),
        (STRING | {"format": "date"}, "2024-02-29", "2023-02-29"),
        ({"type": ["string", "null"], "maxLength": 2}, None, "abc"),
        ({"anyOf": [{"const": "auto"}, {"type": "integer", "maximum": 9}]}, 9, 10),
    ],
)
def test_strings_are_held_to_their_schema(dialect, schema, good, bad):
    schema = {"properties": {"v": schema}}
    assert round_trip(dialect, schema, {"v": good}) == [("f", {"v": good})]
    assert round_trip(dialect, schema, {"v": bad}) is None


@pytest.mark.parametrize("name", RAW)
@pytest.mark.parametrize("as_tokens", [False, True])
def test_a_closing_tag_inside_a_value_arrives(each_vocabulary, name, as_tokens):
    server = each_vocabulary
    server.speak(name)
    quote = server.service.dialect.syntax.strings[0]
    for sequel in ("b", "\n</item> and more", ", she said."):
        value = f"a{quote.close}{sequel}"
        wanted = server.write(("note", '{"text": "VALUE", "n": 1}')).replace("VALUE", value)
        server.script(wanted, as_tokens)
        choice = server.ask("Go.", tools=[tool("note", text=STRING, n={"type": "integer"})])
        assert calls_of(choice) == [("note", {"text": value, "n": 1})]


@pytest.mark.parametrize("name", RAW)
def test_code_arrives_byte_for_byte_and_bounds_do_not_cut(each_vocabulary, name):
    server = each_vocabulary
    server.speak(name)
    server.script(server.write(("note", json.dumps({"text": CODE}))))
    assert calls_of(server.ask("Go.", tools=[tool("note", text=STRING)], stream=True)) == [
        ("note", {"text": CODE})
    ]
    for schema, first, second in [
        ({"type": "integer", "maximum": 100}, 250, 90),
        ({"anyOf": [{"const": "auto"}, {"type": "integer", "maximum": 100}]}, 250, 90),
        (STRING | {"maxLength": 12}, "by the fireplace", "fireplace"),
    ]:
        texts = [server.write(("set", json.dumps({"v": value}))) for value in (first, second)]
        server.script(
            lambda prompt, texts=texts: texts["was rejected" in prompt or "Be very brief" in prompt]
        )
        choice = server.ask("Go.", tools=[tool("set", v=schema)], tool_choice=named("set"))
        assert calls_of(choice) == [("set", {"v": second})] and adjusted(choice)[0][0] == "/v"


@pytest.mark.parametrize("name", RAW)
def test_a_custom_tool_keeps_to_its_grammar(server, name):
    server.speak(name)
    grammar = {"syntax": "regex", "definition": "<a>\\n[0-9]{2}'\\n"}
    custom = {
        "type": "custom",
        "custom": {"name": "patch", "format": {"type": "grammar", "grammar": grammar}},
    }
    choice = server.ask("Go.", tools=[custom], tool_choice="required", parallel_tool_calls=False)
    assert re.fullmatch(grammar["definition"], choice.message.tool_calls[0].custom.input)


def test_a_missing_line_break_before_the_closing_tag_still_ends_the_value(server):
    server.speak("qwen-xml")
    server.script(server.write(("note", '{"text": "hi"}')).replace("hi\n", "hi"))
    assert calls_of(server.ask("Go.", tools=[tool("note", text=STRING)])) == [("note", {"text": "hi"})]


def test_a_json_answer_is_not_taken_for_a_call_without_a_marker(server):
    server.speak("llama3")
    server.script('{"name": "Ada"}')
    person = {"type": "json_schema", "json_schema": {"name": "p", "schema": {"properties": {"name": STRING}}}}
    assert server.ask("Who?", tools=[tool("f")], response_format=person).message.content == '{"name": "Ada"}'
