"""A Chat Completions request, and how it becomes ours."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

from outlines.types import CFG, Choice, Regex
from outlines.types.dsl import Term
from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from toolbound.api.wire import (
    ANY_OBJECT,
    MOST_CHOICES,
    NO_PARAMETERS,
    Body,
    Content,
    Grammar,
    JsonText,
    SamplingFields,
    Stops,
    Wire,
    raw_input,
    text_of,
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


class _InputFormat(Wire):
    type: Literal["text", "grammar"] = "text"
    grammar: Grammar = Grammar()


class _Named(Wire):
    """What stands under `function` or `custom`: in a definition, a call or a choice."""

    name: str
    description: str = ""
    parameters: Any = NO_PARAMETERS
    format: _InputFormat = _InputFormat()
    arguments: JsonText = ""
    input: str = ""


class _Typed(Wire):
    id: str = ""
    type: Literal["function", "custom"] = "function"
    function: _Named | None = None
    custom: _Named | None = None

    @model_validator(mode="after")
    def _has_body(self) -> Self:
        if getattr(self, self.type) is None:
            raise ValueError(f"type {self.type!r} needs a {self.type!r} object with a name")
        return self

    @property
    def body(self) -> _Named:
        body: _Named = getattr(self, self.type)
        return body

    def tool(self) -> Tool:
        term = (
            raw_input(self.body.format.type, self.body.format.grammar)
            if self.type == "custom"
            else AnyDraft(self.body.parameters)
        )
        return Tool(self.body.name, self.body.description, term)

    def call(self) -> ToolCall:
        is_raw = self.type == "custom"
        return ToolCall(self.id, self.body.name, self.body.input if is_raw else self.body.arguments, is_raw)


class _Message(Wire):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Content = []
    refusal: str = ""
    reasoning_content: str = Field(
        default="", validation_alias=AliasChoices("reasoning_content", "reasoning")
    )
    name: str = ""
    tool_calls: list[_Typed] = []
    tool_call_id: str = ""
    function_call: _Named | None = None

    def _calls(self) -> Iterator[ToolCall]:
        yield from (call.call() for call in self.tool_calls)
        if old := self.function_call:
            yield ToolCall(old.name, old.name, old.arguments)

    def message(self) -> Message:
        calls = tuple(self._calls())
        if calls and self.role != "assistant":
            raise RequestError(
                f"Only an assistant message can have tool_calls, not a {self.role} one.", "messages"
            )
        if self.role in ("tool", "function"):
            key = self.tool_call_id if self.role == "tool" else self.name
            return Message("tool", text_of(self.content, is_result=True), call_id=key)
        speaker = f"{self.name}: " if self.name and self.role == "user" else ""
        text = speaker + (text_of(self.content) or self.refusal)
        return Message(
            "system" if self.role == "developer" else self.role, text, calls, "", self.reasoning_content
        )


class _Allowed(Wire):
    mode: Literal["auto", "required", "none"]
    tools: list[_Typed] | None = None
    is_named: bool = False


def _as_allowed(choice: Any) -> Any:
    """Every form of `tool_choice` is a mode and, perhaps, a subset of the tools."""
    if not isinstance(choice, dict):
        return {"mode": choice}
    if choice.get("type") == "allowed_tools":
        return choice.get("allowed_tools")
    return {"mode": "required", "tools": [choice], "is_named": True}


class _SchemaFormat(Wire):
    description: str = ""
    schema_: Any = Field(alias="schema")


class _ResponseFormat(Wire):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _SchemaFormat | None = None
    schema_: Any = Field(default=ANY_OBJECT, alias="schema")  # llama-server's spelling, beside json_object

    def terms(self) -> list[Term]:
        if self.type != "json_schema":
            return [AnyDraft(self.schema_)] if self.type == "json_object" else []
        if self.json_schema is None:
            raise RequestError(
                "A response_format of type 'json_schema' needs `json_schema`.", "response_format"
            )
        return [AnyDraft(self.json_schema.schema_)]


class _StructuredOutputs(Wire):
    """vLLM's field."""

    json_: Annotated[Any, BeforeValidator(lambda v: json.loads(v) if isinstance(v, str) else v)] = Field(
        default=None, alias="json"
    )
    json_object: bool = False
    regex: str | None = None
    choice: Annotated[list[str], Field(min_length=1)] | None = None
    grammar: str | None = None
    structural_tag: None = None

    def terms(self) -> list[Term]:
        given = [(AnyDraft, self.json_), (AnyDraft, ANY_OBJECT if self.json_object else None)]
        given += [(Regex, self.regex), (Choice, self.choice), (CFG, self.grammar)]  # type: ignore[list-item]
        return [make(source) for make, source in given if source is not None]


class _StreamOptions(Wire):
    include_usage: bool = False


def _old_choice(choice: Any) -> Any:
    return _as_allowed({"function": choice} if isinstance(choice, dict) else choice)


class ChatRequest(Body, SamplingFields):
    REFUSED: ClassVar = {
        "audio": "only text is served",
        "web_search_options": "the server runs no tools",
        **dict.fromkeys(
            ["guided_json", "guided_regex", "guided_choice", "guided_grammar", "grammar", "json_schema"],
            "send `response_format` or `structured_outputs` instead",
        ),
    }

    messages: list[_Message] = Field(min_length=1)
    tools: list[_Typed] = []
    tool_choice: Annotated[_Allowed, BeforeValidator(_as_allowed)] = _Allowed(mode="auto")
    parallel_tool_calls: bool = True
    functions: list[_Named] = []
    function_call: Annotated[_Allowed | None, BeforeValidator(_old_choice)] = None
    response_format: _ResponseFormat = _ResponseFormat()
    structured_outputs: _StructuredOutputs = _StructuredOutputs()
    modalities: list[Literal["text"]] = []
    stream_options: _StreamOptions = _StreamOptions()
    n: int = Field(default=1, ge=1, le=MOST_CHOICES)
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    stop: Stops = []
    logprobs: bool = False
    top_logprobs: int = Field(default=0, ge=0, le=20)
    reasoning_effort: Effort | None = None
    thinking_token_budget: int | None = Field(default=None, ge=0)

    @property
    def choices(self) -> int:
        return self.n

    def request(self) -> Request:
        answers = self.response_format.terms() + self.structured_outputs.terms()
        if len(answers) > 1:
            raise RequestError(
                "Give one format only, in response_format or structured_outputs.", "response_format"
            )
        if self.functions and self.tools:
            raise RequestError("Send `tools` or the older `functions`, not both.", "functions")
        tools = self.tools or [_Typed(function=function) for function in self.functions]
        choice, schema_format = self.function_call or self.tool_choice, self.response_format.json_schema
        return Request(
            messages=tuple(message.message() for message in self.messages),
            tools=tuple(tool.tool() for tool in tools),
            tool_choice=ToolChoice(
                choice.mode,
                None if choice.tools is None else tuple(tool.body.name for tool in choice.tools),
                parallel=self.parallel_tool_calls and not (choice.is_named or self.functions),
            ),
            answer=answers[0] if answers else None,
            answer_description=schema_format.description if schema_format else "",
            sampling=self.sampling(),
            max_tokens=self.max_completion_tokens or self.max_tokens,
            stop=tuple(self.stop),
            top_logprobs=self.top_logprobs if self.logprobs or self.top_logprobs else None,
            thinking=Thinking(self.reasoning_effort, self.thinking_token_budget),
        )
