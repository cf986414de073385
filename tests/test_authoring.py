"""`toolbound lint` and `toolbound eval`."""

import json

import pytest
from typer.testing import CliRunner

from support import tool
from toolbound.cli import app
from toolbound.evaluation.cases import Call, Case
from toolbound.evaluation.scoring import judged, share

CITY = {"type": "string", "description": "The city."}
WEATHER = tool("get_weather", "Today's temperature and rain in one city.", city=CITY)
FUNCTION = WEATHER["function"]
BARE = {key: value for key, value in FUNCTION.items() if key != "parameters"}


@pytest.fixture
def run(tmp_path):
    def invoke(*arguments):
        """Lists and dictionaries become files, saved as on Windows; a tuple has one value on each line."""
        words = []
        for index, each in enumerate(arguments):
            if not isinstance(each, str):
                text = (
                    "\n\n".join(map(json.dumps, each))
                    if isinstance(each, tuple)
                    else json.dumps(each, indent=1)
                )
                (tmp_path / f"{index}.json").write_text(text + "\n", encoding="utf-8-sig", newline="\r\n")
            words.append(each if isinstance(each, str) else str(tmp_path / f"{index}.json"))
        return CliRunner().invoke(app, words, catch_exceptions=False)

    return invoke


@pytest.mark.parametrize(
    "document",
    [
        [WEATHER],
        {"model": "m", "tools": [{"type": "function"} | FUNCTION]},
        [BARE | {"input_schema": FUNCTION["parameters"]}],
        {"functionDeclarations": [json.loads(json.dumps(FUNCTION).replace('"object"', '"OBJECT"'))]},
        {"jsonrpc": "2.0", "result": {"tools": [BARE | {"inputSchema": FUNCTION["parameters"]}]}},
    ],
)
def test_every_shape_reads_alike(run, document):
    result = run("lint", document, "--json", "--strict")
    assert result.exit_code == 0
    assert json.loads(result.stdout) == {"tokens": {"get_weather": 65}, "is_estimate": True, "findings": []}


@pytest.mark.parametrize(
    ("tools", "rule", "status"),
    [
        ([tool("f")], "no-description", 1),
        ([tool("read_page", "Reads a page.")], "vague", 0),
        (
            [
                tool(
                    "f",
                    FUNCTION["description"],
                    rows={"description": "d", "items": {"properties": {"n": {}}}},
                )
            ],
            "undescribed",
            0,
        ),
        ([WEATHER, tool("get_city_weather", FUNCTION["description"])], "twins", 0),
        ([WEATHER, WEATHER], "same-name", 1),
        (
            [
                tool(f"f{letter * 3}", f"{letter}a {letter}b {letter}c {letter}d")
                for letter in "bcdfghjklmnpqrstvwxyz"
            ],
            "too-many",
            0,
        ),
        ([tool("f", "Fine.", n={"type": "integer", "minimum": 2, "maximum": 1})], "unusable", 1),
    ],
)
def test_each_finding_and_its_exit_status(run, tools, rule, status):
    result = run("lint", tools, "--json")
    [finding] = json.loads(result.stdout)["findings"]
    assert (finding["rule"], result.exit_code, run("lint", tools, "--strict").exit_code) == (rule, status, 1)
    assert finding["fix"] in run("lint", tools).stdout


def test_real_tools_get_few_findings_and_a_close_estimate(run, shared, small_model):
    path = str(shared / "data/github-mcp-tools.json")
    rough, exact = (
        json.loads(run("lint", path, "--json", *more).stdout)
        for more in ((), ("--model", str(small_model.path)))
    )
    assert len(rough["findings"]) < len(rough["tokens"]) / 5
    assert sum(rough["tokens"].values()) == pytest.approx(sum(exact["tokens"].values()), rel=0.1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("lint", [{"function": {}}]), "Tool 1: function.name: Field required"),
        (("lint", ([1], [2])), "not valid JSON"),
        (
            ("eval", ({"question": "Hi", "tool": "f"}, {"question": "Hi"})),
            "line 3: a case needs either `tool` or",
        ),
        (("eval", ({"question": "Hi", "tool": "f"},)), "--tools"),
    ],
)
def test_a_bad_file_is_one_line(run, arguments, cause):
    result = run(*arguments)
    assert result.exit_code == 1 and cause in result.stderr and result.stderr.count("\n") == 1


def test_scoring():
    case = Case(question="?", answers=[{"f": {"a": [1, 2], "b": ["New York", ""]}}, {"f": {"a": 1}}])
    one, two = Call("f", {"a": 1}), Call("f", {"a": 2.0, "b": "new york."})
    assert case.is_right([one, two]) and case.is_right([two, one]) and case.is_right([one, one])
    for wrong in ([one], [two, two], [one, Call("f", {"a": True})], [one, Call("f", {"a": 1, "c": 1})]):
        assert not case.is_right(wrong)
    assert Case(question="?", answers=[]).is_right([]) and not Case(question="?", tool=[]).is_right([one])
    validity = [
        judged(case, [WEATHER], [call], 0).is_valid
        for call in (Call("get_weather", {"city": "x"}), Call("get_weather", {}), one)
    ]
    assert validity == [True, False, False]
    assert share(8, 10) == pytest.approx({"count": 8, "of": 10, "low": 0.490, "high": 0.943}, abs=0.001)


def test_two_versions_are_compared(run, server):
    other = tool("get_time", "The clock.")
    server.script(
        lambda prompt: server.write(
            ("get_weather", '{"city": "Oslo"}') if "rain" in prompt else ("get_time", "{}")
        )
    )
    cases = tuple(
        {"question": f"Oslo {n}?", "answers": [{"get_weather": {"city": "Oslo"}}]} for n in range(6)
    )
    vague = [tool("get_weather", "Data.", city=CITY), other]
    common = ("eval", cases, "--url", f"{server.url}/v1", "--tools", vague)
    report = json.loads(run(*common, "--tools", [WEATHER, other], "--json").stdout)
    assert [each["right_arguments"]["count"] for each in report["runs"]] == [0, 6]
    assert report["runs"][0]["confusions"] == [{"expected": "get_weather", "called": "get_time", "count": 6}]
    assert (len(report["comparison"]["fixed"]), report["comparison"]["p_value"]) == (6, 1 / 32)
    result = run(*common, "--at-least", "0.5")
    assert result.exit_code == 1 and "6 x expected get_weather, got get_time" in result.stdout


def test_a_description_without_spaces_is_not_vague(run):
    assert run("lint", [tool("f", "查询一个城市今天的天气")], "--strict").exit_code == 0
