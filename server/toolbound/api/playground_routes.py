"""The playground's files, and the check of tools that it asks for."""

from dataclasses import asdict
from pathlib import Path

from fastapi import FastAPI, Request
from starlette.concurrency import run_in_threadpool
from starlette.responses import FileResponse, Response
from starlette.staticfiles import StaticFiles

from toolbound.api.errors import ApiError
from toolbound.api.gate import Load
from toolbound.api.tool_shapes import read_tools
from toolbound.api.writer import Json
from toolbound.chat.request import MOST_TOOLS
from toolbound.chat.service import LARGEST_SCHEMA, Service
from toolbound.chat.tool_prompt import definition
from toolbound.lint import lint
from toolbound_grammars import deadline
from toolbound_grammars.formats import COMPILE_SECONDS

_FILES = Path(__file__).with_name("playground")
_POLICY = {"Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'"}


def add_playground(app: FastAPI, service: Service, load: Load) -> None:
    app.mount("/playground", StaticFiles(directory=_FILES))

    def check(content: bytes) -> Json:
        if (
            len(content) > LARGEST_SCHEMA
            or len(tools := read_tools(content.decode("utf-8-sig", "replace"))) > MOST_TOOLS
        ):
            raise ApiError(413, "These tools are too large for the playground. Use `toolbound lint`.")
        with deadline.limit(COMPILE_SECONDS):
            report = lint(tools, service.tokenize)
        return asdict(report) | {"tools": [definition(tool) for tool in tools]}

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_FILES / "index.html", headers=_POLICY)

    @app.post("/toolbound/lint", include_in_schema=False)
    async def lint_tools(http: Request) -> Json:
        load.admit(http.state.visit, 1)
        return await run_in_threadpool(check, await http.body())
