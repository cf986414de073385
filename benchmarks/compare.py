"""Runs Toolbound against llama-server on the same file and threads, and writes the table and the chart."""

import json
import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from matplotlib.figure import Figure

import accuracy
import planning
import workloads
from sides import Bench
from toolbound.cli import DEFAULT_HOME
from toolbound.engine.machine import usable_cores
from toolbound.evaluation.cases import Case, read_cases
from toolbound.models.store import resolve
from workloads import Row

HERE = Path(__file__).parent
CORES = usable_cores()


def _ratios(row: Row) -> tuple[float, float, float]:
    ratios = [peer / own for own, peer in row.pairs]
    low, middle, high = statistics.quantiles(ratios, n=4, method="inclusive") if ratios[1:] else ratios * 3
    return low, middle, high


def _line(row: Row) -> str:
    if not row.pairs:
        return f"| {row.work} | 0 | | | | | No case in which both made the same calls |"
    (low, middle, high), (own, peer) = _ratios(row), map(statistics.median, zip(*row.pairs, strict=True))
    spread = f" ({low:.2f} to {high:.2f})" * bool(row.pairs[1:])
    verdict = (
        "" if row.target is None else f"{row.target:g}x, {'met' if middle >= row.target else '**missed**'}"
    )
    cells = [
        row.work,
        len(row.pairs),
        f"{own:.2f} s",
        f"{peer:.2f} s",
        f"{middle:.2f}x{spread}",
        verdict,
        row.note,
    ]
    return f"| {' | '.join(map(str, cells))} |"


def _chart(rows: list[Row], path: Path) -> None:
    rows = [row for row in reversed(rows) if row.pairs and row.target and not row.work.startswith("…")]
    figure = Figure((8, 0.42 * len(rows) + 1), layout="constrained")
    axes, ratios = figure.subplots(), [_ratios(row) for row in rows]
    names, middles = [row.work for row in rows], [middle for _, middle, _ in ratios]
    reach = [[middle - low for low, middle, _ in ratios], [high - middle for _, middle, high in ratios]]
    bars = axes.barh(
        names, [middle - 1 for middle in middles], left=1, xerr=reach, color="#3b78d8", height=0.6
    )
    axes.bar_label(bars, [f" {middle:.2f}x" for middle in middles])
    axes.set(
        xscale="log",
        xlim=(0.7, 1.6 * max(middles)),
        xlabel="Times as fast as llama-server (median and quartiles)",
    )
    axes.set_xticks([1, 2, 5, 10], ["1", "2", "5", "10"])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def _score(bench: Bench, cases: list[Case], values: list[Path]) -> None:
    for name, start in (("Toolbound", bench.ours), ("llama-server", bench.peer)):
        with start() as side:
            for path in values:
                lines = path.read_text(encoding="utf-8-sig").splitlines()
                verdicts = accuracy.values(side, [json.loads(line) for line in lines if line.strip()])
                print(name, path, json.dumps(verdicts), flush=True)
            if cases:
                print(name, json.dumps(accuracy.calls(side, cases)), flush=True)


def main(
    llama_server: Annotated[Path, typer.Option(exists=True, help="The llama-server program.")],
    cases: Annotated[Path, typer.Option(exists=True, help="Cases as `toolbound eval` takes them.")] = HERE
    / "cases.jsonl",
    skip: Annotated[int, typer.Option(help="Cases to pass over first.")] = 0,
    limit: int = 60,
    many_tools: Annotated[Path | None, typer.Option(exists=True, help="A large list of tools.")] = None,
    scores: Annotated[
        bool, typer.Option("--accuracy", help="Score both servers on the cases instead of timing them.")
    ] = False,
    model: Annotated[str, typer.Option(help="The model for --accuracy.")] = "smollm2-1.7b-instruct",
    values: Annotated[
        list[Path] | None,
        typer.Option(exists=True, help="With --accuracy, cases like those of values.jsonl."),
    ] = None,
    threads: int = CORES,
    out: Annotated[Path, typer.Option(help="Where speed.md and speed.png go.")] = HERE.parent / "docs",
    home: Annotated[Path, typer.Option(envvar="TOOLBOUND_HOME")] = DEFAULT_HOME,
) -> None:
    chosen = read_cases(cases)[skip:]
    if scores:
        weights = resolve(model, home).path
        _score(
            Bench(llama_server, weights, threads, "smollm2" in model.lower()), chosen[:limit], values or []
        )
        return
    large, small = (resolve(f"smollm2-{size}-instruct", home) for size in ("1.7b", "135m"))
    bench = Bench(llama_server, large.path, threads)
    single = [case for case in chosen if len(case.expected_names) == 1][:limit]
    tools = json.loads(many_tools.read_bytes()) if many_tools else []

    def measured() -> Iterator[Row]:
        yield from workloads.one_call(bench, single)
        yield from workloads.small_model(replace(bench, weights=small.path), single)
        yield from workloads.copying(bench)
        yield from workloads.eight_clients(bench)
        yield from workloads.restart(bench, tools[:15]) if tools else ()
        yield from workloads.conversation(bench)

    rows = []
    for row in measured():
        rows.append(row)
        print(_line(row), flush=True)
    lines = [
        "# Speed\n\nWritten by `make benchmark`. [Benchmarks](benchmarks.md) has the method.\n",
        "![The ratios of the table](speed.png)\n",
        "| Work | Runs | Toolbound | llama-server | Ratio (quartiles) | Target | Notes |",
        "|---" * 7 + "|",
        *map(_line, rows),
        *(["\n## Before the model\n", *planning.table(small, tools)] if tools else []),
    ]
    (out / "speed.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    _chart(rows, out / "speed.png")


if __name__ == "__main__":
    typer.run(main)
