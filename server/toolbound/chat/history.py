"""Puts a conversation into the shape that chat templates accept, with nothing lost."""

import json
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, takewhile
from typing import Any

from outlines.types import CFG, JsonSchema, Regex

from toolbound.chat.request import Message, RequestError, Tool, ToolCall
from toolbound.chat.template import Template
from toolbound_grammars.reply import TEXT_INPUT, TEXT_PARAMETERS
from toolbound_grammars.schema import identity
from toolbound_grammars.strings import to_json

Json = Any

_TOOL_PROMPT = """\
You are an expert at calling functions. You get a question and a set of functions that may help.
Make one or more function/tool calls to do what the question asks.
If no function fits the question, say so and make no call.
If the question leaves out a parameter that the function requires, say that too.

These are the tools that you have:
<tools>{tools}</tools>

Your output MUST follow the format below exactly, with NO other text.
Give each parameter the correct type. When no call is needed, leave the list of calls empty: '[]'.
<tool_call>[
{{"name": "first_function", "arguments": {{"parameter1": "value1", "parameter2": "value2"}}}},
... (further calls if needed)
]</tool_call>"""
_RESULT = "{name} returned:\n{result}"
_AFTER_RESULTS = "Using this result, write a plain-text reply for the user."


def render(
    template: Template, messages: Sequence[Message], tools: Sequence[Tool], escape: Callable[[Json], Json]
) -> str:
    """`escape` is applied to everything that came from the client, once it has been put together."""
    definitions = [_definition(tool) for tool in tools]
    turns = list(_with_ordered_results(messages))
    if not template.dialect.in_template:
        turns = list(_as_plain_text(turns, template))
        if definitions:
            turns.insert(0, Message("system", _TOOL_PROMPT.format(tools=to_json(definitions))))
        definitions = []
    names = {call.id: call.name for turn in turns for call in turn.calls}
    shaped = [_shaped(turn, names) for turn in _merged(turns, template.has_system_role)]
    return template.render(escape(shaped), escape(definitions))


def just_answered(messages: Sequence[Message]) -> set[tuple[str, Hashable]]:
    """The names and arguments of the calls whose results end the conversation."""
    ids = {result.call_id for result in takewhile(lambda m: m.role == "tool", reversed(messages))}
    return {signature(call) for message in messages for call in message.calls if call.id in ids}


def signature(call: ToolCall) -> tuple[str, Hashable]:
    return call.name, identity(_arguments(call))


def _definition(tool: Tool) -> Json:
    description, parameters = tool.description, TEXT_PARAMETERS
    if isinstance(tool.input, JsonSchema):
        parameters = json.loads(tool.input.schema)
    elif isinstance(tool.input, CFG):
        description += f"\nThe {TEXT_INPUT} must follow this grammar:\n{tool.input.definition}"
    elif isinstance(tool.input, Regex):
        description += f"\nThe {TEXT_INPUT} must match this regular expression: {tool.input.pattern}"
    return {
        "type": "function",
        "function": {"name": tool.name, "description": description, "parameters": parameters},
    }


def _with_ordered_results(messages: Sequence[Message]) -> Iterator[Message]:
    """Most templates show no ids, so a result is known by its position."""
    order: dict[str, int] = {}
    for are_results, group in groupby(messages, lambda message: message.role == "tool"):
        run = list(group)
        order |= {call.id: index for message in run for index, call in enumerate(message.calls)}
        if are_results:
            for result in run:
                if result.call_id not in order:
                    raise RequestError(
                        f"A tool result answers {result.call_id!r}, but no earlier call has that id.",
                        "messages",
                    )
            run.sort(key=lambda result: order[result.call_id])
        yield from run


def _as_plain_text(messages: Sequence[Message], template: Template) -> Iterator[Message]:
    names: dict[str, str] = {}
    for index, message in enumerate(messages):
        if message.calls:
            names |= {call.id: call.name for call in message.calls}
            calls = template.dialect.write((call.name, to_json(_arguments(call))) for call in message.calls)
            yield Message("assistant", f"{message.text}\n{calls}" if message.text else calls)
        elif message.role == "tool":
            yield Message("user", _RESULT.format(name=names[message.call_id], result=message.text))
            if all(following.role == "assistant" for following in messages[index + 1 : index + 2]):
                yield Message("user", _AFTER_RESULTS)
        else:
            yield message


def _merged(messages: Sequence[Message], has_system_role: bool) -> Iterator[Message]:
    """Templates refuse or drop a late system message, and some insist that roles alternate."""
    leading = next((i for i, message in enumerate(messages) if message.role != "system"), len(messages))
    turns = [
        replace(message, role="user")
        if message.role == "system" and (i >= leading or not has_system_role)
        else message
        for i, message in enumerate(messages)
    ]
    for role, group in groupby(turns, lambda turn: turn.role):
        run = list(group)
        if role == "tool":
            yield from run
        else:
            text = "\n\n".join(turn.text for turn in run if turn.text)
            yield Message(role, text, tuple(call for turn in run for call in turn.calls))


def _arguments(call: ToolCall) -> Json:
    if call.is_raw:
        return {TEXT_INPUT: call.arguments}
    try:
        return json.loads(call.arguments.strip() or "{}")
    except (ValueError, RecursionError):
        return call.arguments  # another server let it through; refusing would end the conversation for good


def _shaped(message: Message, names: dict[str, str]) -> Json:
    shaped: Json = {"role": message.role, "content": message.text}
    if message.calls:
        shaped["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": _arguments(call)},
            }
            for call in message.calls
        ]
    if message.role == "tool":
        shaped |= {"tool_call_id": message.call_id, "name": names[message.call_id]}
    return shaped
