"""Renders a model's chat template, and finds its dialect by probing it."""

import json
from datetime import datetime
from typing import Any, ClassVar, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from toolbound.chat.request import RequestError
from toolbound.errors import SetupError
from toolbound_grammars import DIALECTS, FALLBACK, Dialect

Json = Any
_GREETING = {"role": "user", "content": "Hello"}


class _GenerationBlocks(Extension):
    """`{% generation %}` marks text for training, and means nothing here."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Json, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter sorts keys and escapes for HTML, which is not what models were trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class Template:
    def __init__(self, source: str, bos_text: str, eos_text: str) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationBlocks]
        )
        environment.filters["tojson"] = _to_json
        variables = {
            "raise_exception": _refuse,
            "strftime_now": lambda form: datetime.now().strftime(form),
            "bos_token": bos_text,
            "eos_token": eos_text,
            "enable_thinking": False,
        }
        try:
            self._template = environment.from_string(source, variables)
            # Most templates expect None for no tools; those written only for tools loop over it.
            self._no_tools: list[Json] | None = None
            if not self._try([_GREETING]):
                self._no_tools = []
                self.render([_GREETING])
        except (TemplateError, RequestError) as error:
            raise SetupError(f"The chat template does not work: {error}") from None
        self.dialect = self._probe()
        self.has_system_role = "probe_rule" in self._try(
            [{"role": "system", "content": "probe_rule"}, _GREETING]
        )

    def render(self, messages: list[Json], tools: list[Json] | None = None) -> str:
        try:
            return self._template.render(
                messages=messages, tools=tools or self._no_tools, add_generation_prompt=True
            )
        except Exception as error:  # a template is a program, and can fail in any way
            raise RequestError(
                f"The model's chat template refused the conversation: {error}", "messages"
            ) from None

    def _try(self, messages: list[Json], tools: list[Json] | None = None) -> str:
        try:
            return self.render(messages, tools)
        except RequestError:
            return ""

    def _probe(self) -> Dialect:
        """The dialect whose writer agrees with the template on a call, if tools and results show too."""
        # A type list and no description, because a template that fails on those cannot carry real tools.
        parameters = {"type": "object", "properties": {"n": {"type": ["integer", "null"]}}}
        tool = {"name": "probe_tool", "description": "probe_purpose", "parameters": parameters}
        call = {
            "id": "call00001",
            "type": "function",
            "function": {"name": "probe_tool", "arguments": {"n": 1}},
        }
        messages = [
            _GREETING,
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "call00001", "name": "probe_tool", "content": "probe_result"},
        ]
        text = self._try(messages, [{"type": "function", "function": tool}])
        if "probe_purpose" in text and "probe_result" in text:
            for dialect in DIALECTS:
                if dialect.in_template and dialect.write([("probe_tool", '{"n": 1}')]) in text:
                    return dialect
        return FALLBACK
