"""Gemini replies, written from our events."""

import json
from itertools import groupby

from toolbound.api.errors import ApiError
from toolbound.api.gemini_request import GeminiRequest
from toolbound.api.writer import Frames, Json, Writer, extension, frame, new_id
from toolbound.chat.events import Done, Ending, Event, Text, Thought

_FINISH_REASONS = {
    Ending.OUTPUT_LIMIT: "MAX_TOKENS",
    Ending.CONTEXT_FULL: "MAX_TOKENS",
    Ending.ENFORCEMENT_FAILED: "MALFORMED_FUNCTION_CALL",
}
_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
}


class GeminiWriter(Writer[GeminiRequest]):
    OVERFLOW = "The input token count ({tokens}) exceeds the maximum number of tokens allowed ({limit})."

    def __init__(self, body: GeminiRequest, model: str) -> None:
        super().__init__(body, model)
        self._head = {"responseId": new_id(""), "modelVersion": model}
        self._parts: list[list[Json]] = [[] for _ in range(body.choices)]
        self._endings: dict[int, Done] = {}

    @staticmethod
    def envelope(error: ApiError) -> Json:
        status = _STATUSES.get(error.status, "INVALID_ARGUMENT")
        return {"error": {"code": error.status, "message": error.message, "status": status}}

    def write(self, index: int, event: Event) -> Frames:
        if isinstance(event, Done):
            self._endings[index] = event
            yield frame(self._response({index: []}))
            return
        if isinstance(event, Text):
            part: Json = {"text": event.text}
        elif not isinstance(event, Thought):
            part = {"functionCall": {"id": event.id, "name": event.name, "args": json.loads(event.arguments)}}
        elif self.body.generation_config.thinking_config.include_thoughts:
            part = {"text": event.text, "thought": True}
        else:
            return
        self._parts[index].append(part)
        yield frame(self._response({index: [part]}))

    def keep_alive(self) -> Frames:
        yield b"\n"  # the SDK raises on a comment

    def whole(self) -> Json:
        return self._response({index: _joined(parts) for index, parts in enumerate(self._parts)})

    def _response(self, parts: dict[int, list[Json]]) -> Json:
        candidates = []
        for index, own in parts.items():
            # The SDK's chats forget a turn in which any chunk has no parts.
            candidate: Json = {"index": index, "content": {"role": "model", "parts": own or [{"text": ""}]}}
            if done := self._endings.get(index):
                candidate |= {"finishReason": _FINISH_REASONS.get(done.ending, "STOP")} | extension(done)
                candidate |= (
                    {"finishMessage": done.detail} if done.ending is Ending.ENFORCEMENT_FAILED else {}
                )
            candidates.append(candidate)
        is_last = len(self._endings) == len(self._parts)
        return {"candidates": candidates, **self._head} | (
            {"usageMetadata": self._usage()} if is_last else {}
        )

    def _usage(self) -> Json:
        endings = list(self._endings.values())
        output, thoughts = sum(d.output_tokens for d in endings), sum(d.reasoning_tokens for d in endings)
        return {
            "promptTokenCount": endings[0].prompt_tokens,
            "cachedContentTokenCount": min(done.cached_tokens for done in endings),
            "candidatesTokenCount": output - thoughts,
            "thoughtsTokenCount": thoughts,
            "totalTokenCount": endings[0].prompt_tokens + output,
        }


def _joined(parts: list[Json]) -> list[Json]:
    joined: list[Json] = []
    for _, group in groupby(parts, lambda part: part.keys()):
        run = list(group)
        joined += [run[0] | {"text": "".join(part["text"] for part in run)}] if "text" in run[0] else run
    return joined
