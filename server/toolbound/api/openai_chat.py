"""Chat Completions replies, written from our events."""

import time
from collections.abc import Iterable
from typing import Any

from sse_starlette import ServerSentEvent

from toolbound.api.errors import ApiError
from toolbound.api.openai_chat_request import ChatRequest
from toolbound.api.writer import Frames, Json, Writer, extension, frame, new_id
from toolbound.chat.events import Done, Ending, Event, Logprob, Text, Thought
from toolbound.chat.request import ToolCall

_FINISH_REASONS = {
    Ending.ANSWERED: "stop",
    Ending.STOP_STRING: "stop",
    Ending.CALLED: "tool_calls",
    Ending.OUTPUT_LIMIT: "length",
    Ending.CONTEXT_FULL: "length",
}


def raise_if_failed(done: Done) -> None:
    if done.ending is Ending.ENFORCEMENT_FAILED:
        raise ApiError(400, done.detail, code="schema_enforcement_failed", notes=extension(done))


def logprob_entries(texts: Iterable[Text]) -> list[Json]:
    def entry(each: Logprob) -> Json:
        return {
            "token": each.piece.decode(errors="replace"),
            "logprob": each.logprob,
            "bytes": list(each.piece),
        }

    tokens = (each for text in texts for each in text.logprobs)
    return [entry(each) | {"top_logprobs": [*map(entry, each.alternatives)]} for each in tokens]


class ChatWriter(Writer[ChatRequest]):
    OVERFLOW = (
        "This model's maximum context length is {limit} tokens. However, your messages and tools take at "
        "least {tokens} tokens. Shorten them, or serve with a larger --ctx."
    )

    def __init__(self, body: ChatRequest, model: str) -> None:
        super().__init__(body, model)
        self._head = {"id": new_id("chatcmpl-"), "created": int(time.time()), "model": model}
        self._texts: list[list[Text]] = [[] for _ in range(body.n)]
        self._thoughts: list[list[str]] = [[] for _ in range(body.n)]
        self._calls: list[list[Json]] = [[] for _ in range(body.n)]
        self._endings: dict[int, Done] = {}

    @staticmethod
    def envelope(error: ApiError) -> Json:
        kind = "server_error" if error.status >= 500 else "invalid_request_error"
        return {
            "error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}
            | error.notes
        }

    def _chunk(self, index: int, delta: Json, **more: Any) -> ServerSentEvent:
        choice = {"index": index, "delta": delta, "finish_reason": None} | more
        return frame(self._head | {"object": "chat.completion.chunk", "choices": [choice]})

    def begin(self, prompt_tokens: int) -> Frames:
        return (self._chunk(index, {"role": "assistant"}) for index in range(self.body.n))

    def write(self, index: int, event: Event) -> Frames:
        calls = self._calls[index]
        if isinstance(event, Text):
            self._texts[index].append(event)
            logprobs = {"content": logprob_entries([event])} if event.logprobs else None
            yield self._chunk(index, {"content": event.text}, logprobs=logprobs)
        elif isinstance(event, Thought):
            self._thoughts[index].append(event.text)
            yield self._chunk(index, {"reasoning_content": event.text})
        elif isinstance(event, ToolCall):
            kind, field = ("custom", "input") if event.is_raw else ("function", "arguments")
            calls.append({"id": event.id, "type": kind, kind: {"name": event.name, field: event.arguments}})
            yield self._chunk(index, self._with_calls([{"index": len(calls) - 1} | calls[-1]]))
        else:
            raise_if_failed(event)
            self._endings[index] = event
            yield self._chunk(
                index, {} if self._texts[index] or calls else {"content": ""}, **self._finish(event)
            )

    def _with_calls(self, calls: list[Json]) -> Json:
        return {"function_call": calls[0]["function"]} if self.body.functions else {"tool_calls": calls}

    def _finish(self, done: Done) -> Json:
        is_old_call = self.body.functions and done.ending is Ending.CALLED
        return {
            "finish_reason": "function_call" if is_old_call else _FINISH_REASONS[done.ending]
        } | extension(done)

    def end(self) -> Frames:
        if self.body.stream_options.include_usage:
            yield frame(
                self._head | {"object": "chat.completion.chunk", "choices": [], "usage": self._usage()}
            )
        yield frame("[DONE]")

    def keep_alive(self) -> Frames:
        yield ServerSentEvent(comment="ping", sep="\n")

    def whole(self) -> Json:
        choices = [self._choice(index) for index in range(self.body.n)]
        return self._head | {"object": "chat.completion", "choices": choices, "usage": self._usage()}

    def _choice(self, index: int) -> Json:
        texts, calls = self._texts[index], self._calls[index]
        content = "".join(text.text for text in texts)
        message: Json = {"role": "assistant", "content": content or (None if calls else ""), "refusal": None}
        if self._thoughts[index]:
            message["reasoning_content"] = "".join(self._thoughts[index])
        if calls:
            message |= self._with_calls(calls)
        logprobs = (
            {"content": logprob_entries(texts)} if self.body.logprobs or self.body.top_logprobs else None
        )
        return {
            "index": index,
            "message": message,
            "logprobs": logprobs,
            **self._finish(self._endings[index]),
        }

    def _usage(self) -> Json:
        endings = list(self._endings.values())
        prompt, output = endings[0].prompt_tokens, sum(done.output_tokens for done in endings)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": output,
            "total_tokens": prompt + output,
            "prompt_tokens_details": {"cached_tokens": min(done.cached_tokens for done in endings)},
            "completion_tokens_details": {"reasoning_tokens": sum(done.reasoning_tokens for done in endings)},
        }
