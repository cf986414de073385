"""Holds the content of a string to a grammar of its own, for tools that take raw text."""

import re

import numpy as np
from llguidance import LLMatcher

from toolbound_grammars.formats import TextFormat
from toolbound_grammars.patterns import escapes_within
from toolbound_grammars.syntax import Quote, held_back
from toolbound_grammars.vocabulary import Mask, Vocabulary

_ESCAPE = re.compile(
    rb"\\u[dD][89abAB]\w\w\\u\w{4}|\\u(?![dD][89abAB])\w{4}|\\x\w\w|\\[^ux]|(\\.*)", re.DOTALL
)


class RawText:
    def __init__(self, text_format: TextFormat, vocabulary: Vocabulary, quote: Quote) -> None:
        self._vocabulary, self._quote = vocabulary, quote
        self._matcher = LLMatcher(vocabulary.tokenizer, text_format.lark, log_level=0)
        self._content = self._unfinished = b""

    def move_to(self, content: bytes) -> None:
        if not content.startswith(self._content):
            self._matcher.reset()
            self._content = self._unfinished = b""
        text, self._unfinished = self._split(self._unfinished + content[len(self._content) :])
        self._matcher.consume_tokens(self._vocabulary.spell(text))
        self._content = content

    def allows(self, piece: bytes) -> bool:
        """For a piece that is well-formed in such a string."""
        quote, content = self._quote, self._unfinished + piece
        if quote.escapes:
            body = quote.body.match(content)
            assert body
            closes = content.startswith(quote.open.encode(), body.end())
            text, unfinished = self._split(body[0] if closes else content)
            if unfinished:
                return any(self._admits(text + char.encode()) for char in self._completions(unfinished))
            return self._admits(text, closes)
        if closer := quote.closer.search(content):
            return self._admits(content[: closer.start()], and_ends=True)
        text, unfinished = self._split(content)
        return self._admits(content) or (bool(unfinished) and self._admits(text, and_ends=True))

    def goes_on_with(self, piece: bytes) -> bool:
        """For raw content, even if the piece completes a closing tag."""
        return self._admits(self._unfinished + piece)

    def narrow(self, mask: Mask) -> Mask:
        """Plain tokens mean the same inside and outside the string. The rest are tried one by one."""
        quote, vocabulary = self._quote, self._vocabulary
        signs = bytes(end[0] for end in quote.endings) + b"\\" * quote.escapes
        doubtful = mask & vocabulary.holding(signs)
        matcher = self._matcher.deep_copy()
        if self._unfinished and quote.escapes:
            doubtful = mask
        elif self._unfinished:
            begun = (end for end in quote.endings if end.startswith(self._unfinished))
            doubtful |= mask & vocabulary.beginning(tuple(end[len(self._unfinished) :] for end in begun))
            matcher.consume_tokens(vocabulary.spell(self._unfinished))
        narrowed = mask & ~doubtful
        if narrowed.any():
            narrowed &= vocabulary.allowed_by(matcher)
        for token in np.flatnonzero(doubtful):
            narrowed[token] = self.allows(vocabulary.pieces[token])
        return narrowed

    def _split(self, content: bytes) -> tuple[bytes, bytes]:
        """The bytes that content stands for, and the unfinished escape or closing tag at its end."""
        if not self._quote.escapes:
            end = len(content) - held_back(content, [ending[:-1] for ending in self._quote.endings])
            return content[:end], content[end:]
        unfinished = b""

        def decode(escape: re.Match[bytes]) -> bytes:
            nonlocal unfinished
            unfinished = escape[1] or b""
            return b"" if unfinished else self._quote.read(escape[0]).encode()

        return _ESCAPE.sub(decode, content), unfinished

    def _completions(self, escape: bytes) -> list[str]:
        """Characters that an unfinished escape may turn out to be: for `\\u`, only a sample."""
        escapes = escapes_within(self._quote.open)
        characters = [char for char, spelled in escapes.items() if spelled.encode().startswith(escape)]
        codes = [int(escape[2:6].ljust(2 if escape[1:2] == b"x" else 4, pad), 16) for pad in (b"0", b"e")]
        return characters + ["\U0001f600" if 0xD800 <= code < 0xE000 else chr(code) for code in codes]

    def _admits(self, text: bytes, and_ends: bool = False) -> bool:
        if self._matcher.is_stopped():
            return self._matcher.is_accepting() and not text
        tokenizer, tokens = self._vocabulary.tokenizer, self._vocabulary.spell(text)
        if tokenizer.decode_bytes(tokens) != text:
            return False  # some vocabularies lack some bytes
        tokens += [tokenizer.eos_token] * and_ends
        return self._matcher.validate_tokens(tokens) == len(tokens)
