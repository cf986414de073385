"""Milliseconds for a pass of 1 to 32 tokens, on a GGUF file or else on tiny random weights."""

import sys
import tempfile
import timeit
from importlib import import_module
from pathlib import Path

from toolbound.engine import llama
from toolbound.engine.machine import usable_cores

_CONTEXT = 500


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = (
            Path(sys.argv[1])
            if sys.argv[1:]
            else import_module("tiny_models").write(Path(folder, "m.gguf"), "llama")
        )
        context = llama.Context(llama.Model(path), 1024, 1, usable_cores())
        context.evaluate([llama.Span(0, 0, [10] * _CONTEXT, 1)])
        print("On", " and ".join(llama.gpu_names()) or "the CPU")
        for size in range(1, 33):
            span = llama.Span(0, _CONTEXT, [10] * size, size)
            times = timeit.repeat(
                lambda: context.evaluate([span]), lambda: context.cut(0, _CONTEXT), repeat=5, number=1
            )
            print(f"{size:2}: {1000 * min(times):.2f} ms")


if __name__ == "__main__":
    main()
