"""Responses replies, written from our events."""

import time
from itertools import count
from typing import Any

from sse_starlette import ServerSentEvent

from toolbound.api.errors import ApiError
from toolbound.api.openai_chat import ChatWriter, logprob_entries, raise_if_failed
from toolbound.api.openai_responses_request import ResponsesRequest
from toolbound.api.response_store import ResponseStore
from toolbound.api.writer import Frames, Json, Writer, extension, frame, new_id
from toolbound.chat.events import Done, Ending, Event, Text, Thought
from toolbound.chat.request import ToolCall

_ECHOED = {"instructions", "previous_response_id", "store", "parallel_tool_calls", "max_output_tokens"}
_ECHOED |= {"metadata", "temperature", "top_p", "reasoning"}


class ResponsesWriter(Writer[ResponsesRequest]):
    OVERFLOW, STREAMS_OVERFLOW = ChatWriter.OVERFLOW, True
    envelope = staticmethod(ChatWriter.envelope)

    def __init__(self, body: ResponsesRequest, model: str, store: ResponseStore) -> None:
        super().__init__(body, model)
        self._store, self._numbers = store, count()
        self._items: list[Json] = []
        self._open: list[Text | Thought] = []
        """The events of the last item, while that is open."""
        choice = body.tool_choice
        self._response: Json = body.model_dump(mode="json", include=_ECHOED) | {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "usage": None,
            "output": self._items,
            "tools": [tool.model_dump(mode="json", exclude_unset=True) for tool in body.tools],
            "tool_choice": choice.mode
            if choice.type == "mode"
            else choice.model_dump(mode="json", exclude_unset=True),
            "text": {
                "format": {"type": "text"}
                | body.text.format.model_dump(mode="json", exclude_unset=True, by_alias=True)
            },
        }
        self.headers["x-response-id"] = self._response[
            "id"
        ]  # a load balancer learns from it who has stored it

    def _event(self, name: str, /, **fields: Any) -> ServerSentEvent:
        kind = f"response.{name}"
        return frame({"type": kind, "sequence_number": next(self._numbers), **fields}, kind)

    def _in_item(self, name: str, /, **fields: Any) -> ServerSentEvent:
        data = {"item_id": self._items[-1]["id"], "output_index": len(self._items) - 1, **fields}
        return self._event(name, **data)

    def _add(self, prefix: str, item: Json) -> ServerSentEvent:
        key = f"{self._response['id'].replace('resp', prefix)}_{len(self._items)}"
        self._items.append({"id": key, "status": "in_progress"} | item)
        return self._event("output_item.added", output_index=len(self._items) - 1, item=self._items[-1])

    def _finish_item(self, status: str, **fields: Any) -> ServerSentEvent:
        self._items[-1] |= {"status": status, **fields}
        return self._event("output_item.done", output_index=len(self._items) - 1, item=self._items[-1])

    def begin(self, prompt_tokens: int) -> Frames:
        yield self._event("created", response=self._response)
        yield from self.keep_alive()

    def keep_alive(self) -> Frames:
        yield self._event("in_progress", response=self._response)

    def write(self, index: int, event: Event) -> Frames:
        is_cut = isinstance(event, Done) and event.ending in (Ending.OUTPUT_LIMIT, Ending.CONTEXT_FULL)
        if self._open and type(self._open[0]) is not type(event):
            yield from self._close("incomplete" if is_cut else "completed")
        if isinstance(event, Text | Thought):
            yield from self._text(event)
        elif isinstance(event, ToolCall):
            yield from self._call(event)
        else:
            self._response |= {"usage": _usage(event)} | extension(event)
            raise_if_failed(event)
            self._response |= {"status": "incomplete" if is_cut else "completed"}
            self._response |= {"incomplete_details": {"reason": "max_output_tokens"} if is_cut else None}
            if self.body.store:
                self._store.add(self.body, self._response)
            yield self._event(self._response["status"], response=self._response)

    def _text(self, event: Text | Thought) -> Frames:
        if not self._open and isinstance(event, Text):
            yield self._add("msg", {"type": "message", "role": "assistant", "content": []})
            yield self._in_item("content_part.added", content_index=0, part=_output_text([]))
        elif not self._open:
            yield self._add("rs", {"type": "reasoning", "summary": [], "content": []})
        self._open.append(event)
        if isinstance(event, Text):
            logprobs = logprob_entries([event])
            yield self._in_item("output_text.delta", content_index=0, delta=event.text, logprobs=logprobs)
        else:
            yield self._in_item("reasoning_text.delta", content_index=0, delta=event.text)

    def _close(self, status: str) -> Frames:
        events, self._open = self._open, []
        if texts := [event for event in events if isinstance(event, Text)]:
            part = _output_text(texts)
            yield self._in_item(
                "output_text.done", content_index=0, text=part["text"], logprobs=part["logprobs"]
            )
            yield self._in_item("content_part.done", content_index=0, part=part)
        else:
            part = {"type": "reasoning_text", "text": "".join(event.text for event in events)}
            yield self._in_item("reasoning_text.done", content_index=0, text=part["text"])
        yield self._finish_item(status, content=[part])

    def _call(self, call: ToolCall) -> Frames:
        tool = self.body.callable_tools[call.name]
        kind, field = ("custom_tool_call", "input") if call.is_raw else ("function_call", "arguments")
        item = {"type": kind, "call_id": call.id, "name": tool.name, field: ""}
        yield self._add(
            "ctc" if call.is_raw else "fc", item | ({"namespace": tool.namespace} if tool.namespace else {})
        )
        yield self._in_item(f"{kind}_{field}.delta", delta=call.arguments)
        yield self._in_item(f"{kind}_{field}.done", **{"name": tool.name, field: call.arguments})
        yield self._finish_item("completed", **{field: call.arguments})

    def fail(self, error: ApiError) -> Frames:
        if self._open:
            yield from self._close("incomplete")
        # Codex retries a code that it does not know, and a retry may well find a valid value.
        code = error.code or ("server_error" if error.status >= 500 else "invalid_prompt")
        self._response |= {"status": "failed", "error": {"code": code, "message": error.message}}
        yield self._event("failed", response=self._response)

    def whole(self) -> Json:
        return self._response


def _output_text(texts: list[Text]) -> Json:
    text = "".join(each.text for each in texts)
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": logprob_entries(texts)}


def _usage(done: Done) -> Json:
    return {
        "input_tokens": done.prompt_tokens,
        "input_tokens_details": {"cached_tokens": done.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": done.output_tokens,
        "output_tokens_details": {"reasoning_tokens": done.reasoning_tokens},
        "total_tokens": done.prompt_tokens + done.output_tokens,
    }
