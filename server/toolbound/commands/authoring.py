"""`toolbound lint` and `toolbound eval`."""

import asyncio
import json
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from rich.progress import track
from rich.table import Table

from toolbound.api.tool_shapes import read_tools
from toolbound.chat.request import RequestError, Tool
from toolbound.chat.tool_prompt import definition
from toolbound.client import ServerError, connect
from toolbound.commands.terminal import notes, output
from toolbound.engine.llama import Model
from toolbound.errors import SetupError
from toolbound.evaluation.cases import Case, Json, read_cases, read_text
from toolbound.evaluation.scoring import Outcome, attempt, comparison, summary
from toolbound.lint import lint
from toolbound.models.store import resolve

_LISTED_FAILURES = 20
_SHARES = ("right_tool", "right_arguments", "invalid_calls", "refused")


def _tools_in(path: Path) -> list[Tool]:
    try:
        tools = read_tools(read_text(path))
    except RequestError as error:
        raise SetupError(f"{path}: {error}") from None
    if not tools:
        raise SetupError(f"{path} holds no tools.")
    return tools


def run_lint(path: Path, model: str | None, home: Path, as_json: bool, is_strict: bool) -> bool:
    """True if the tools pass."""
    tools = _tools_in(path)
    if model:
        with closing(Model(resolve(model, home).path, gpu_layers=0)) as loaded:
            report = lint(tools, loaded.tokenize)
    else:
        report = lint(tools)
    if as_json:
        print(json.dumps(asdict(report), indent=2))
    else:
        table = Table("Tool", "Tokens (estimated)" if report.is_estimate else "Tokens", box=None)
        for name, tokens in [
            *sorted(report.tokens.items(), key=lambda each: -each[1]),
            ("All", sum(report.tokens.values())),
        ]:
            table.add_row(name, f"{tokens:>6}")
        output.print(table, "")
        for each in report.findings:
            subject = ", ".join(each.tools) or "the whole set"
            output.print(
                f"{each.level} [{each.rule}] {subject}: {each.problem}\n    Fix: {each.fix}", soft_wrap=True
            )
        output.print(f"Findings: {len(report.findings)}.")
    return not any(is_strict or each.level == "error" for each in report.findings)


async def _attempts(
    cases: list[Case], tools: Path | None, url: str, key: str | None, options: Json
) -> list[Outcome]:
    given = [definition(tool) for tool in _tools_in(tools)] if tools else []
    if bare := [case.id for case in cases if not (given or case.tools)]:
        raise SetupError(f"The case at {bare[0]} has no `tools`. Give a file of them with --tools.")
    async with connect(url, key) as http:
        return [
            await attempt(http, case, given or case.tools, options)
            for case in track(cases, "Asking", console=notes, transient=True)
        ]


def run_eval(
    path: Path, versions: list[Path], url: str, key: str | None, options: Json, as_json: bool
) -> float:
    """The share of right replies, for the last version of the tools."""
    cases = read_cases(path)
    if len(versions) > 2:
        raise SetupError("Give --tools once, or twice to compare two versions.")
    sets: list[Path | None] = [*versions] or [None]
    try:
        runs = [asyncio.run(_attempts(cases, tools, url, key, options)) for tools in sets]
    except ServerError as error:
        raise SetupError(str(error)) from None
    report: Json = {
        "runs": [{"tools": str(t), **summary(run)} for t, run in zip(versions or [path], runs, strict=True)]
    }
    if runs[1:]:
        report["comparison"] = comparison(*runs)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _print_evaluation(report)
    return sum(each.is_right for each in runs[-1]) / len(cases)


def _print_evaluation(report: Json) -> None:
    def share(each: Json) -> str:
        return f"{each['count']}/{each['of']} ({each['low']:.0%} to {each['high']:.0%})"

    runs = report["runs"]
    table = Table("With 95% intervals", *(Path(run["tools"]).name for run in runs), box=None)
    for name in _SHARES:
        table.add_row(name.replace("_", " ").capitalize(), *(share(run[name]) for run in runs))
    table.add_row(
        "Median seconds", *("{median:.2f} ({low:.2f} to {high:.2f})".format(**run["seconds"]) for run in runs)
    )
    for name in runs[0]["categories"]:
        table.add_row(f"Right in {name}", *(share(run["categories"][name]) for run in runs))
    output.print(table)
    for run in (run for run in runs if run["failures"]):
        output.print(f"\n{run['tools']}", style="bold")
        for each in run["confusions"]:
            output.print("  {count} x expected {expected}, got {called}".format(**each))
        for each in run["failures"][:_LISTED_FAILURES]:
            output.print(
                f"  {each['id']}: expected {json.dumps(each['expected'])}, got {json.dumps(each['got'])}",
                soft_wrap=True,
            )
        if run["failures"][_LISTED_FAILURES:]:
            output.print("  There are more; --json lists them all.")
    if changes := report.get("comparison"):
        verdict = "unlikely to be chance" if changes["p_value"] < 0.05 else "which chance could explain"
        counts = f"fixes {len(changes['fixed'])} cases and breaks {len(changes['broken'])}"
        output.print(f"\nThe second version {counts}, {verdict} (p = {changes['p_value']:.2g}).")
