"""The routes."""

from functools import partial
from typing import Any

from fastapi import FastAPI, Request
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response

from toolbound.api.access import LOCAL_ORIGIN, Access
from toolbound.api.anthropic import MessagesWriter
from toolbound.api.anthropic_request import MessagesRequest
from toolbound.api.errors import ApiError, as_api_error
from toolbound.api.exchange import Exchange
from toolbound.api.gate import Gate, Load
from toolbound.api.gemini import GeminiWriter
from toolbound.api.gemini_request import GeminiRequest
from toolbound.api.metrics import Metrics
from toolbound.api.model_list import ModelList, client_of
from toolbound.api.openai_chat import ChatWriter
from toolbound.api.openai_chat_request import ChatRequest
from toolbound.api.openai_responses import ResponsesWriter
from toolbound.api.openai_responses_request import ResponsesRequest
from toolbound.api.playground_routes import add_playground
from toolbound.api.response_store import ResponseStore
from toolbound.api.wire import Body
from toolbound.api.writer import Json, Writer
from toolbound.chat.request import RequestError
from toolbound.chat.service import Service

_WRITERS: dict[str, type[Writer[Any]]] = {
    "openai": ChatWriter,
    "anthropic": MessagesWriter,
    "gemini": GeminiWriter,
}
_BODIES = (ChatRequest, ResponsesRequest, MessagesRequest, GeminiRequest)
_RETRY_SECONDS = 5


def _refusal(http: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = ApiError(error.status_code, f"{error.detail}: {http.method} {http.url.path:.200}")
    elif isinstance(error, ClientDisconnect):
        error = ApiError(499, "The client closed the connection.")
    writer = _WRITERS[client_of(http)]
    error = as_api_error(error, writer.OVERFLOW)
    headers = {"Retry-After": str(_RETRY_SECONDS)} if error.status == 429 else None
    return JSONResponse(writer.envelope(error), error.status, headers)


async def _on_error(http: Request, error: Exception) -> Response:
    return _refusal(http, error)


def _takes(body: type[Body]) -> Json:
    """For the OpenAPI document. Bodies are parsed off the event loop, so FastAPI does not see them."""
    schema = {"$ref": f"#/components/schemas/{body.__name__}"}
    return {
        "openapi_extra": {
            "requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}
        }
    }


def create_app(service: Service, access: Access) -> FastAPI:
    handled = (ApiError, RequestError, HTTPException, ClientDisconnect)
    app = FastAPI(
        title="Toolbound", docs_url=None, redoc_url=None, exception_handlers=dict.fromkeys(handled, _on_error)
    )
    load, models = Load(), ModelList(service)
    metrics = Metrics(load.replies, service.engine)
    app.add_middleware(Gate, access, load, metrics, _refusal)
    app.add_middleware(
        CORSMiddleware,
        allow_origins=access.origins,
        allow_origin_regex=LOCAL_ORIGIN,
        allow_methods=["*"],
        allow_headers=["*"],
    )
    exchange = Exchange(service, models, load, metrics)
    _add_openai(app, exchange)
    _add_anthropic(app, exchange)
    _add_gemini(app, exchange)
    add_playground(app, service, load)

    @app.get("/v1/models")
    @app.get("/v1beta/models")
    async def model_list(http: Request) -> Json:
        return models.page(http)

    @app.get("/v1/models/{name:path}")
    @app.get("/v1beta/models/{name:path}")
    async def model(http: Request, name: str) -> Json:
        models.check(name)
        return models.card(http)

    @app.get("/health")
    async def health() -> Response:
        failed = service.engine.failure is not None
        return JSONResponse({"status": "failed" if failed else "ok"}, 503 if failed else 200)

    @app.get("/metrics")
    async def prometheus() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    describe = app.openapi

    def with_bodies() -> Json:
        _, schemas = models_json_schema(
            [(each, "validation") for each in _BODIES], ref_template="#/components/schemas/{model}"
        )
        document = describe()
        document.setdefault("components", {}).setdefault("schemas", {}).update(schemas["$defs"])
        return document

    app.openapi = with_bodies  # type: ignore[method-assign]
    return app


def _add_openai(app: FastAPI, exchange: Exchange) -> None:
    store = ResponseStore()

    def parse(content: bytes) -> ResponsesRequest:
        body = ResponsesRequest.parse(content)
        store.fill_in(body)
        return body

    @app.post("/v1/chat/completions", **_takes(ChatRequest))
    async def chat_completions(http: Request) -> Response:
        return await exchange.answer(http, ChatRequest.parse, ChatWriter)

    @app.post("/v1/responses", **_takes(ResponsesRequest))
    async def responses(http: Request) -> Response:
        return await exchange.answer(http, parse, partial(ResponsesWriter, store=store))

    @app.post("/v1/responses/input_tokens", **_takes(ResponsesRequest))
    async def input_tokens(http: Request) -> Json:
        return {"object": "response.input_tokens", "input_tokens": await exchange.count(http, parse)}

    @app.get("/v1/responses/{key}")
    async def stored_response(key: str) -> Json:
        return store.get(key)

    @app.delete("/v1/responses/{key}")
    async def delete_response(key: str) -> Json:
        store.delete(key)
        return {"id": key, "object": "response.deleted", "deleted": True}


def _add_anthropic(app: FastAPI, exchange: Exchange) -> None:
    @app.post("/v1/messages", **_takes(MessagesRequest))
    async def messages(http: Request) -> Response:
        return await exchange.answer(http, MessagesRequest.parse, MessagesWriter)

    @app.post("/v1/messages/count_tokens", **_takes(MessagesRequest))
    async def count_tokens(http: Request) -> Json:
        return {"input_tokens": await exchange.count(http, MessagesRequest.parse)}


def _add_gemini(app: FastAPI, exchange: Exchange) -> None:
    def parse(name: str, stream: bool, content: bytes) -> GeminiRequest:
        return GeminiRequest.parse(content).model_copy(update={"model": name, "stream": stream})

    for version in ("v1", "v1beta"):

        @app.post(f"/{version}/models/{{name:path}}:generateContent", **_takes(GeminiRequest))
        async def generate(http: Request, name: str) -> Response:
            return await exchange.answer(http, partial(parse, name, False), GeminiWriter)

        @app.post(f"/{version}/models/{{name:path}}:streamGenerateContent", **_takes(GeminiRequest))
        async def stream(http: Request, name: str) -> Response:
            # A proxy may lose `alt=sse`, so the SDKs' own header counts too.
            if http.query_params.get("alt") == "sse" or "x-goog-api-client" in http.headers:
                return await exchange.answer(http, partial(parse, name, True), GeminiWriter)
            whole = await exchange.answer(http, partial(parse, name, False), GeminiWriter)
            return Response(b"[%s]" % whole.body, media_type=whole.media_type)

        @app.post(f"/{version}/models/{{name:path}}:countTokens", **_takes(GeminiRequest))
        async def count(http: Request, name: str) -> Json:
            return {"totalTokens": await exchange.count(http, partial(parse, name, False))}
