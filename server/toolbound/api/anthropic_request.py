"""An Anthropic Messages request, and how it becomes ours."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from toolbound.api.wire import FAILED, AsParts, Body, Content, Part, SamplingFields, Stops, Wire, text_of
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

# Claude Code changes this line on every request, which would leave nothing for the prefix cache.
_BILLING = "x-anthropic-billing-header:"
_RUN_BY_THE_CLIENT = ("bash_", "text_editor_", "computer_", "memory_")
_MODES: dict[str, Literal["auto", "required", "none"]] = {
    "auto": "auto",
    "any": "required",
    "tool": "required",
    "none": "none",
}


class _Source(Wire):
    type: str = ""
    data: str = ""


class _Block(Part):
    id: str = ""
    name: str = ""
    input: Any = {}
    thinking: str = ""
    tool_use_id: str = ""
    content: Annotated[list["_Block"], AsParts] = []
    is_error: bool = False
    status: str = ""
    source: _Source | str = ""
    tool_name: str | None = None

    def part(self) -> Part:
        if self.type == "document" and isinstance(self.source, _Source) and self.source.type == "text":
            return Part(text=self.source.data)
        if self.type == "search_result":
            return Part(text=f"{self.source}\n{text_of(self.content)}")
        return Part(text=self.tool_name) if self.type == "tool_reference" else self

    def result(self) -> Message:
        text = text_of((block.part() for block in self.content), is_result=True)
        has_failed = self.is_error or self.status == "failed"
        return Message("tool", FAILED.format(text) if has_failed else text, call_id=self.tool_use_id)


class _Message(Wire):
    role: Literal["user", "assistant", "system"]
    content: Annotated[list[_Block], AsParts]

    def messages(self) -> Iterator[Message]:
        def of(kind: str) -> list[_Block]:
            return [block for block in self.content if block.type == kind]

        if of("tool_use") and self.role != "assistant":
            raise RequestError("Only an assistant message can hold a tool_use block.", "messages")
        yield from (block.result() for block in of("tool_result"))
        apart = ("tool_use", "tool_result", "thinking", "redacted_thinking")
        text = text_of(block.part() for block in self.content if block.type not in apart)
        if text or not of("tool_result"):
            calls = tuple(ToolCall(block.id, block.name, json.dumps(block.input)) for block in of("tool_use"))
            yield Message(
                self.role, text, calls, reasoning="\n".join(block.thinking for block in of("thinking"))
            )


class _Tool(Wire):
    type: str = "custom"
    name: str = ""
    description: str = ""
    input_schema: Any = None
    input_examples: list[Any] = []

    def tool(self) -> Tool:
        if self.input_schema is None:
            raise RequestError(
                f"The tool {self.name!r} needs an input_schema; none is built in here.", "tools"
            )
        examples = f"\nExample inputs: {json.dumps(self.input_examples)}" if self.input_examples else ""
        return Tool(self.name, self.description + examples, AnyDraft(self.input_schema))

    @property
    def is_hosted(self) -> bool:
        return self.input_schema is None and not self.type.startswith(("custom", *_RUN_BY_THE_CLIENT))


class _Choice(Wire):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class _Thinking(Wire):
    type: Literal["enabled", "disabled", "adaptive", "between_tools"] = "disabled"
    budget_tokens: int | None = Field(default=None, ge=0)


class _Format(Wire):
    type: Literal["json_schema"]
    schema_: Any = Field(alias="schema")


class _OutputConfig(Wire):
    effort: Effort = "high"
    format: _Format | None = None


class MessagesRequest(Body, SamplingFields):
    REFUSED: ClassVar = {
        **dict.fromkeys(["mcp_servers", "container"], "the server runs no tools"),
        "thread": "send the whole conversation each time",
    }

    messages: list[_Message] = Field(min_length=1)
    system: Content = []
    tools: list[_Tool] = []
    tool_choice: _Choice = _Choice()
    max_tokens: int | None = Field(default=None, ge=0)
    stop_sequences: Stops = []
    thinking: _Thinking = _Thinking()
    output_config: _OutputConfig = _OutputConfig()
    output_format: _Format | None = None

    def request(self) -> Request:
        texts = (text_of([part]) for part in self.system)
        rules = (text.partition("\n")[2] if text.startswith(_BILLING) else text for text in texts)
        choice, answer = self.tool_choice, self.output_config.format or self.output_format
        is_named = choice.type == "tool"
        return Request(
            messages=(
                *(Message("system", rule) for rule in rules if rule),
                *(each for message in self.messages for each in message.messages()),
            ),
            tools=tuple(tool.tool() for tool in self.tools if not tool.is_hosted),
            skipped_tools=tuple(tool.name or tool.type for tool in self.tools if tool.is_hosted),
            tool_choice=ToolChoice(
                _MODES[choice.type],
                (choice.name,) if is_named else None,
                parallel=not (choice.disable_parallel_tool_use or is_named),
            ),
            answer=AnyDraft(answer.schema_) if answer else None,
            sampling=self.sampling(),
            max_tokens=self.max_tokens,
            stop=tuple(self.stop_sequences),
            thinking=Thinking("none")
            if self.thinking.type == "disabled"
            else Thinking(self.output_config.effort, self.thinking.budget_tokens),
        )
