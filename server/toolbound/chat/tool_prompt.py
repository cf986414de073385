"""How tools are shown to a model whose template does not show them."""

import json
import re
from collections.abc import Sequence

from outlines.types import CFG, JsonSchema, Regex

from toolbound.chat.request import Request, Tool
from toolbound.chat.template import Json
from toolbound_grammars import FALLBACK, Dialect
from toolbound_grammars.reply import TEXT_INPUT, TEXT_PARAMETERS
from toolbound_grammars.syntax import to_json

_PROMPT = """\
You are an expert at calling functions. You get a question and a set of functions that may help.
Make one or more function/tool calls to do what the question asks.
If no function fits the question, say so and make no call.
If the question leaves out a parameter that the function requires, say that too.

These are the tools that you have:
<tools>{tools}</tools>

{format}"""
_FALLBACK_FORMAT = """\
Your output MUST follow the format below exactly, with NO other text.
Give each parameter the correct type. When no call is needed, leave the list of calls empty: '[]'.
<tool_call>[
{"name": "first_function", "arguments": {"parameter1": "value1", "parameter2": "value2"}},
... (further calls if needed)
]</tool_call>"""
_LONGEST_LINE = 100
_CHARACTERS_PER_TOKEN = 3
_EXAMPLE = ("first_function", '{"parameter1": "value1", "parameter2": 2}')


def definition(tool: Tool) -> Json:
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


def parameters_of(definitions: Sequence[Json]) -> list[dict[str, Json]]:
    schemas = (each["function"]["parameters"] for each in definitions)
    return [schema.get("properties", {}) for schema in schemas if isinstance(schema, dict)]


def describe_all(definitions: Sequence[Json]) -> None:
    """Some templates raise on a parameter without a description."""
    for parameters in parameters_of(definitions):
        for schema in parameters.values():
            if isinstance(schema, dict):
                schema.setdefault("description", "")


def _line(tool: Tool) -> str:
    sentence = re.split(r"(?<=[.!?])\s|\n", tool.description.strip()[:_LONGEST_LINE], maxsplit=1)[0]
    return f"{tool.name}: {sentence}"


def catalogue(tools: Sequence[Tool], context_size: int) -> str:
    """One line for each tool, or only its name if the lines would take most of the context."""
    lines = "\n".join(map(_line, tools))
    fits = len(lines) < context_size * _CHARACTERS_PER_TOKEN // 2
    return f"\n{lines if fits else ', '.join(tool.name for tool in tools)}\n"


def picked(request: Request) -> str:
    """This ends the conversation, where it leaves the cached prefix alone."""
    by_name = {tool.name: tool for tool in request.tools}
    return "\n".join(f"<tools>{to_json([definition(by_name[name])])}</tools>" for name in request.shown)


def system_text(tools: str, dialect: Dialect) -> str:
    example = f"Write a call in exactly this form:\n{dialect.write([_EXAMPLE]).lstrip()}"
    return _PROMPT.format(tools=tools, format=_FALLBACK_FORMAT if dialect is FALLBACK else example)
