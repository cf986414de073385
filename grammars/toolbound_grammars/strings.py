"""JSON strings within lengths, patterns and formats, as Lark."""

import json
from dataclasses import dataclass
from functools import lru_cache

from llguidance import LLMatcher

from toolbound_grammars import deadline
from toolbound_grammars.patterns import Pattern, any_character, quoted
from toolbound_grammars.vocabulary import byte_vocabulary

_HEX = "[0-9a-fA-F]"
_CHARACTER = (
    r'(?:[^"\\\x00-\x1f]|\\["\\\x2fbfnrt]'
    rf"|\\u(?:[0-9a-cA-Ce-fE-F]{_HEX}{{3}}|[dD][0-7]{_HEX}{{2}}|[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}))"
)
_MOST_EXCLUDED = 256  # further strings are left to the reader
_LONGEST = 100_000  # a larger bound is left to the reader
_LLGUIDANCE_FORMATS = {
    "date-time",
    "time",
    "date",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "uuid",
    "uri",
}
# Outlines of the other formats, to keep a weak model near them. The reader has the last word.
_URI_CHARACTER = r"[\w\-.~:/?#\[\]@!$&'()*+,;=]|%[\da-fA-F]{2}"
_POINTER = "(?:/(?:[^~/]|~[01])*)*"
_FORMAT_OUTLINES = {
    "uri-reference": Pattern(rf"^(?:{_URI_CHARACTER})*$"),
    "iri-reference": Pattern(rf"^(?:{_URI_CHARACTER}|[^\0-\x7f])*$"),
    "iri": Pattern(rf"^[A-Za-z][A-Za-z\d+.-]*:(?:{_URI_CHARACTER}|[^\0-\x7f])*$"),
    "idn-email": Pattern(r"^[^\s@]+@[^\s@]+$"),
    "idn-hostname": Pattern(r"^[^\0-,/:-@\[-`{-\x7f]+$"),
    "json-pointer": Pattern(f"^{_POINTER}$"),
    "relative-json-pointer": Pattern(rf"^(?:0|[1-9]\d*)(?:#|{_POINTER})$"),
}


def literal(text: str) -> str:
    """A Lark string."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True)
class Text:
    least: int = 0
    most: int | None = None
    matching: tuple[Pattern, ...] = ()
    not_matching: tuple[Pattern, ...] = ()
    other_than: tuple[str, ...] = ()
    formats: tuple[str, ...] = ()

    @property
    def is_patterned(self) -> bool:
        known = (name in _LLGUIDANCE_FORMATS or name in _FORMAT_OUTLINES for name in self.formats)
        return bool(self.matching or self.not_matching) or any(known)

    def lark(self) -> str | None:
        """A terminal's expression or a `%json` block; None if no string fits."""
        if self.most is not None and self.least > self.most:
            return None
        least, most = min(self.least, _LONGEST), self.most if (self.most or 0) <= _LONGEST else None
        repeat = f"{{{least},{'' if most is None else most}}}" if least or most is not None else "*"
        unpatterned = f'/"{_CHARACTER}{repeat}"/'
        spelled = " | ".join(literal(to_json(text)) for text in self.other_than[:_MOST_EXCLUDED])
        unwanted = f" & ~({spelled})" if spelled else ""
        if not self.is_patterned:
            return unpatterned + unwanted
        native = next((name for name in self.formats if name in _LLGUIDANCE_FORMATS), None)
        if native and not self.matching:
            schema = {"type": "string", "format": native, "minLength": least}
            schema |= {"x-guidance": {"whitespace_flexible": False}} | (
                {} if most is None else {"maxLength": most}
            )
            expression = "%json " + json.dumps(schema)
        else:
            expression = f'("\\"" ({" & ".join(self._content(repeat))}) "\\""){unwanted}'
        match _has_text(expression):
            case None:
                return unpatterned + unwanted
            case found:
                return expression if found else None

    def _content(self, repeat: str) -> list[str]:
        outlines = [_FORMAT_OUTLINES[name] for name in self.formats if name in _FORMAT_OUTLINES]
        parts = [f"/{any_character(quoted)}{repeat}/"]
        parts += [pattern.terminal(quoted)[0] for pattern in (*self.matching, *outlines)]
        negated = (pattern.terminal(quoted) for pattern in self.not_matching)
        return parts + [f"~{terminal}" for terminal, is_exact in negated if is_exact]


@lru_cache(maxsize=1024)
def _has_text(expression: str) -> bool | None:
    """Whether any string matches; None if that is too costly for llguidance to work out."""
    deadline.check()
    name = "text" if expression.startswith("%") else "TEXT"
    matcher = LLMatcher(
        byte_vocabulary().tokenizer, f'start: "!" | {name}\n{name}: {expression}', log_level=0
    )
    opens = matcher.validate_tokens([ord('"')]) == 1
    if matcher.is_error():
        return False if "Unsatisfiable" in matcher.get_error() else None
    return opens
