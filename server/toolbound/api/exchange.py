"""One request and its reply, the same for every protocol."""

import logging
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace
from typing import Any, TypeVar

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request as Http
from starlette.responses import JSONResponse, Response

from toolbound.api import streaming
from toolbound.api.errors import ApiError, as_api_error
from toolbound.api.gate import Load, Visit
from toolbound.api.metrics import Metrics
from toolbound.api.model_list import ModelList
from toolbound.api.wire import Body
from toolbound.api.writer import Writer
from toolbound.chat.events import Done
from toolbound.chat.plan import Plan
from toolbound.chat.request import ContextOverflow, Request
from toolbound.chat.service import Service

B = TypeVar("B", bound=Body)
Stream = AsyncGenerator[ServerSentEvent | bytes]
DRAIN_SECONDS = 25

log = logging.getLogger(__name__)


class Exchange:
    def __init__(self, service: Service, models: ModelList, load: Load, metrics: Metrics) -> None:
        self._service, self._models, self._load, self._metrics = service, models, load, metrics

    def _request(self, body: Body) -> Request:
        self._models.check(body.model)
        return replace(
            body.request(),
            template_variables=body.chat_template_kwargs,
            catalogue=body.toolbound.catalogue,
            is_traced=body.toolbound.trace,
        )

    async def count(self, http: Http, parse: Callable[[bytes], Body]) -> int:
        self._load.admit(http.state.visit, 1)
        content = await http.body()
        try:
            return await run_in_threadpool(
                lambda: len(self._service.plan(self._request(parse(content))).prompt.tokens)
            )
        except ContextOverflow as overflow:
            return overflow.tokens

    async def answer(
        self, http: Http, parse: Callable[[bytes], B], begin: Callable[[B, str], Writer[B]]
    ) -> Response:
        visit: Visit = http.state.visit
        self._load.admit(visit, 1)

        def prepare(content: bytes) -> tuple[Writer[B], Plan | ContextOverflow]:
            body = parse(content)
            writer = begin(body, self._service.name)
            try:
                return writer, self._service.plan(self._request(body))
            except ContextOverflow as overflow:
                if body.stream and writer.STREAMS_OVERFLOW:
                    return writer, overflow
                raise

        writer, plan = await run_in_threadpool(prepare, await http.body())
        self._load.admit(visit, writer.body.choices)
        frames = self._frames(writer, plan, visit)
        headers = (
            {"x-toolbound-catalogue": "used"} if isinstance(plan, Plan) and plan.request.catalogue else {}
        )
        headers |= writer.headers
        if writer.body.stream:
            frames = _with_errors(frames, writer, visit)
            return EventSourceResponse(frames, headers=headers, ping=0, shutdown_grace_period=DRAIN_SECONDS)
        await streaming.while_connected(http, _exhaust(frames))
        return JSONResponse(writer.whole(), headers=headers)

    async def _frames(self, writer: Writer[Any], plan: Plan | ContextOverflow, visit: Visit) -> Stream:
        waited = time.monotonic() - visit.began
        for each in writer.begin(len(plan.prompt.tokens) if isinstance(plan, Plan) else 0):
            yield each
        if not isinstance(plan, Plan):
            raise as_api_error(plan, writer.OVERFLOW)
        async with aclosing(streaming.replies(plan, writer.body.choices)) as replies:
            async for index, event in replies:
                if isinstance(event, Done):
                    visit.endings.append(event)
                    self._metrics.record(event, waited)
                if event or writer.body.stream:
                    for each in writer.write(index, event) if event else writer.keep_alive():
                        yield each
        for each in writer.end():
            yield each


async def _exhaust(frames: Stream) -> None:
    async with aclosing(frames):
        async for _ in frames:
            pass


async def _with_errors(frames: Stream, writer: Writer[Any], visit: Visit) -> Stream:
    """The headers have gone, so an error travels in the stream."""
    try:
        async with aclosing(frames):
            async for each in frames:
                yield each
    except Exception as error:
        if not isinstance(error, ApiError):
            log.exception("%s failed.", visit.id)
        for each in writer.fail(as_api_error(error, writer.OVERFLOW)):
            yield each
