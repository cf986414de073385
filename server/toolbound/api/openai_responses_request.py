"""A Responses request, and how it becomes ours."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

from outlines.types.dsl import Term
from pydantic import BeforeValidator, Field

from toolbound.api.wire import (
    ANY_OBJECT,
    NO_PARAMETERS,
    Body,
    Content,
    Grammar,
    JsonText,
    SamplingFields,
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

_CALLABLE = ("function", "custom")


def _flat(namespace: str, name: str) -> str:
    return f"{namespace.rstrip('_')}__{name}" if namespace else name


class Item(Wire):
    type: str = "message"
    id: str = ""
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: Content = []
    summary: Content = []
    call_id: str = ""
    namespace: str = ""
    name: str = ""
    arguments: JsonText = ""
    input: str = ""
    output: Content = []

    @property
    def is_reference(self) -> bool:
        return self.type == "item_reference" or (self.type == "message" and bool(self.id) and not self.role)

    def message(self) -> Message:
        name = _flat(self.namespace, self.name)
        match self.type:
            case "message" if self.role:
                return Message("system" if self.role == "developer" else self.role, text_of(self.content))
            case "reasoning":
                return Message("assistant", "", reasoning=text_of(self.content or self.summary))
            case "function_call":
                return Message("assistant", "", (ToolCall(self.call_id, name, self.arguments),))
            case "custom_tool_call":
                return Message("assistant", "", (ToolCall(self.call_id, name, self.input, is_raw=True),))
            case "function_call_output" if not self.call_id:  # Codex sends notices of its own this way
                return Message("user", f"{name or 'A tool'} reports:\n{text_of(self.output, is_result=True)}")
            case "function_call_output" | "custom_tool_call_output":
                return Message("tool", text_of(self.output, is_result=True), call_id=self.call_id)
            case "web_search_call":  # from a conversation that began elsewhere; its findings are in the text
                return Message("assistant", "(I searched the web.)")
        cause = "needs a role" if self.type == "message" else "cannot be served"
        raise RequestError(f"An input item of type {self.type!r:.60} {cause}.", "input")


class _InputFormat(Grammar):
    type: Literal["text", "grammar"] = "text"


class _Tool(Wire):
    type: str = "function"
    namespace: str = ""
    name: str = ""
    description: str = ""
    parameters: Any = NO_PARAMETERS
    format: _InputFormat = _InputFormat()
    tools: list["_Tool"] = []

    def members(self) -> Iterator["_Tool"]:
        """A namespace's description goes with its first tool, so that the model reads it once."""
        if self.type != "namespace":
            yield self
        for index, tool in enumerate(self.tools):
            described = f"{self.description * (not index)}\n{tool.description}".strip()
            yield tool.model_copy(update={"namespace": self.name, "description": described})

    @property
    def flat_name(self) -> str:
        return _flat(self.namespace, self.name)

    def tool(self) -> Tool:
        is_raw = self.type == "custom"
        term = raw_input(self.format.type, self.format) if is_raw else AnyDraft(self.parameters)
        return Tool(self.flat_name, self.description, term)


class _Choice(_Tool):
    mode: Literal["auto", "required", "none"] = "required"


class _Format(Wire):
    type: Literal["text", "json_object", "json_schema"] = "text"
    name: str = ""
    description: str = ""
    schema_: Any = Field(default=None, alias="schema")

    def term(self) -> Term | None:
        if self.type == "json_schema" and self.schema_ is None:
            raise RequestError("A text.format of type 'json_schema' needs `schema`.", "text.format")
        return (
            None
            if self.type == "text"
            else AnyDraft(self.schema_ if self.type == "json_schema" else ANY_OBJECT)
        )


class _Text(Wire):
    format: _Format = _Format()


class _Reasoning(Wire):
    effort: Effort | None = None


class ResponsesRequest(Body, SamplingFields):
    REFUSED: ClassVar = {
        "background": "keep the request open",
        "conversation": "send `previous_response_id` instead",
        "prompt": "send `instructions` and `input` instead",
    }

    input: Annotated[
        list[Item], BeforeValidator(lambda v: [{"role": "user", "content": v}] if isinstance(v, str) else v)
    ] = []
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool = True
    tools: list[_Tool] = []
    tool_choice: Annotated[
        _Choice, BeforeValidator(lambda v: {"type": "mode", "mode": v} if isinstance(v, str) else v)
    ] = _Choice(type="mode", mode="auto")
    parallel_tool_calls: bool = True
    text: _Text = _Text()
    reasoning: _Reasoning = _Reasoning()
    max_output_tokens: int | None = Field(default=None, ge=1)
    include: list[str] = []
    top_logprobs: int = Field(default=0, ge=0, le=20)
    metadata: dict[str, Any] = {}

    @cached_property
    def callable_tools(self) -> dict[str, _Tool]:
        return {tool.flat_name: tool for tool in self._members if tool.type in _CALLABLE}

    @cached_property
    def _members(self) -> list[_Tool]:
        return [member for tool in self.tools for member in tool.members()]

    def _names(self, chosen: _Tool) -> list[str]:
        """Clients name a tool with its namespace or without, or a whole namespace."""
        tools = self.callable_tools
        if chosen.type == "namespace":
            return [name for name, tool in tools.items() if tool.namespace == chosen.name]
        if chosen.flat_name in tools:
            return [chosen.flat_name]
        return [name for name, tool in tools.items() if tool.name == chosen.flat_name] or [
            chosen.flat_name or chosen.type
        ]

    def request(self) -> Request:
        messages = [Message("system", self.instructions)] if self.instructions else []
        messages += [item.message() for item in self.input]
        if not messages:
            raise RequestError("The request has no `input`.", "input")
        choice = self.tool_choice
        chosen = choice.tools if choice.type == "allowed_tools" else [choice]
        wants_logprobs = self.top_logprobs or "message.output_text.logprobs" in self.include
        return Request(
            messages=tuple(messages),
            tools=tuple(tool.tool() for tool in self._members if tool.type in _CALLABLE),
            skipped_tools=tuple(tool.type for tool in self._members if tool.type not in _CALLABLE),
            tool_choice=ToolChoice(
                choice.mode,
                None
                if choice.type == "mode"
                else tuple(name for each in chosen for name in self._names(each)),
                parallel=self.parallel_tool_calls and choice.type not in _CALLABLE,
            ),
            answer=self.text.format.term(),
            answer_description=self.text.format.description,
            sampling=self.sampling(),
            max_tokens=self.max_output_tokens,
            top_logprobs=self.top_logprobs if wants_logprobs else None,
            thinking=Thinking(self.reasoning.effort),
        )
