"""What every request passes: the access check, the limits, and afterwards one line in the log."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolbound.api.access import Access
from toolbound.api.errors import ApiError
from toolbound.api.metrics import Metrics
from toolbound.api.writer import new_id
from toolbound.chat.events import Done

LARGEST_BODY = 32 * 2**20
MOST_BODY_BYTES = 8 * LARGEST_BODY
"""For all the open requests together."""
MOST_REPLIES = 256
_UNLOGGED = ("/health", "/metrics", "/playground", "/toolbound/lint")

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Visit:
    id: str = field(default_factory=lambda: new_id("req_"))
    began: float = field(default_factory=time.monotonic)
    body_bytes: int = 0
    replies: int = 0
    status: int = 499
    endings: list[Done] = field(default_factory=list)


class Load:
    """The open requests. For the event loop only."""

    def __init__(self) -> None:
        self.visits: set[Visit] = set()

    def replies(self) -> int:
        return sum(visit.replies for visit in list(self.visits))

    def admit(self, visit: Visit, replies: int) -> None:
        if self.replies() - visit.replies + replies > MOST_REPLIES:
            raise ApiError(
                429, f"The queue is full: it holds {MOST_REPLIES} replies.", code="rate_limit_exceeded"
            )
        visit.replies = replies

    def take(self, visit: Visit, body_bytes: int) -> None:
        if body_bytes > LARGEST_BODY:
            raise ApiError(
                413, f"The request is larger than {LARGEST_BODY // 2**20} MB.", code="request_too_large"
            )
        visit.body_bytes = body_bytes
        if sum(each.body_bytes for each in self.visits) > MOST_BODY_BYTES:
            visit.body_bytes = 0
            raise ApiError(429, "The queue is full of large requests.", code="rate_limit_exceeded")


class Gate:
    def __init__(
        self,
        app: ASGIApp,
        access: Access,
        load: Load,
        metrics: Metrics,
        refuse: Callable[[Request, Exception], Response],
    ) -> None:
        self._app, self._access, self._load, self._metrics, self._refuse = app, access, load, metrics, refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        http, visit = Request(scope), Visit()
        http.state.visit = visit

        async def counted() -> Message:
            message = await receive()
            if message.get("body"):
                self._load.take(visit, visit.body_bytes + len(message["body"]))
            return message

        async def with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                visit.status = message["status"]
                message["headers"] += [(name, visit.id.encode()) for name in (b"x-request-id", b"request-id")]
            await send(message)

        self._load.visits.add(visit)
        try:
            self._access.check(http)
            await self._app(scope, counted, with_id)
        except Exception as error:
            if not isinstance(error, ApiError):
                log.exception("%s failed.", visit.id)
            if visit.status == Visit.status:
                await self._refuse(http, error)(scope, receive, with_id)
        finally:
            self._load.visits.discard(visit)
            self._note(visit, scope)

    def _note(self, visit: Visit, scope: Scope) -> None:
        """By the route's pattern: a path and its query are the client's text, and may hold a key."""
        route = getattr(scope.get("route"), "path", "-")
        if scope["path"].startswith(_UNLOGGED) and visit.status < 400:
            return
        self._metrics.requests.labels(route, visit.status).inc()
        outcomes = "".join(
            f", {done.ending.name.lower()}: {done.prompt_tokens} tokens in ({done.cached_tokens} cached), "
            f"{done.output_tokens} out"
            for done in visit.endings[:1]
        )
        log.info(
            "%s %s %d in %.2f s%s", visit.id, route, visit.status, time.monotonic() - visit.began, outcomes
        )
