"""How model families write calls. One record drives the grammar, the parser and the history writer."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Dialect:
    """Calls are `section_open call (separator call)* section_close`,
    and a call is `call_open NAME name_close ARGUMENTS call_close`."""

    name: str
    markers: tuple[str, ...]
    """The tags of the frame, which may be single tokens. The first one begins the calls."""
    call_open: str
    name_close: str
    call_close: str
    separator: str
    section_open: str = ""
    section_close: str = ""
    in_template: bool = True
    """Whether the model's own template shows the tools and writes calls and results."""

    def write(self, calls: Iterable[tuple[str, str]]) -> str:
        """The text of calls, given as names and JSON arguments."""
        written = (
            self.call_open + name + self.name_close + arguments + self.call_close for name, arguments in calls
        )
        return self.section_open + self.separator.join(written) + self.section_close


HERMES = Dialect(
    "hermes",
    markers=("<tool_call>", "</tool_call>"),
    call_open='<tool_call>\n{"name": "',
    name_close='", "arguments": ',
    call_close="}\n</tool_call>",
    separator="\n",
)
FALLBACK = Dialect(
    "fallback",
    markers=("<tool_call>", "</tool_call>"),
    section_open="<tool_call>[",
    call_open='{"name": "',
    name_close='", "arguments": ',
    call_close="}",
    separator=", ",
    section_close="]</tool_call>",
    in_template=False,
)
DIALECTS = (HERMES, FALLBACK)
