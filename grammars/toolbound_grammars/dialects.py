"""How model families write calls. One record drives the grammar, the parser and the history writer."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from toolbound_grammars.syntax import GEMMA, JSON, PYTHON, RAW_PYTHON_CALL, Syntax, tagged, with_cdata

ID, INDEX = "\ue000", "\ue001"
"""Stand in a frame for a call's id and for its number."""
VARIABLES = {ID: "[A-Za-z0-9]{9}", INDEX: "[0-9]{1,4}"}
TAG = re.compile(r"<[^<>]+>|\[/?[A-Z_]+\]")


def nine_characters(index: int) -> str:
    """The one kind of call id that every template takes."""
    return f"call{index + 1:05}"


@dataclass(frozen=True)
class Dialect:
    """Calls are `opening CALL (between CALL)* closing`, and a call is `NAME name_close ARGUMENTS`."""

    name: str
    opening: str
    name_close: str
    between: str | None
    """None where a turn holds one call."""
    closing: str
    syntax: Syntax = JSON
    other_heads: tuple[tuple[str, str], ...] = ()
    """Further pairs of `opening` and `name_close` that the models write."""
    declining: str = ""
    """What follows the marker when the model has no call to make after all."""
    names_in_ids: bool = False
    """Whether a call's id is `functions.NAME:INDEX`."""
    in_template: bool = True
    """Whether the model's own template writes calls and results."""

    @cached_property
    def heads(self) -> tuple[tuple[str, str], ...]:
        return ((self.opening, self.name_close), *self.other_heads)

    @cached_property
    def marker(self) -> str | None:
        """What begins the calls amid text. Without one, calls can only be the whole reply."""
        opening = self.opening.lstrip()
        if tag := TAG.match(opening):
            return tag[0]
        return opening if opening.startswith("<") else None

    @cached_property
    def markup(self) -> tuple[str, ...]:
        """Tags that may not stand in text."""
        ends = TAG.findall(self.syntax.close + self.closing)[-1:]
        return (self.marker, *ends) if self.marker else ()

    @cached_property
    def name_ends(self) -> tuple[str, ...]:
        """What may follow a name."""
        syntax = self.syntax
        arguments = (syntax.open,) if syntax.open else (syntax.keys[0].open, syntax.close)
        return tuple(close for _, close in self.heads if close) or arguments

    def call_id(self, name: str, index: int) -> str:
        return f"functions.{name}:{index}" if self.names_in_ids else nine_characters(index)

    def write(self, calls: Iterable[tuple[str, str]]) -> str:
        """The text of calls, given as names and JSON arguments."""
        text, count = "", 0
        for count, (name, arguments) in enumerate(calls, 1):
            lead = self.opening if count == 1 else self.between or self.closing + "\n" + self.opening
            text += filled(lead, count - 2, count - 1) + name + filled(self.name_close, count - 1, count - 1)
            text += arguments if self.syntax is JSON else self.syntax.write(json.loads(arguments))
        if not count:
            return (self.marker or "") + self.declining
        return text + filled(self.closing, count - 1, count - 1)


def filled(frame: str, id_index: int, index: int) -> str:
    return frame.replace(ID, nine_characters(max(id_index, 0))).replace(INDEX, str(index))


def _repeated(
    name: str, opening: str, name_close: str, closing: str, separator: str, syntax: Syntax = JSON
) -> Dialect:
    return Dialect(name, opening, name_close, closing + separator + opening, closing, syntax)


_NAMED, _ARGUMENTS = '{"name": "', '", "arguments": '
_DSML = "\uff5cDSML\uff5c"


def _deepseek(words: str) -> str:
    return "<\uff5c" + words.replace(" ", "\u2581") + "\uff5c>"


HERMES = _repeated("hermes", "<tool_call>\n" + _NAMED, _ARGUMENTS, "}\n</tool_call>", "\n")
FALLBACK = Dialect(
    "fallback",
    "<tool_call>[" + _NAMED,
    _ARGUMENTS,
    "}, " + _NAMED,
    "}]</tool_call>",
    declining="[]</tool_call>",
    in_template=False,
)
DIALECTS = (
    HERMES,
    Dialect("llama3", _NAMED, '", "parameters": ', None, "}"),
    Dialect(
        "mistral-array",
        "[TOOL_CALLS][" + _NAMED,
        _ARGUMENTS,
        f', "id": "{ID}"}}, {_NAMED}',
        f', "id": "{ID}"}}]',
    ),
    _repeated("mistral-args", "[TOOL_CALLS]", "[ARGS]", "", ""),
    Dialect(
        "deepseek-v3.1",
        _deepseek("tool calls begin") + _deepseek("tool call begin"),
        _deepseek("tool sep"),
        _deepseek("tool call end") + _deepseek("tool call begin"),
        _deepseek("tool call end") + _deepseek("tool calls end"),
    ),
    Dialect(
        "kimi-k2",
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.",
        f":{INDEX}<|tool_call_argument_begin|>",
        "<|tool_call_end|><|tool_call_begin|>functions.",
        "<|tool_call_end|><|tool_calls_section_end|>",
        names_in_ids=True,
    ),
    Dialect(
        "gpt-oss",
        " to=functions.",
        "<|channel|>commentary json<|message|>",
        None,
        "",
        other_heads=(
            (" to=functions.", "<|channel|>commentary <|constrain|>json<|message|>"),
            ("<|channel|>commentary to=functions.", " <|constrain|>json<|message|>"),
            ("<|channel|>commentary to=functions.", " json<|message|>"),
        ),
    ),
    _repeated(
        "qwen-xml",
        "<tool_call>\n<function=",
        ">",
        "\n</tool_call>",
        "\n",
        tagged(("\n<parameter=", ">\n"), "\n</parameter>", "\n</function>"),
    ),
    _repeated(
        "glm",
        "<tool_call>",
        "",
        "",
        "",
        tagged(("<arg_key>", "</arg_key><arg_value>"), "</arg_value>", "</tool_call>"),
    ),
    Dialect(
        "dsml",
        f'\n\n<{_DSML}function_calls>\n<{_DSML}invoke name="',
        '">',
        f'\n<{_DSML}invoke name="',
        f"\n</{_DSML}function_calls>",
        tagged(
            (f'\n<{_DSML}parameter name="', '" string="'),
            f"</{_DSML}parameter>",
            f"\n</{_DSML}invoke>",
            opens=('true">', 'false">'),
        ),
    ),
    Dialect(
        "minimax-m2",
        '\n<minimax:tool_call>\n<invoke name="',
        '">',
        '\n<invoke name="',
        "\n</minimax:tool_call>",
        tagged(('\n<parameter name="', '">'), "</parameter>", "\n</invoke>"),
    ),
    _repeated(
        "minicpm5",
        '<function name="',
        '">',
        "",
        "\n",
        with_cdata(tagged(('<param name="', '">'), "</param>", "</function>", inner=PYTHON)),
    ),
    _repeated("gemma4", "<|tool_call>call:", "", "<tool_call|>", "", GEMMA),
    Dialect("pythonic", "<|tool_call_start|>[", "", ", ", "]<|tool_call_end|>", RAW_PYTHON_CALL),
    FALLBACK,
)
