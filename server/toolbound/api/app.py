"""The routes."""

import time
from typing import Any

from fastapi import FastAPI, Request
from sse_starlette import EventSourceResponse
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response

from toolbound.api import openai_chat, streaming
from toolbound.api.openai_chat_request import ChatRequest
from toolbound.api.openai_errors import ApiError, as_api_error
from toolbound.chat.generation import Plan
from toolbound.chat.request import RequestError
from toolbound.chat.service import Service
from toolbound.models import catalogue


async def _on_error(http: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = ApiError(error.status_code, f"{error.detail}: {http.method} {http.url.path}")
    elif isinstance(error, ClientDisconnect):
        error = ApiError(499, "The client closed the connection.")
    return as_api_error(error).response()


def create_app(service: Service) -> FastAPI:
    handled = (ApiError, RequestError, HTTPException, ClientDisconnect, Exception)
    app = FastAPI(
        title="Toolbound", docs_url=None, redoc_url=None, exception_handlers=dict.fromkeys(handled, _on_error)
    )
    card = {"id": service.name, "object": "model", "created": int(time.time()), "owned_by": "toolbound"}

    def check_model(name: str) -> None:
        """Clients hard-code names, so any will do, except one that clearly asks for another model of ours."""
        entry = catalogue.named(name)
        if entry and entry.name != service.name.lower():
            message = (
                f"This server runs {service.name}. To use {entry.name}, run: toolbound serve {entry.name}"
            )
            raise ApiError(404, message, "model", "model_not_found")

    def prepare(body: bytes) -> tuple[ChatRequest, Plan]:
        wire = ChatRequest.parse(body)
        check_model(wire.model)
        return wire, service.plan(wire.request())

    @app.get("/health")
    async def health() -> Response:
        failed = service.engine.failure is not None
        return JSONResponse({"status": "failed" if failed else "ok"}, 503 if failed else 200)

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [card]}

    @app.get("/v1/models/{name:path}")
    async def model(name: str) -> dict[str, Any]:
        check_model(name)
        return card

    @app.post("/v1/chat/completions")
    async def chat_completions(http: Request) -> Response:
        wire, plan = await run_in_threadpool(prepare, await http.body())
        replies = streaming.replies(plan, wire.n)
        if wire.stream:
            chunks = openai_chat.chunks(replies, service.name, wire.n, wire.stream_options.include_usage)
            return EventSourceResponse(chunks, ping=streaming.KEEP_ALIVE_SECONDS, sep="\n")
        completion = openai_chat.completion(
            replies, service.name, wire.n, plan.request.top_logprobs is not None
        )
        return JSONResponse(await streaming.while_connected(http, completion))

    return app
