"""The command line."""

import logging
from pathlib import Path
from typing import Annotated

import typer
from platformdirs import user_data_path

from toolbound.errors import SetupError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
DEFAULT_HOME = user_data_path("toolbound", appauthor=False)


@app.callback()
def main() -> None:
    """Run an open-weight model locally, with tool calls that always match their schema."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("toolbound").setLevel(logging.INFO)


@app.command(context_settings={"auto_envvar_prefix": "TOOLBOUND"})
def serve(
    model: Annotated[
        str | None,
        typer.Argument(
            envvar="TOOLBOUND_MODEL",
            help="A name from models.txt, a hub repository (owner/name[:QUANT]), a GGUF file or a "
            "folder of safetensors.",
            show_default="the default of models.txt",
        ),
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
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
    home: Annotated[Path, typer.Option(help="Where models are kept.")] = DEFAULT_HOME,
) -> None:
    """Serve a model over OpenAI's Chat Completions API, downloading it first if need be."""
    from toolbound import serve as server  # slow to import, and --help does not need it

    try:
        server.serve(
            model,
            home.expanduser(),
            host,
            port,
            server.Options(threads, ctx, gpu_layers, chat_template, dialect),
        )
    except (SetupError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
