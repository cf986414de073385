"""Renders a model's chat template. It was downloaded, so it runs in a sandbox, within limits."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, ClassVar, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from toolbound.chat.request import RequestError
from toolbound.errors import SetupError
from toolbound_grammars import deadline

Json = Any
GREETING = {"role": "user", "content": "Hello"}
RESERVED = ("messages", "tools", "add_generation_prompt", "bos_token", "eos_token")
RENDER_SECONDS = 5.0
LONGEST_RENDERING = 64 * 2**20
_LARGEST_POWER = 64


class TemplateRefusal(RequestError):
    """The template raised on this conversation."""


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


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "+"})

    def call(self, context: Context, function: Any, /, *arguments: Any, **options: Any) -> Any:
        deadline.check()
        return super().call(context, function, *arguments, **options)

    def is_safe_attribute(self, owner: Any, name: str, value: Any) -> bool:
        """Some templates keep a queue of call ids. All that they can reach was made for this request."""
        return (type(owner) is list and name in ("append", "pop")) or super().is_safe_attribute(
            owner, name, value
        )

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = [len(each) if isinstance(each, str | list | tuple) else each for each in (left, right)]
        if operator == "**":
            is_huge = right > _LARGEST_POWER or abs(left) > LONGEST_RENDERING
        elif all(isinstance(size, int) for size in sizes) and sizes != [left, right]:
            is_huge = (sizes[0] * sizes[1] if operator == "*" else sum(sizes)) > LONGEST_RENDERING
        else:
            is_huge = False
        if is_huge:
            _refuse("it makes too large a value")
        return super().call_binop(context, operator, left, right)


class Template:
    def __init__(self, source: str, bos_text: str, eos_text: str) -> None:
        self.source = source
        environment = _Sandbox(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationBlocks]
        )
        environment.filters["tojson"] = _to_json
        environment.filters["from_json"] = json.loads
        variables = {
            "raise_exception": _refuse,
            "strftime_now": lambda form: datetime.now().strftime(form),
            "bos_token": bos_text,
            "eos_token": eos_text,
        }
        try:
            self._template = environment.from_string(source, variables)
            # Most templates expect None for no tools; those written only for tools loop over it.
            self._no_tools: list[Json] | None = None
            if not self.attempt([GREETING]):
                self._no_tools = []
                self.render([GREETING])
        except (TemplateError, RequestError) as error:
            raise SetupError(f"The chat template does not work: {error}") from None

    def render(
        self,
        messages: list[Json],
        tools: list[Json] | None = None,
        variables: Mapping[str, Json] | None = None,
        prompts_reply: bool = True,
    ) -> str:
        given = {
            "messages": messages,
            "tools": tools or self._no_tools,
            "add_generation_prompt": prompts_reply,
        }
        parts, size = [], 0
        try:
            with deadline.limit(RENDER_SECONDS):
                for count, part in enumerate(self._template.generate({**(variables or {}), **given})):
                    parts.append(part)
                    if (size := size + len(part)) > LONGEST_RENDERING:
                        _refuse("it writes too much")
                    if not count % 1024:
                        deadline.check()
        except TimeoutError:
            raise RequestError("The model's chat template took too long.", "messages") from None
        except Exception as error:  # a template is a program, and can fail in any way
            raise TemplateRefusal(
                f"The model's chat template refused the conversation: {error}", "messages"
            ) from None
        return "".join(parts)

    def attempt(self, *arguments: Any, **options: Any) -> str:
        """Like `render`, but a refusal gives no text."""
        try:
            return self.render(*arguments, **options)
        except TemplateRefusal:
            return ""
