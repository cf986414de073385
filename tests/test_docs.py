"""The manual's Python examples run as they stand."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("example", examples("docs/library.md"), ids=["values", "decoder"])
def test_the_library_examples(example):
    exec(example, {"__name__": "example"})


@pytest.mark.quality
def test_the_readme_example(capable, capsys):
    [example], names = examples("README.md"), {}
    exec(example.replace("http://127.0.0.1:8000", capable.url).replace("model=", "seed=0, model="), names)
    names["client"].close()
    assert '{"order_id": "A-1042"}' in capsys.readouterr().out
