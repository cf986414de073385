"""A Gemini request, and how it becomes ours. Every protocol field may be in camelCase or snake_case."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Annotated, Any, ClassVar, Literal

from outlines.types import Choice
from outlines.types.dsl import Term
from pydantic import BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel

from toolbound.api.wire import (
    MOST_CHOICES,
    NO_PARAMETERS,
    Body,
    SamplingFields,
    Stops,
    Wire,
    listed,
    not_text,
)
from toolbound.chat.request import (
    Effort,
    Message,
    Request,
    RequestError,
    Thinking,
    Tool,
    ToolCall,
    ToolChoice,
)
from toolbound_grammars import AnyDraft

_Lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
_Listed = BeforeValidator(listed)
_COUNTS = {f"{end}{what}" for end in ("min", "max") for what in ("Items", "Length", "Properties")}


def json_schema(schema: Any) -> Any:
    """From Gemini's OpenAPI-style dialect. What is malformed passes through, to be refused with its path."""
    if not isinstance(schema, dict):
        return schema
    converted: dict[str, Any] = {}
    for key, value in ((to_camel(key) if "_" in key else key, value) for key, value in schema.items()):
        if key in ("properties", "defs", "$defs") and isinstance(value, dict):
            value = {name: json_schema(member) for name, member in value.items()}
        elif key in ("anyOf", "oneOf", "allOf", "prefixItems") and isinstance(value, list):
            value = [json_schema(member) for member in value]
        elif key in ("items", "additionalProperties"):
            value = json_schema(value)
        elif isinstance(value, str) and key in ("ref", "$ref"):
            value = value.replace("#/defs/", "#/$defs/")
        elif isinstance(value, str) and key in _COUNTS and value.isdecimal():
            value = int(value[:18])
        elif isinstance(value, str) and key == "type":
            value = value.lower()
        if (value is not None or key in ("const", "default")) and value != "type_unspecified":
            converted[f"${key}" if key in ("ref", "defs") else key] = value
    return _with_plain_meaning(converted)


def _with_plain_meaning(schema: dict[str, Any]) -> dict[str, Any]:
    order, properties = schema.pop("propertyOrdering", None), schema.get("properties")
    if isinstance(order, list) and isinstance(properties, dict):
        schema["properties"] = {
            n: properties[n] for n in order if isinstance(n, str) and n in properties
        } | properties
    if isinstance(schema.get("enum"), list) and schema.get("type") in ("integer", "number", "boolean"):
        with suppress(ValueError):
            schema["enum"] = [
                json.loads(each.lower()) if isinstance(each, str) else each for each in schema["enum"]
            ]
    if schema.pop("nullable", False) is not True:
        return schema
    if isinstance(schema.get("type"), str) and not schema.keys() & {"enum", "anyOf", "$ref"}:
        return schema | {"type": [schema["type"], "null"]}
    outer = {key: schema.pop(key) for key in ("description", "$defs") if key in schema}
    return outer | {"anyOf": [schema, {"type": "null"}]}


class _Camel(Wire):
    model_config = ConfigDict(alias_generator=to_camel)


class _Function(_Camel):
    id: str = ""
    name: str
    args: dict[str, Any] = {}
    response: Any = {}
    parts: list[Any] = []

    def result(self) -> str:
        return json.dumps(self.response, ensure_ascii=False) + f"\n{not_text('media', True)}" * bool(
            self.parts
        )


class _Part(_Camel):
    model_config = ConfigDict(extra="allow")

    text: str | None = None
    thought: bool = False
    thought_signature: str = ""
    function_call: _Function | None = None
    function_response: _Function | None = None


class _Content(_Camel):
    role: Annotated[Literal["user", "model", "function", "tool", "system", ""], _Lower] = "user"
    parts: Annotated[list[_Part], _Listed] = []

    def text(self, is_thought: bool = False) -> str:
        has_results = any(part.function_response for part in self.parts)
        texts = []
        for part in (part for part in self.parts if part.thought == is_thought):
            if part.text is not None:
                texts.append(part.text)
            elif part.model_extra and not (part.function_call or part.function_response):
                texts.append(not_text(next(iter(part.model_extra)), has_results))
        # A streamed turn comes back as the pieces that it was sent in.
        return ("" if self.role == "model" else "\n").join(texts)


class _Declaration(_Camel):
    name: str
    description: str = ""
    parameters: Any = NO_PARAMETERS
    parameters_json_schema: Any = None

    def tool(self) -> Tool:
        if self.parameters_json_schema is None:
            return Tool(self.name, self.description, AnyDraft(json_schema(self.parameters)))
        if "parameters" in self.model_fields_set:
            raise RequestError(f"{self.name!r} has both parameters and parametersJsonSchema.", "tools")
        return Tool(self.name, self.description, AnyDraft(self.parameters_json_schema))


class _Tools(_Camel):
    model_config = ConfigDict(extra="allow")

    function_declarations: list[_Declaration] = []


class _Calling(_Camel):
    mode: Annotated[Literal["mode_unspecified", "auto", "validated", "any", "none"], _Lower] = "auto"
    allowed_function_names: list[str] = []


class _ToolConfig(_Camel):
    function_calling_config: _Calling = _Calling()


class _ThinkingConfig(_Camel):
    include_thoughts: bool = False
    thinking_budget: int | None = Field(default=None, ge=-1)
    thinking_level: Annotated[Effort | Literal["thinking_level_unspecified"] | None, _Lower] = None

    def thinking(self) -> Thinking:
        level = None if self.thinking_level == "thinking_level_unspecified" else self.thinking_level
        return (
            Thinking(level or "high") if self.thinking_budget == -1 else Thinking(level, self.thinking_budget)
        )


class _GenerationConfig(_Camel, SamplingFields):
    max_output_tokens: int | None = Field(default=None, ge=1)
    candidate_count: int = Field(default=1, ge=1, le=MOST_CHOICES)
    stop_sequences: Stops = []
    response_mime_type: Literal["text/plain", "application/json", "text/x.enum"] = "text/plain"
    response_schema: Any = None
    response_json_schema: Any = None
    response_modalities: list[Annotated[Literal["text"], _Lower]] = []
    response_logprobs: Literal[False] = False
    response_format: None = None
    thinking_config: _ThinkingConfig = _ThinkingConfig()

    def answer(self) -> Term | None:
        schema = (
            json_schema(self.response_schema)
            if self.response_json_schema is None
            else self.response_json_schema
        )
        if self.response_mime_type == "text/x.enum":
            if not (isinstance(schema, dict) and isinstance(schema.get("enum"), list) and schema["enum"]):
                raise RequestError("text/x.enum needs a response schema with an `enum`.", "generationConfig")
            return Choice([str(each) for each in schema["enum"]])
        if schema is None:
            return AnyDraft({}) if self.response_mime_type == "application/json" else None
        return AnyDraft(schema)


class GeminiRequest(Body, _Camel):
    REFUSED: ClassVar = dict.fromkeys(["cachedContent", "cached_content"], "send it all; prefixes are cached")

    contents: Annotated[list[_Content], _Listed] = []
    system_instruction: _Content = _Content()
    tools: Annotated[list[_Tools], _Listed] = []
    tool_config: _ToolConfig = _ToolConfig()
    generation_config: _GenerationConfig = _GenerationConfig()
    generate_content_request: "GeminiRequest | None" = None
    """How `countTokens` takes more than `contents`."""

    @property
    def choices(self) -> int:
        return self.generation_config.candidate_count

    def _messages(self) -> Iterator[Message]:
        if rules := self.system_instruction.text():
            yield Message("system", rules)
        waiting: list[ToolCall] = []
        for turn, content in enumerate(self._joined()):
            for result in filter(None, (part.function_response for part in content.parts)):
                call = next((c for c in waiting if c.id == result.id), None)
                call = call or next((c for c in waiting if c.name == result.name), None)
                if call is None:
                    raise RequestError(
                        f"No earlier functionCall awaits a response from {result.name!r}.", "contents"
                    )
                waiting.remove(call)
                yield Message("tool", result.result(), call_id=call.id)
            functions = enumerate(filter(None, (part.function_call for part in content.parts)))
            calls = [
                ToolCall(f.id or f"{turn}.{index}", f.name, json.dumps(f.args)) for index, f in functions
            ]
            if content.role == "model" or calls:
                waiting = calls.copy()
                yield Message(
                    "assistant", content.text(), tuple(calls), reasoning=content.text(is_thought=True)
                )
            elif text := content.text():
                yield Message("system" if content.role == "system" else "user", text)

    def _joined(self) -> list[_Content]:
        """The SDK's chats keep each streamed chunk as a turn of its own."""
        turns = []
        for is_model, group in groupby(self.contents, lambda content: content.role == "model"):
            run = list(group)
            turns += (
                [_Content(role="model", parts=[part for each in run for part in each.parts])]
                if is_model
                else run
            )
        return turns

    def request(self) -> Request:
        if self.generate_content_request:
            return self.generate_content_request.request()
        messages, config, calling = (
            tuple(self._messages()),
            self.generation_config,
            self.tool_config.function_calling_config,
        )
        if not messages:
            raise RequestError("The request has no `contents`.", "contents")
        return Request(
            messages=messages,
            tools=tuple(each.tool() for tools in self.tools for each in tools.function_declarations),
            skipped_tools=tuple(name for tools in self.tools for name in tools.model_extra or ()),
            tool_choice=ToolChoice(
                "required" if calling.mode == "any" else "none" if calling.mode == "none" else "auto",
                tuple(calling.allowed_function_names) or None,
            ),
            answer=config.answer(),
            sampling=config.sampling(),
            max_tokens=config.max_output_tokens,
            stop=tuple(config.stop_sequences),
            thinking=config.thinking_config.thinking(),
        )
