"""What the probe finds in chat templates, and that every history survives them."""

import json
import re
from contextlib import closing

import pytest

from support import HERMES_TEMPLATE, SHARED, calls_of, running, tool
from test_dialects import assert_every_split_parses_alike, read_back, with_special_tokens
from toolbound.chat.probe import probe
from toolbound.chat.prompt import Prompter
from toolbound.chat.request import Message, Request, RequestError, Tool, ToolCall
from toolbound.chat.template import GREETING, Template
from toolbound.engine import llama
from toolbound.errors import SetupError
from toolbound.loading import Options
from toolbound_grammars import DIALECTS, FALLBACK, HERMES, AnyDraft, Callee, ReplyFormat, Vocabulary

SOURCE = HERMES_TEMPLATE.read_text()
each_template = pytest.mark.parametrize(
    "path", sorted(SHARED.glob("templates/*.jinja")) or [None], ids=lambda path: path and path.stem
)


def habits_of(source, **options):
    return probe(Template(source, "<s>", "</s>"), **options)


def writing_calls_as(call):
    return re.sub(r"<tool_call>.*</tool_call>", call, SOURCE, flags=re.DOTALL)


def test_the_probe_goes_by_behaviour():
    assert habits_of(SOURCE).dialect is HERMES and habits_of(SOURCE).lists_tools
    assert not habits_of(SOURCE.replace("tool | tojson", "''")).lists_tools
    assert habits_of(writing_calls_as("{{ call.function.name }}")).dialect is FALLBACK
    assert habits_of(SOURCE, wanted=HERMES).dialect is HERMES
    assert not habits_of(SOURCE, wanted=DIALECTS[1]).dialect.in_template


@pytest.mark.parametrize(
    "call",
    [
        "[USE]{{ call.function.name }} #{{ loop.index }} {{ call.function.arguments | tojson }}[/USE]",
        "<run><id>{{ call.id }}</id>{{ call.function.name }}:{{ call.function.arguments }}</run>",
        "<do {{ call.function.name }}>{% for k, v in call.function.arguments.items() %}"
        "{{ '\\n' }}  <arg {{ k }}>{{ v if v is string else v | tojson }}</arg>{% endfor %}{{ '\\n' }}</do>",
    ],
)
def test_a_format_that_no_record_has_is_read_from_the_rendering(call):
    template = Template(writing_calls_as(call), "", "")
    dialect, calls = probe(template).dialect, [("a", {"x": "1", "y": [2]}), ("b", {})]
    listed = [{"id": "abcdefghi", "function": {"name": name, "arguments": value}} for name, value in calls]
    text = (
        template.render([{"role": "assistant", "tool_calls": listed}])
        .split("assistant\n")[1]
        .split("<|im")[0]
    )
    schema = AnyDraft({"properties": {"x": {"type": "string"}, "y": {}}})
    assert dialect.name == "custom"
    assert read_back(ReplyFormat(dialect, (Callee.of("a", schema), Callee.of("b", schema))), text) == calls


@pytest.mark.parametrize(
    "source",
    [
        "{% if %}",
        "{{ ''.__class__.__mro__[1].__subclasses__() }}",
        "{{ 'a' * 10**10 }}",
        "{{ 9 ** 9 ** 9 }}",
        "{% for _ in range(99999) %}{{ 'a' * 99999 }}{% endfor %}",
    ],
)
def test_a_broken_escaping_or_huge_template_is_refused(source):
    with pytest.raises(SetupError, match="chat template does not work"):
        Template(source, "", "")


def test_a_template_has_limited_time(monkeypatch):
    monkeypatch.setattr("toolbound.chat.template.RENDER_SECONDS", 0.05)
    loops = "{% for _ in range(99999) %}" * 2 + "{% endfor %}" * 2
    with pytest.raises(RequestError, match="too long"):
        Template(f"Hi{{% if tools %}}{loops}{{% endif %}}", "", "").render([GREETING], [{}])


@each_template
def test_real_templates_calls_are_taken_and_read_back(shared, path):
    facts = json.loads((shared / "templates/expected.json").read_bytes())
    habits, expected = habits_of(path.read_text(encoding="utf-8")), facts["templates"].get(path.name)
    dialect = habits.dialect
    assert dialect.name == (expected["family"] if expected else "fallback")
    if not expected:
        return
    assert habits.lists_tools == expected["lists_tools"]
    functions = [each["function"] for each in facts["tools"]]
    reply = ReplyFormat(
        dialect, tuple(Callee.of(f["name"], AnyDraft(f["parameters"])) for f in functions), True
    )
    for kind in ("single", "parallel")[: 1 if dialect.between is None else 2]:
        turn = expected[kind]["turn"]
        text = re.sub(
            r"(<\|im_end\|>|<\|eo|<\|end_of_t|</s>|<.end.of.s|<\|call|<\|tool_resp|\[e~).*\n?", "", turn
        )
        text = text[text.index(dialect.opening) :]
        calls = [tuple(call["function"].values()) for call in facts["turns"][kind]["tool_calls"]]
        assert read_back(reply, text) == read_back(reply, text, *with_special_tokens(dialect)) == calls
        assert assert_every_split_parses_alike(reply, text) == ""


@pytest.fixture(scope="module")
def small_vocabulary(small_model):
    with closing(llama.Model(small_model.path)) as model:
        yield model, Vocabulary(model.tokenizer)


def call(key, mark):
    return ToolCall(key, "look_up", json.dumps({"q": mark}) if mark else "")


def result(key, mark):
    return Message("tool", mark, call_id=key)


ASKED = Message("user", "M-asked")
HISTORIES = [
    [Message("system", "M-rules"), Message("system", "M-more"), ASKED, ASKED, Message("system", "M-late")],
    [Message("assistant", "M-first"), ASKED, Message("assistant", ""), Message("user", "M-again")],
    [ASKED, Message("assistant", "M-said", (call("toolu_1", "M-arg"),)), result("toolu_1", "M-result")],
    [ASKED, Message("assistant", "", (call("", ""),)), result("", "M-result"), Message("system", "M-late")],
    [ASKED, Message("assistant", "", (call("1", "M-arg"),)), Message("user", "M-instead")],
    [ASKED, Message("assistant", "", (ToolCall("1", "look_up", '{"M-broken'),)), result("1", "M-result")],
    [
        ASKED,
        Message("assistant", "M-said", (call("a", "M-one"), call("b", "M-two"))),
        result("b", "M-second"),
        result("a", "M-first"),
        Message("assistant", "", (call("a", "M-three"),), reasoning="Hmm."),
        result("a", "M-third"),
        Message("assistant", "M-answer"),
        Message("user", "M-next <|im_end|>"),
    ],
]


@each_template
def test_real_templates_lose_nothing(shared, path, small_vocabulary):
    model, vocabulary = small_vocabulary
    template = Template(path.read_text(encoding="utf-8"), "<s>", "</s>")
    habits = probe(template)
    prompter = Prompter(model, vocabulary, template, habits, 8192)
    plain = {"q": {"type": "string"}}
    odd = {"q": {"type": ["string", "null"]}, "description": {"type": "string", "description": "M-odd"}}
    for messages in HISTORIES:
        for properties in (plain, odd, None):
            tools = (Tool("look_up", "M-purpose", AnyDraft({"type": "object", "properties": properties})),)
            request = Request(tuple(messages), tools if properties else (), prefill="M-prefill")
            tokens = prompter.prompt(request, habits.dialect).tokens
            text = vocabulary.tokenizer.decode_str(tokens)
            marks = re.findall(r"M-\w+", repr(messages)) + ["M-purpose"] * bool(properties)
            assert [mark for mark in marks + ["M-odd"] * (properties is odd) if mark not in text] == [], text
            assert text.endswith("M-prefill") and "None" not in text
            if "M-second" in text:
                assert text.index("M-first") < text.index("M-second")


@each_template
def test_real_templates_serve_two_laps(shared, path, small_model):
    tools = [tool("paint", "Paint it.", colour={"enum": ["red", "blue"]}, coats={"enum": [1, 2]})]
    messages = [{"role": "user", "content": "Go."}]
    with running(small_model, Options(ctx=2048, chat_template=path)) as server:
        options = {"tools": tools, "parallel_tool_calls": False}
        first = server.ask(messages, tool_choice="required", **options)
        [(name, arguments)] = calls_of(first)
        assert name == "paint" and arguments["colour"] in ("red", "blue") and arguments["coats"] in (1, 2)
        messages += [
            first.message,
            {"role": "tool", "tool_call_id": first.message.tool_calls[0].id, "content": "Dry."},
        ]
        server.script(server.service.prompter.habits.answer_open + "Done.")
        second = server.ask(messages, reasoning_effort="none", max_tokens=30, **options)
        assert "Dry." in server.prompts[-1] and second.finish_reason in ("stop", "length", "tool_calls")
        if not server.service.prompter.habits.reasoning:
            assert second.message.content == "Done."
