"""Makes tools of typed functions, pydantic models and an MCP server's tools."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, get_type_hints

import docstring_parser
from anyio import to_thread
from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.json_schema import GenerateJsonSchema

from toolbound_grammars import validate

Json = Any


class ToolError(Exception):
    """A failure whose message alone goes to the model."""


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Json
    parse: Callable[[dict[str, Json]], dict[str, Any]]
    """From the model's arguments to the function's. Raises if they are invalid."""
    function: Callable[..., Any]
    check: Callable[..., str | None] | None = None
    """Takes the same arguments, and says what is wrong with them, if anything."""
    needs_approval: bool = False
    ends_run: bool = False
    timeout: float = 60

    def definition(self) -> Json:
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}


async def call(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """A plain function gets a thread, which is left to finish by itself if the call is cancelled."""
    bound = partial(function, *arguments, **options)
    result = await to_thread.run_sync(bound, abandon_on_cancel=True)
    return await result if isinstance(result, Awaitable) else result


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def tool(source: Callable[..., Any] | Tool, **settings: Any) -> Tool:
    """`settings` are fields of `Tool`. A pydantic model gives its instance, or calls it if it is callable."""
    if isinstance(source, Tool):
        return replace(source, **settings)
    is_model = isinstance(source, type) and issubclass(source, BaseModel)
    docs = docstring_parser.parse((source.__doc__ if is_model else inspect.getdoc(source)) or "")
    model = source if isinstance(source, type) and issubclass(source, BaseModel) else _arguments_model(source)
    schema = model.model_json_schema(schema_generator=_WithoutTitles)
    schema = {key: value for key, value in schema.items() if key not in ("title", "description")}
    for parameter in docs.params:
        schema.get("properties", {}).get(parameter.arg_name, {}).setdefault(
            "description", parameter.description
        )

    def parse(arguments: dict[str, Json]) -> dict[str, Any]:
        parsed = model.model_validate(arguments)
        return {
            field.alias if not is_model and field.alias else name: getattr(parsed, name)
            for name, field in model.model_fields.items()
        }

    def build(**fields: Any) -> Any:
        instance = model.model_construct(**fields)
        return instance() if callable(instance) else instance

    made = Tool(
        source.__name__, (docs.description or "").strip(), schema, parse, build if is_model else source
    )
    return replace(made, **settings)


def _arguments_model(function: Callable[..., Any]) -> type[BaseModel]:
    hints, fields = get_type_hints(function, include_extras=True), {}
    for index, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"{function.__name__} cannot be a tool: {parameter} cannot be given by name.")
        default = ... if parameter.default is parameter.empty else parameter.default
        # Under an alias, because a parameter may be named like an attribute of BaseModel, such as `json`.
        fields[f"field{index}"] = (Annotated[hints.get(name, Any), Field(alias=name)], default)
    return create_model(function.__name__, __config__=ConfigDict(extra="forbid"), **fields)  # type: ignore[call-overload,no-any-return]


async def mcp_tools(client: Any) -> list[Tool]:
    """The tools of a connected `mcp.Client`, for as long as it stays connected."""
    page = await client.list_tools()
    listed = list(page.tools)
    while page.next_cursor:
        page = await client.list_tools(cursor=page.next_cursor)
        listed += page.tools
    return [_from_mcp(client, each) for each in listed]


def _from_mcp(client: Any, remote: Any) -> Tool:
    def parse(arguments: dict[str, Json]) -> dict[str, Any]:
        validate(remote.input_schema, arguments)
        return arguments

    async def run(**arguments: Json) -> Json:
        result = await client.call_tool(remote.name, arguments)
        text = "\n".join(
            getattr(part, "text", f"[A part of type {part.type} was left out.]") for part in result.content
        )
        if result.is_error:
            raise ToolError(text)
        return text or result.structured_content

    return Tool(remote.name, remote.description or "", remote.input_schema, parse, run)
