"""The command line. Each command imports what it needs when it runs, so that `--help` answers at once."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

import typer
from platformdirs import user_data_path

from toolbound.errors import SetupError
from toolbound.models import catalogue

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    epilog="Start with `toolbound serve`, then open the playground at the address that it prints.",
)
DEFAULT_HOME = user_data_path("toolbound", appauthor=False)
_FROM_ENVIRONMENT = {"auto_envvar_prefix": "TOOLBOUND"}
_MODEL_HELP = "A name from `toolbound list`, a hub's owner/name[:QUANT], a GGUF file or a safetensors folder."


def _model_names() -> list[str]:
    return [entry.name for entry in catalogue.entries()]


Home = Annotated[
    Path, typer.Option(envvar="TOOLBOUND_HOME", help="Where models, caches and the key are kept.")
]
ModelName = Annotated[
    str | None,
    typer.Argument(
        envvar="TOOLBOUND_MODEL",
        help=_MODEL_HELP,
        show_default="the default model",
        autocompletion=_model_names,
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for a program to read.")]


class Effort(StrEnum):
    none = auto()
    minimal = auto()
    low = auto()
    medium = auto()
    high = auto()


@contextmanager
def _one_line_errors() -> Iterator[None]:
    try:
        yield
    except (SetupError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None


@app.callback()
def main() -> None:
    """Run an open-weight model locally, with tool calls that always match their schema."""
    os.umask(0o077)  # caches hold prompts
    logging.basicConfig(format="%(message)s")
    logging.getLogger("toolbound").setLevel(logging.INFO)


@app.command(context_settings=_FROM_ENVIRONMENT)
def serve(
    model: ModelName = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs a key.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    api_key: Annotated[
        str | None,
        typer.Option(help="The key that clients must send.", show_default="none on loopback, else generated"),
    ] = None,
    allow: Annotated[
        list[str] | None, typer.Option(help="A further web origin or host name to accept. May be repeated.")
    ] = None,
    threads: Annotated[int | None, typer.Option(min=1, max=512, show_default="the usable cores")] = None,
    ctx: Annotated[
        int | None,
        typer.Option(
            min=16,
            max=2**24,
            help="Context size in tokens.",
            show_default="up to 32k, as model and memory allow",
        ),
    ] = None,
    gpu_layers: Annotated[int, typer.Option(min=-1, help="Layers to put on the GPU; -1 is all.")] = -1,
    chat_template: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="A Jinja file to use in place of the model's."),
    ] = None,
    dialect: Annotated[
        str | None,
        typer.Option(help="The call format, such as hermes or fallback.", show_default="the template's"),
    ] = None,
    reasoning_effort: Annotated[
        Effort | None, typer.Option(help="For requests that set none.", show_default="the template's")
    ] = None,
    catalogue: Annotated[
        bool | None,
        typer.Option(
            help="Show tools as one line each until one is picked.", show_default="when they do not fit"
        ),
    ] = None,
    drafts: Annotated[bool, typer.Option(help="Verify guessed tokens in the same pass.")] = True,
    ram_cache: Annotated[
        int | None,
        typer.Option(
            min=0, help="Megabytes for conversations that left the context.", show_default="up to 4096"
        ),
    ] = None,
    disk_cache: Annotated[
        int, typer.Option(min=0, help="Megabytes for tool prefixes on disk; 0 is off.")
    ] = 8192,
    home: Home = DEFAULT_HOME,
) -> None:
    """Serve a model to OpenAI, Anthropic and Gemini clients, downloading it first if need be.

    Each option can also be set as a variable, such as TOOLBOUND_PORT. Example: toolbound serve
    smollm2-1.7b-instruct --port 9000
    """
    from toolbound import loading
    from toolbound import serve as server

    options = loading.Options(
        threads=threads,
        ctx=ctx,
        gpu_layers=gpu_layers,
        chat_template=chat_template,
        dialect=dialect,
        effort=reasoning_effort and reasoning_effort.value,  # type: ignore[arg-type]
        catalogue=catalogue,
        drafts=drafts,
        ram_cache=ram_cache,
        disk_cache=disk_cache,
        cache_folder=home.expanduser() / "cache",
    )
    with _one_line_errors():
        server.serve(
            model, home.expanduser(), server.Listening(host, port, api_key, tuple(allow or ())), options
        )


@app.command()
def pull(model: ModelName = None, home: Home = DEFAULT_HOME) -> None:
    """Download a model, so that serving it needs no network.

    A gated repository needs HF_TOKEN. Example: toolbound pull unsloth/Qwen3.5-4B-GGUF:Q4_K_M
    """
    from toolbound.commands import models

    with _one_line_errors():
        models.pull(model, home.expanduser())


@app.command("list")
def list_models(home: Home = DEFAULT_HOME) -> None:
    """Show the models on this machine, including Ollama's and the Hugging Face cache's."""
    from toolbound.commands import models

    with _one_line_errors():
        models.show(home.expanduser())


@app.command()
def rm(
    model: Annotated[str, typer.Argument(help="A name from `toolbound list`.", autocompletion=_model_names)],
    home: Home = DEFAULT_HOME,
) -> None:
    """Delete a model that Toolbound itself stored."""
    from toolbound.commands import models

    with _one_line_errors():
        models.remove(model, home.expanduser())


@app.command()
def lint(
    tools: Annotated[
        Path,
        typer.Argument(
            exists=True, dir_okay=False, help="JSON in OpenAI's, Anthropic's, Gemini's or MCP's shape."
        ),
    ],
    model: Annotated[
        str | None, typer.Option(help="Count tokens with this model.", show_default="an estimate")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    as_json: AsJson = False,
    home: Home = DEFAULT_HOME,
) -> None:
    """Show what tools cost, and what makes them hard to choose or to call.

    The exit status is 1 if there is an error.
    """
    from toolbound.commands.authoring import run_lint

    with _one_line_errors():
        has_passed = run_lint(tools, model, home.expanduser(), as_json, strict)
    raise typer.Exit(not has_passed)


@app.command("eval")
def evaluate(
    cases: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="One JSON object on each line.")],
    tools: Annotated[
        list[Path] | None,
        typer.Option(
            exists=True, dir_okay=False, help="The tools for all cases. Give it twice to compare versions."
        ),
    ] = None,
    url: Annotated[str, typer.Option(help="Any OpenAI-compatible base URL.")] = "http://127.0.0.1:8000/v1",
    model: Annotated[str, typer.Option(help="The name to ask that server for.")] = "local",
    api_key: Annotated[str | None, typer.Option(envvar="TOOLBOUND_API_KEY")] = None,
    temperature: Annotated[float, typer.Option(min=0, max=2)] = 0,
    max_tokens: Annotated[int, typer.Option(min=1)] = 2048,
    at_least: Annotated[
        float, typer.Option(min=0, max=1, help="Fail below this share of right replies.")
    ] = 0,
    as_json: AsJson = False,
) -> None:
    """Measure how often a model calls the right tool with the right arguments.

    A case looks like: {"question": "Where is A-1?", "answers": [{"get_order": {"id": "A-1"}}]}
    """
    from toolbound.commands.authoring import run_eval

    options = {"model": model, "temperature": temperature, "max_tokens": max_tokens}
    with _one_line_errors():
        right = run_eval(cases, tools or [], url, api_key, options, as_json)
    raise typer.Exit(right < at_least)
