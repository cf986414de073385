"""Anthropic Messages replies, written from our events."""

import json
from typing import Any

from sse_starlette import ServerSentEvent

from toolbound.api.anthropic_request import MessagesRequest
from toolbound.api.errors import ApiError
from toolbound.api.writer import Frames, Json, Writer, extension, frame, new_id
from toolbound.chat.events import Done, Ending, Event, Text, Thought
from toolbound.chat.request import ToolCall

PINGS_BEFORE_A_BLOCK = 16
_STOP_REASONS = {
    Ending.ANSWERED: "end_turn",
    Ending.CALLED: "tool_use",
    Ending.STOP_STRING: "stop_sequence",
    Ending.OUTPUT_LIMIT: "max_tokens",
    Ending.CONTEXT_FULL: "model_context_window_exceeded",
    Ending.ENFORCEMENT_FAILED: "schema_enforcement_failed",
}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
}


def _event(kind: str, **fields: Any) -> ServerSentEvent:
    return frame({"type": kind, **fields}, kind)


class MessagesWriter(Writer[MessagesRequest]):
    OVERFLOW = "prompt is too long: {tokens} tokens > {limit} maximum"

    def __init__(self, body: MessagesRequest, model: str) -> None:
        super().__init__(body, model)
        self._message: Json = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": model}
        self._blocks: list[Json] = []
        self._open: list[str] | None = None
        """The text so far of the last block, while that is open."""
        self._pings = 0

    @staticmethod
    def envelope(error: ApiError) -> Json:
        kind = _ERROR_TYPES.get(error.status, "invalid_request_error")
        # On this code the SDK's tool runner goes on without a thread.
        details = {"details": {"error_code": "thread_unsupported_request"}} if error.param == "thread" else {}
        return {"type": "error", "error": {"type": kind, "message": error.message, **details}}

    def begin(self, prompt_tokens: int) -> Frames:
        usage = {"input_tokens": prompt_tokens, "output_tokens": 0}
        empty: Json = {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
        yield _event("message_start", message=self._message | empty)

    def write(self, index: int, event: Event) -> Frames:
        if isinstance(event, Text | Thought):
            yield from self._add("text" if isinstance(event, Text) else "thinking", event.text)
            return
        yield from self._close()
        if isinstance(event, ToolCall):
            yield self._start({"type": "tool_use", "id": event.id, "name": event.name, "input": {}})
            self._blocks[-1]["input"] = json.loads(event.arguments)
            yield self._delta("input_json_delta", partial_json=event.arguments)
            yield _event("content_block_stop", index=len(self._blocks) - 1)
        else:
            stop, usage, notes = _stop(event), _usage(event), extension(event)
            if event.ending is Ending.ENFORCEMENT_FAILED:
                notes.setdefault("toolbound", {})["error"] = event.detail
            self._message |= stop | {"usage": usage} | notes
            yield _event("message_delta", delta=stop, usage=usage, **notes)
            yield _event("message_stop")

    def _start(self, block: Json) -> ServerSentEvent:
        self._blocks.append(block)
        return _event("content_block_start", index=len(self._blocks) - 1, content_block=block)

    def _delta(self, kind: str, **fields: str) -> ServerSentEvent:
        return _event("content_block_delta", index=len(self._blocks) - 1, delta={"type": kind, **fields})

    def _add(self, kind: str, text: str) -> Frames:
        if self._open is None or self._blocks[-1]["type"] != kind:
            yield from self._close()
            yield self._start({"type": kind, kind: ""} | ({"signature": ""} if kind == "thinking" else {}))
            self._open = []
        self._open.append(text)
        yield self._delta(f"{kind}_delta", **{kind: text})

    def _close(self) -> Frames:
        if self._open is not None:
            block = self._blocks[-1]
            block[block["type"]], self._open = "".join(self._open), None
            if block["type"] == "thinking":
                block["signature"] = "unsigned"  # clients drop thinking that has none
                yield self._delta("signature_delta", signature=block["signature"])
            yield _event("content_block_stop", index=len(self._blocks) - 1)

    def keep_alive(self) -> Frames:
        """Some clients count only deltas. An empty block would surprise others, so it comes late."""
        self._pings += 1
        yield _event("ping")
        if self._open is not None:
            yield from self._add(self._blocks[-1]["type"], "")
        elif self._pings >= PINGS_BEFORE_A_BLOCK:
            yield from self._add("text", "")

    def fail(self, error: ApiError) -> Frames:
        yield frame(self.envelope(error), "error")

    def whole(self) -> Json:
        return self._message | {"content": self._blocks}


def _stop(done: Done) -> Json:
    stop_string = done.detail if done.ending is Ending.STOP_STRING else None
    return {"stop_reason": _STOP_REASONS[done.ending], "stop_sequence": stop_string}


def _usage(done: Done) -> Json:
    return {
        "input_tokens": done.prompt_tokens - done.cached_tokens,
        "cache_read_input_tokens": done.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": done.output_tokens,
        "output_tokens_details": {"thinking_tokens": done.reasoning_tokens},
    }
