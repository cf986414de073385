"""What each protocol does with our events. A reply that is not streamed is the stream, collected."""

import json
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, ClassVar, Generic, TypeVar

from sse_starlette import ServerSentEvent

from toolbound.api.errors import ApiError
from toolbound.api.wire import Body
from toolbound.chat.events import ABSENT, Adjustment, Done, Event

Json = dict[str, Any]
Frames = Iterator[ServerSentEvent | bytes]
B = TypeVar("B", bound=Body)


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def frame(data: Json | str, event: str | None = None) -> ServerSentEvent:
    return ServerSentEvent(data if isinstance(data, str) else json.dumps(data), event=event, sep="\n")


def _described(adjustment: Adjustment) -> Json:
    return {key: value for key, value in asdict(adjustment).items() if value is not ABSENT}


def extension(done: Done) -> Json:
    """What a reply says beyond its protocol."""
    notes = {
        "adjusted": [_described(adjustment) for adjustment in done.adjustments],
        "refused": done.refused and _described(done.refused),
        "catalogue": done.used_catalogue,
        "skipped_tools": list(done.skipped_tools),
        "trace": done.trace and asdict(done.trace),
    }
    return {"toolbound": said} if (said := {key: note for key, note in notes.items() if note}) else {}


class Writer(ABC, Generic[B]):
    """One reply. The methods that give frames also note what `whole` needs, so they are always run."""

    OVERFLOW: ClassVar[str]
    STREAMS_OVERFLOW: ClassVar[bool] = False
    """Whether a prompt that is too long is reported inside the stream."""

    def __init__(self, body: B, model: str) -> None:
        self.body, self.model = body, model
        self.headers: dict[str, str] = {}

    @staticmethod
    @abstractmethod
    def envelope(error: ApiError) -> Json: ...

    def begin(self, prompt_tokens: int) -> Frames:
        yield from ()

    @abstractmethod
    def write(self, index: int, event: Event) -> Frames:
        """`index` is the choice's. Raises ApiError where the protocol has no stop reason for the ending."""

    def end(self) -> Frames:
        yield from ()

    @abstractmethod
    def keep_alive(self) -> Frames: ...

    def fail(self, error: ApiError) -> Frames:
        yield frame(self.envelope(error))

    @abstractmethod
    def whole(self) -> Json: ...
