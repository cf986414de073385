"""The content of strings within lengths, patterns and formats, as Lark."""

from dataclasses import dataclass
from functools import lru_cache, partial

from llguidance import LLMatcher

from toolbound_grammars import deadline
from toolbound_grammars.markup import literal
from toolbound_grammars.patterns import Pattern, any_character, quoted, raw
from toolbound_grammars.string_formats import outline
from toolbound_grammars.syntax import Quote
from toolbound_grammars.vocabulary import byte_vocabulary

_HEX = "[0-9a-fA-F]"
_UNICODE = (
    rf"\\u(?:[0-9a-cA-Ce-fE-F]{_HEX}{{3}}|[dD][0-7]{_HEX}{{2}}"
    rf"|[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}})"
)
_ESCAPED_CHARACTER = {
    '"': rf'(?:[^"\\\x00-\x1f]|\\["\\\x2fbfnrt]|{_UNICODE})',
    "'": rf"""(?:[^'\\\x00-\x1f]|\\['"\\bfnrt]|\\x{_HEX}{{2}}|{_UNICODE})""",
}
_MOST_EXCLUDED = 256  # further strings are left to the reader
_LONGEST = 100_000  # a larger bound is left to the reader


def one_of(texts: list[str]) -> str:
    return " | ".join(literal(text) or '""' for text in texts)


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
        return bool(self.matching or self.not_matching) or any(map(outline, self.formats))

    def lark(self, quote: Quote) -> str | None:
        """A terminal's expression for what stands between the quotes; None if no string fits."""
        if self.most is not None and self.least > self.most:
            return None
        least, most = min(self.least, _LONGEST), self.most if (self.most or 0) <= _LONGEST else None
        repeat = f"{{{least},{'' if most is None else most}}}" if least or most is not None else "*"
        unpatterned = f"/{_ESCAPED_CHARACTER[quote.open] if quote.escapes else '(?s:.)'}{repeat}/"
        spelled = one_of([quote.content(text) for text in self.other_than[:_MOST_EXCLUDED]])
        unwanted = f" & ~({spelled})" if spelled else ""
        if not self.is_patterned:
            return unpatterned + unwanted
        spell = partial(quoted, mark=quote.open) if quote.escapes else raw
        parts = [f"/{any_character(spell)}{repeat}/"] * (repeat != "*" or not self._patterns)
        parts += [pattern.terminal(spell)[0] for pattern in self._patterns]
        negated = (pattern.terminal(spell) for pattern in self.not_matching)
        parts += [f"~{terminal}" for terminal, is_exact in negated if is_exact]
        expression = " & ".join(parts) + unwanted
        match _has_text(expression):
            case None:
                return unpatterned + unwanted
            case found:
                return expression if found else None

    @property
    def _patterns(self) -> list[Pattern]:
        return [*self.matching, *filter(None, map(outline, self.formats))]


@lru_cache(maxsize=1024)
def _has_text(expression: str) -> bool | None:
    """Whether any string matches; None if that is too costly for llguidance to work out."""
    deadline.check()
    grammar = f'start: "!" | TEXT\nTEXT: "(" ({expression}) ")"'
    matcher = LLMatcher(byte_vocabulary().tokenizer, grammar, log_level=0)
    opens = matcher.validate_tokens([ord("(")]) == 1
    return None if matcher.is_error() else opens
