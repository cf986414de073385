"""The manual's Python examples run as they stand."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("example", examples("docs/library.md"), ids=["values", "decoder"])
def test_the_library_examples(example):
    exec(example, {"__name__": "example"})


@pytest.mark.quality
@pytest.mark.parametrize(
    "example", [each for page in ("README.md", "docs/clients.md", "docs/agent.md") for each in examples(page)]
)
def test_the_examples_that_need_a_server(capable, example):
    program = example.replace("http://127.0.0.1:8000", capable.url)
    environment = os.environ | {"OPENAI_BASE_URL": f"{capable.url}/v1"}
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=environment)
    assert re.search(r"order_id.: .A-1042", ran.stdout), ran.stdout + ran.stderr


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target, _, anchor in (
            each.partition("#") for each in re.findall(r"\]\((?!http)(.*?)\)", page.read_text())
        ):
            linked = page.parent / target if target else page
            assert linked.exists(), (page.name, target)
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [
                re.sub(r"[^\w-]", "", t.lower().replace(" ", "-")) for t in titles
            ], anchor
