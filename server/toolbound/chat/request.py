"""The one request that every protocol is turned into."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from outlines.types.dsl import Term

MOST_MESSAGES = 20_000
MOST_TOOLS = 2048


class RequestError(Exception):
    """A request that can never succeed. `field` names the part at fault."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


def check_count(field: str, count: int, most: int) -> None:
    if count > most:
        raise RequestError(f"The request has {count} {field}; the limit is {most}.", field)


class ContextOverflow(RequestError):
    """Each protocol words this itself, because agents act on the wording."""

    def __init__(self, tokens: int, limit: int) -> None:
        super().__init__(f"The prompt has {tokens} tokens and the context {limit}.", "messages")
        self.tokens, self.limit = tokens, limit


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """JSON text, or with `is_raw` the text that the tool takes."""
    is_raw: bool = False


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    """For a tool's result, the call that it answers."""
    reasoning: str = ""


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    input: Term
    """A JsonSchema for a function's arguments; any other term for a tool that takes raw text."""


@dataclass(frozen=True)
class ToolChoice:
    mode: Literal["auto", "required", "none"] = "auto"
    names: tuple[str, ...] | None = None
    """The tools that may be called, if not all. The prompt still shows all, so that its cache survives."""
    parallel: bool = True


Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


@dataclass(frozen=True)
class Thinking:
    """With nothing set, a reasoning model does what its template does by default."""

    effort: Effort | None = None
    budget: int | None = None

    @property
    def is_wanted(self) -> bool | None:
        if self.effort is None and self.budget is None:
            return None
        return self.effort != "none" and self.budget != 0


@dataclass(frozen=True)
class Request:
    messages: tuple[Message, ...]
    tools: tuple[Tool, ...] = ()
    tool_choice: ToolChoice = field(default_factory=ToolChoice)
    answer: Term | None = None
    """What a reply without calls must conform to."""
    answer_description: str = ""
    sampling: Mapping[str, Any] = field(default_factory=dict)
    """The fields of `Sampling` that the client set; the model's own defaults fill the rest."""
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    top_logprobs: int | None = None
    """None for no log probabilities at all."""
    thinking: Thinking = Thinking()
    template_variables: Mapping[str, Any] = field(default_factory=dict)
    prefill: str = ""
    """Text that the reply goes on from. It is not sent back."""
    skipped_tools: tuple[str, ...] = ()
    """Tools that a hosted service would run itself. The reply names them."""
    catalogue: bool | None = None
    """Whether the model first sees one line for each tool; None for only if the definitions do not fit."""
    shown: tuple[str, ...] = ()
    """With the catalogue, the tools that the model has picked, and so sees in full."""
    is_traced: bool = False
