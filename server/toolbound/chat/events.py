"""The one stream of events that every protocol is written from. Nothing in it is ever taken back."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Final

from toolbound.chat.request import ToolCall


@dataclass(frozen=True)
class Logprob:
    piece: bytes
    logprob: float
    alternatives: tuple["Logprob", ...] = ()


@dataclass(frozen=True)
class Text:
    text: str
    logprobs: tuple[Logprob, ...] = ()


@dataclass(frozen=True)
class Thought:
    text: str


class Ending(Enum):
    ANSWERED = auto()
    CALLED = auto()
    STOP_STRING = auto()
    OUTPUT_LIMIT = auto()
    CONTEXT_FULL = auto()
    ENFORCEMENT_FAILED = auto()


ABSENT: Final = ...
"""Stands for a member that is not there, as opposed to one that is null."""


@dataclass(frozen=True)
class Adjustment:
    """A place where what the model wanted broke a rule."""

    tool: str | None
    call: int | None
    """The call's index in the reply; None in a formatted answer."""
    path: str
    keyword: str
    wanted: Any
    sent: Any = ABSENT


@dataclass(frozen=True)
class Work:
    tokens: Mapping[str, int]
    """By how they came about."""
    calls: Mapping[str, int]
    """By outcome."""
    rollbacks: int
    first_token_seconds: float
    added_prompt_tokens: int
    """Read for the notes and definitions that were added to the prompt on the way."""


@dataclass(frozen=True)
class Trace:
    prompt: str
    tokens: tuple[tuple[str, str], ...]
    """Each with how it came about."""
    passes: int
    seconds: float


@dataclass(frozen=True)
class Done:
    """Always the last event."""

    ending: Ending
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int
    work: Work
    detail: str = ""
    """The stop string that was met, or why enforcement failed."""
    adjustments: tuple[Adjustment, ...] = ()
    refused: Adjustment | None = None
    """What made the reply give up a call, or fail."""
    reasoning_tokens: int = 0
    """They count among the output tokens."""
    used_catalogue: bool = False
    skipped_tools: tuple[str, ...] = ()
    trace: Trace | None = None


Event = Thought | Text | ToolCall | Done
