"""Reads tool definitions in the shape of any of the four protocols, or of MCP."""

import json
from typing import Any

from toolbound.api.gemini_request import GeminiRequest
from toolbound.api.openai_chat_request import ChatRequest
from toolbound.api.openai_responses_request import ResponsesRequest
from toolbound.api.wire import listed
from toolbound.chat.request import RequestError, Tool

_SCHEMA_KEYS = ("inputSchema", "input_schema", "parametersJsonSchema", "parameters_json_schema")


def read_tools(text: str) -> list[Tool]:
    """From a list of tools, one tool, a whole request, or MCP's answer to `tools/list`."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise RequestError(f"The tools are not valid JSON: {error}") from None
    for wrapper in ("result", "tools"):
        if isinstance(document, dict) and wrapper in document and "name" not in document:
            document = document[wrapper]
    tools: list[Tool] = []
    for number, entry in enumerate(listed(document), 1):
        try:
            tools += _read(entry)
        except RequestError as error:
            raise RequestError(f"Tool {number}: {str(error).removeprefix('tools.0.')}") from None
    return tools


def _read(entry: Any) -> tuple[Tool, ...]:
    if not isinstance(entry, dict):
        raise RequestError("it is not a JSON object.")
    if "function" in entry or "custom" in entry:
        return _through(ChatRequest, entry, messages=[{"role": "user"}])
    if "functionDeclarations" in entry or "function_declarations" in entry:
        return _through(GeminiRequest, entry, contents={"parts": {"text": "Hi"}})
    if "name" not in entry and "type" not in entry:
        raise RequestError("it has no `name`.")
    schema = entry.get("parameters")
    if isinstance(schema, dict) and schema.get("type") == "OBJECT":
        return _read({"functionDeclarations": [entry]})
    for key in entry.keys() & _SCHEMA_KEYS:
        entry = entry | {"type": "function", "parameters": entry[key]}
    return _through(ResponsesRequest, entry, input="Hi")


def _through(
    body: type[ChatRequest | GeminiRequest | ResponsesRequest], entry: Any, **rest: Any
) -> tuple[Tool, ...]:
    return body.parse(json.dumps({"tools": [entry], **rest}).encode()).request().tools
