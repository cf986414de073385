"""Times compiling a tool set for a model's vocabulary: new, repeated, and at ten times the size."""

import json
import statistics
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from toolbound.cli import DEFAULT_HOME
from toolbound.engine.llama import Model
from toolbound.models.store import resolve
from toolbound_grammars import FALLBACK, AnyDraft, Callee, ReplyFormat, Vocabulary


def milliseconds(functions: list[Any], vocabulary: Vocabulary, run: str, copies: int) -> float:
    """Each run's schemas carry its name, so that only a repeated run finds them compiled."""
    start = time.perf_counter()
    callees = tuple(
        Callee.of(f"{each['name']}{copy}", AnyDraft(each["parameters"] | {"$comment": f"{run} {copy}"}))
        for copy in range(copies)
        for each in functions
    )
    ReplyFormat(FALLBACK, callees).matcher(vocabulary)
    return 1000 * (time.perf_counter() - start)


def main(
    tools: Annotated[Path, typer.Argument(help="A JSON list of tools in OpenAI's shape.")],
    model: str = "smollm2-135m-instruct",
    home: Annotated[Path, typer.Option(envvar="TOOLBOUND_HOME")] = DEFAULT_HOME,
) -> None:
    functions = [tool["function"] for tool in json.loads(tools.read_bytes())]
    vocabulary = Vocabulary(Model(resolve(model, home).path).tokenizer)
    for copies in (1, 10):
        runs = [
            [milliseconds(functions, vocabulary, f"{copies} {run}", copies) for _ in range(2)]
            for run in range(5)
        ]
        new, repeated = map(statistics.median, zip(*runs, strict=True))
        print(f"{copies * len(functions)} tools: {new:.0f} ms new, {repeated:.0f} ms repeated (medians of 5)")


if __name__ == "__main__":
    typer.run(main)
