"""Which dialect a chat template is found to speak."""

import json

import pytest

from support import HERMES_TEMPLATE
from toolbound.chat import history
from toolbound.chat.request import Message, Tool, ToolCall
from toolbound.chat.template import Template
from toolbound.errors import SetupError
from toolbound_grammars import FALLBACK, HERMES, AnyDraft


def test_the_probe_goes_by_behaviour():
    source = HERMES_TEMPLATE.read_text()
    assert Template(source, "", "").dialect is HERMES
    assert Template(source.replace('"arguments"', '"parameters"'), "", "").dialect is FALLBACK
    assert Template(source.replace("tool | tojson", "''"), "", "").dialect is FALLBACK


@pytest.mark.parametrize("source", ["{% if %}", "{{ ''.__class__.__mro__[1].__subclasses__() }}"])
def test_a_broken_or_escaping_template_is_refused(source):
    with pytest.raises(SetupError, match="chat template does not work"):
        Template(source, "", "")


def test_real_templates_get_hermes_or_the_fallback_and_lose_nothing(shared):
    expected = json.loads((shared / "templates/expected.json").read_bytes())["templates"]
    tools = [
        Tool(
            "look_up",
            "MARK-purpose",
            AnyDraft({"type": "object", "properties": {"q": {"type": ["string", "null"]}}}),
        )
    ]
    messages = [
        Message("system", "MARK-rules"),
        Message("user", "MARK-question"),
        Message("assistant", "", (ToolCall("1", "look_up", '{"q": "MARK-argument"}'),)),
        Message("tool", "MARK-result", call_id="1"),
        Message("system", "MARK-late"),
    ]
    paths = list((shared / "templates").glob("*.jinja"))
    assert len(paths) >= 29
    for path in paths:
        name, template = path.name, Template(path.read_text(encoding="utf-8"), "<s>", "</s>")
        # Hermes 3's own template cannot render a nullable parameter.
        is_hermes = expected.get(name, {}).get("family") == "hermes" and "Hermes-3" not in name
        assert template.dialect is (HERMES if is_hermes else FALLBACK), name
        text = history.render(template, messages, tools, lambda value: value)
        for mark in ("purpose", "rules", "question", "argument", "result", "late"):
            assert f"MARK-{mark}" in text, (name, mark)
