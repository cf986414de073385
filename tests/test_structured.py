"""Formatted answers and custom tools."""

import json
import re
from typing import Literal

import openai
import pydantic
import pytest

from support import calls_of, tool

SUM = 'start: NUMBER (" + " NUMBER)~1..2 "\\n"\nNUMBER: /[1-9]/'


class City(pydantic.BaseModel):
    name: Literal["Paris", "Rome"]
    is_capital: bool
    floors: int = pydantic.Field(ge=1, le=9)


def json_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def custom(syntax, definition):
    grammar = {"type": "grammar", "grammar": {"syntax": syntax, "definition": definition}}
    return {"type": "custom", "custom": {"name": "run", "description": "Run it.", "format": grammar}}


def test_the_sdk_parses_a_pydantic_model(server):
    messages = [{"role": "user", "content": "Describe Paris."}]
    reply = server.client.chat.completions.parse(
        model="any", messages=messages, response_format=City, temperature=0
    )
    assert isinstance(reply.choices[0].message.parsed, City)
    assert '"is_capital"' in server.prompts[0]


def test_json_object(server):
    server.script("Sure! Here it is.")
    choice = server.ask("Give a name and an age as JSON.", response_format={"type": "json_object"})
    assert isinstance(json.loads(choice.message.content), dict) and choice.finish_reason == "stop"


@pytest.mark.parametrize(("wanted", "expected"), [("42", "42"), ("250", "100"), ("5", "10")])
def test_a_bare_number_as_the_answer(server, wanted, expected):
    server.script(wanted)
    schema = {"type": "integer", "minimum": 10, "maximum": 100}
    assert server.ask("How many?", response_format=json_format(schema)).message.content == expected


@pytest.mark.parametrize(
    ("constraint", "pattern"),
    [
        ({"regex": r"\d{3}-[A-F]{2}"}, r"\d{3}-[A-F]{2}"),
        ({"regex": "(yes)|(no)"}, "yes|no"),
        ({"choice": ["a.b (c)", "né / 2"]}, r"a\.b \(c\)|né / 2"),
        ({"grammar": SUM}, r"[1-9]( \+ [1-9]){1,2}\n"),
        ({"grammar": 'root ::= "up" | "down"'}, "up|down"),
        ({"json": '{"enum": [[1], "x"]}'}, r'\[1\]|"x"'),
    ],
)
def test_structured_outputs(server, constraint, pattern):
    choice = server.ask("Say something.", extra_body={"structured_outputs": constraint})
    assert re.fullmatch(pattern, choice.message.content) and choice.finish_reason == "stop"


@pytest.mark.parametrize("stream", [False, True])
def test_beside_tools_the_reply_is_calls_or_a_conforming_answer(each_dialect, stream):
    options = {
        "tools": [tool("ping")],
        "response_format": json_format(City.model_json_schema()),
        "stream": stream,
    }
    each_dialect.script(each_dialect.write(("ping", "{}")))
    assert calls_of(each_dialect.ask("Go.", **options)) == [("ping", {})]
    each_dialect.script('{"name": "Oslo"}')
    City.model_validate_json(each_dialect.ask("Go.", **options).message.content)


def test_a_stream_is_live_and_takes_nothing_back(server):
    properties = {"story": {"type": "string"}, "n": {"type": "integer", "maximum": 100}}
    properties["tags"] = {"type": "array", "items": {"enum": ["a", "b"]}, "uniqueItems": True}
    server.script('{"story": "once upon a time there was a fox", "tags": ["a", "a"], "n": 250}')
    options = {
        "response_format": json_format(
            {"properties": properties, "required": ["n"], "additionalProperties": False}
        ),
        "stop": "time",
    }
    deltas = [chunk.choices[0].delta.content or "" for chunk in server.create("Go.", stream=True, **options)]
    assert " upon" in deltas
    assert "".join(deltas) == server.ask("Go.", **options).message.content
    answer = json.loads("".join(deltas))
    assert answer["tags"] == ["a"] and answer["n"] <= 100


@pytest.mark.parametrize("start", ["", '"go"'])
def test_a_grammar_that_cannot_be_finished_is_an_error_and_not_an_answer(server, start):
    with pytest.raises(openai.BadRequestError) as caught:
        server.ask("Go.", extra_body={"structured_outputs": {"grammar": f"start: {start} A\nA: /a/ & /b/"}})
    assert caught.value.code == "schema_enforcement_failed"


def test_a_cut_answer_says_so_and_is_not_closed(server):
    server.script('{"story": "once upon a time there was a fox"}')
    choice = server.ask("Go.", response_format={"type": "json_object"}, max_tokens=7)
    assert (choice.message.content, choice.finish_reason) == ('{"story": "once upon a', "length")


@pytest.mark.parametrize(
    ("definition", "pattern"),
    [
        (custom("lark", SUM), r"[1-9]( \+ [1-9]){1,2}\n"),
        (custom("regex", r'"[a-c]{2}"\\\t\d'), r'"[a-c]{2}"\\\t\d'),
    ],
)
@pytest.mark.parametrize("temperature", [0, 1.5])
def test_a_custom_tool_follows_its_grammar(server, definition, pattern, temperature):
    choice = {"type": "custom", "custom": {"name": "run"}}
    [call] = server.ask(
        "Add.", tools=[definition], tool_choice=choice, temperature=temperature, seed=1
    ).message.tool_calls
    assert call.type == "custom" and re.fullmatch(pattern, call.custom.input)


def test_a_custom_tool_takes_any_text_and_its_call_can_be_sent_back(each_dialect):
    code = 'print("é\\n")\n\tdone'
    each_dialect.script(each_dialect.write(("run", json.dumps({"input": code}))))
    messages, tools = [{"role": "user", "content": "Go."}], [{"type": "custom", "custom": {"name": "run"}}]
    message = each_dialect.ask(messages, tools=tools).message
    assert message.tool_calls[0].custom.input == code
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "ok"}
    each_dialect.ask([*messages, message, result], tools=tools, max_tokens=1)
    assert json.dumps(code, ensure_ascii=False) in each_dialect.prompts[-1]
