"""atheris on our own parsers: `make fuzz`. Any exception but a parser's own refusal is a finding."""

import json
import sys
from contextlib import suppress

import atheris

with atheris.instrument_imports(include=["toolbound", "toolbound_grammars"]):
    from toolbound.api.anthropic_request import MessagesRequest
    from toolbound.api.gemini_request import GeminiRequest
    from toolbound.api.openai_chat_request import ChatRequest
    from toolbound.api.openai_responses_request import ResponsesRequest
    from toolbound.api.tool_shapes import read_tools
    from toolbound.chat.request import RequestError
    from toolbound.lint import lint
    from toolbound_grammars import (
        DIALECTS,
        AnyDraft,
        Callee,
        Constraint,
        ReplyFormat,
        Violation,
        byte_vocabulary,
    )
    from toolbound_grammars.patterns import Pattern, raw

WORDS = (
    "type object array string integer properties required items enum anyOf $ref # $defs pattern format date"
)
WORDS += (
    " nullable minItems name function parameters input_schema functionDeclarations custom namespace tools"
)
WORDS += " messages role user assistant content text input contents parts functionCall tool_use tool_result"
TOOL = Callee.of(
    "f", AnyDraft({"properties": {"a": {}, "b": {"type": ["string", "integer"], "maxLength": 3}}})
)
REPLIES = [ReplyFormat(dialect, (TOOL,), must_call=True) for dialect in DIALECTS]


def some_json(data, depth=4):
    match data.ConsumeIntInRange(0, 4 if depth else 2):
        case 0:
            return data.PickValueInList([None, True, 0, -1, 2.5, 10**30])
        case 1:
            return data.PickValueInList(WORDS.split())
        case 2:
            return data.ConsumeUnicodeNoSurrogates(4)
        case 3:
            return [some_json(data, depth - 1) for _ in range(data.ConsumeIntInRange(0, 2))]
    return {
        data.PickValueInList(WORDS.split()): some_json(data, depth - 1)
        for _ in range(data.ConsumeIntInRange(0, 3))
    }


def request(data):
    body = data.PickValueInList([ChatRequest, ResponsesRequest, MessagesRequest, GeminiRequest])
    turns = [{"role": "user", "content": some_json(data), "parts": some_json(data)}]
    with suppress(RequestError):
        body.parse(json.dumps(dict.fromkeys(["messages", "input", "contents"], turns)).encode()).request()


def tools(data):
    tool = {"name": "f", "parameters": some_json(data)}
    with suppress(RequestError):
        lint(
            read_tools(
                json.dumps(data.PickValueInList([tool, {"functionDeclarations": [tool]}, some_json(data)]))
            )
        )


def pattern(data):
    with suppress(ValueError):
        Pattern(data.ConsumeUnicodeNoSurrogates(24)).terminal(raw)


def reply(data):
    """Whatever the grammar admits, the reader must read."""
    constraint = Constraint(data.PickValueInList(REPLIES), byte_vocabulary())
    try:
        while data.remaining_bytes() and not constraint.is_complete:
            allowed = constraint.forced()[:1] or constraint.mask()[:256].nonzero()[0].tolist()
            constraint.accept(data.PickValueInList(allowed))
    except Violation as violation:
        assert violation.keyword != "grammar", constraint.text
    for call in constraint.position.calls:
        json.loads(call.arguments)


def one_input(content):
    data = atheris.FuzzedDataProvider(content)
    data.PickValueInList([request, tools, pattern, reply])(data)


if __name__ == "__main__":
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
