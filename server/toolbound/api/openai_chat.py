"""Chat Completions replies, written from our events."""

import json
import logging
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import asdict
from typing import Any

from toolbound.api.openai_errors import ApiError, as_api_error
from toolbound.chat.events import Done, Ending, Event, Logprob, Text, Thought
from toolbound.chat.request import ToolCall

Json = dict[str, Any]
Replies = AsyncGenerator[tuple[int, Event]]

_FINISH_REASONS = {
    Ending.ANSWERED: "stop",
    Ending.STOP_STRING: "stop",
    Ending.CALLED: "tool_calls",
    Ending.OUTPUT_LIMIT: "length",
    Ending.CONTEXT_FULL: "length",
}

log = logging.getLogger(__name__)


async def completion(replies: Replies, model: str, count: int, with_logprobs: bool) -> Json:
    collected: list[list[Event]] = [[] for _ in range(count)]
    async with aclosing(replies):
        async for index, event in replies:
            collected[index].append(event)
    choices, endings = [], []
    for index, (*events, done) in enumerate(collected):
        assert isinstance(done, Done)
        texts = [event for event in events if isinstance(event, Text)]
        calls = [_call(event) for event in events if isinstance(event, ToolCall)]
        content = "".join(text.text for text in texts)
        message: Json = {"role": "assistant", "content": content or (None if calls else ""), "refusal": None}
        if thought := "".join(event.text for event in events if isinstance(event, Thought)):
            message["reasoning_content"] = thought
        if calls:
            message["tool_calls"] = calls
        logprobs = _logprobs(texts) if with_logprobs else None
        choices.append({"index": index, "message": message, "logprobs": logprobs, **_finish(done)})
        endings.append(done)
    return _head("chat.completion", model) | {"choices": choices, "usage": _usage(endings)}


async def chunks(replies: Replies, model: str, count: int, with_usage: bool) -> AsyncIterator[str]:
    head = _head("chat.completion.chunk", model)

    def chunk(index: int, delta: Json, **more: Any) -> str:
        return json.dumps(
            head | {"choices": [{"index": index, "delta": delta, "finish_reason": None} | more]}
        )

    for index in range(count):
        yield chunk(index, {"role": "assistant"})
    calls, endings, has_content = [0] * count, [], [False] * count
    try:
        async with aclosing(replies):
            async for index, event in replies:
                if isinstance(event, Text):
                    has_content[index] = True
                    yield chunk(
                        index,
                        {"content": event.text},
                        logprobs=_logprobs([event]) if event.logprobs else None,
                    )
                elif isinstance(event, Thought):
                    yield chunk(index, {"reasoning_content": event.text})
                elif isinstance(event, ToolCall):
                    yield chunk(index, {"tool_calls": [{"index": calls[index]} | _call(event)]})
                    calls[index] += 1
                else:
                    endings.append(event)
                    yield chunk(
                        index, {} if has_content[index] or calls[index] else {"content": ""}, **_finish(event)
                    )
    except Exception as error:  # the headers have gone, so the error travels in the stream
        if not isinstance(error, ApiError):
            log.exception("A streamed request failed.")
        yield json.dumps(as_api_error(error).body)
        return
    if with_usage:
        yield json.dumps(head | {"choices": [], "usage": _usage(endings)})
    yield "[DONE]"


def _head(kind: str, model: str) -> Json:
    return {
        "id": f"chatcmpl-{secrets.token_hex(12)}",
        "object": kind,
        "created": int(time.time()),
        "model": model,
    }


def _call(call: ToolCall) -> Json:
    kind, field = ("custom", "input") if call.is_raw else ("function", "arguments")
    return {"id": call.id, "type": kind, kind: {"name": call.name, field: call.arguments}}


def _finish(done: Done) -> Json:
    if done.ending is Ending.ENFORCEMENT_FAILED:
        raise ApiError(400, done.detail, code="schema_enforcement_failed")
    finish: Json = {"finish_reason": _FINISH_REASONS[done.ending]}
    if done.adjustments:
        finish["toolbound"] = {"adjusted": [asdict(adjustment) for adjustment in done.adjustments]}
    return finish


def _logprobs(texts: list[Text]) -> Json:
    def entry(each: Logprob) -> Json:
        return {
            "token": each.piece.decode(errors="replace"),
            "logprob": each.logprob,
            "bytes": list(each.piece),
        }

    tokens = (each for text in texts for each in text.logprobs)
    return {"content": [entry(each) | {"top_logprobs": [*map(entry, each.alternatives)]} for each in tokens]}


def _usage(endings: list[Done]) -> Json:
    prompt, output = endings[0].prompt_tokens, sum(done.output_tokens for done in endings)
    return {
        "prompt_tokens": prompt,
        "completion_tokens": output,
        "total_tokens": prompt + output,
        "prompt_tokens_details": {"cached_tokens": min(done.cached_tokens for done in endings)},
        "completion_tokens_details": {"reasoning_tokens": sum(done.reasoning_tokens for done in endings)},
    }
