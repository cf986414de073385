"""Holds the content of a JSON string to a grammar of its own, for tools that take raw text."""

import json
import re

import numpy as np
from llguidance import LLMatcher

from toolbound_grammars.formats import TextFormat
from toolbound_grammars.json_reader import STRING_BODY
from toolbound_grammars.patterns import ESCAPES
from toolbound_grammars.vocabulary import Mask, Vocabulary

_ESCAPE = re.compile(rb"\\u[dD][89abAB]\w\w\\u\w{4}|\\u(?![dD][89abAB])\w{4}|\\[^u]|(\\.*)", re.DOTALL)


def _unescape(content: bytes) -> tuple[bytes, bytes]:
    """The bytes that a string's content stands for, and the unfinished escape at its end."""
    unfinished = b""

    def decode(escape: re.Match[bytes]) -> bytes:
        nonlocal unfinished
        unfinished = escape[1] or b""
        return b"" if unfinished else str(json.loads(b'"%s"' % escape[0])).encode()

    return _ESCAPE.sub(decode, content), unfinished


def _completions(escape: bytes) -> list[str]:
    """Characters that an unfinished escape may turn out to be: for `\\u`, only a sample."""
    characters = [char for char, spelled in ESCAPES.items() if spelled.encode().startswith(escape)]
    codes = [int(escape[2:6].ljust(4, pad), 16) for pad in (b"0", b"e")]
    return characters + ["\U0001f600" if 0xD800 <= code < 0xE000 else chr(code) for code in codes]


class RawText:
    def __init__(self, text_format: TextFormat, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._matcher = LLMatcher(vocabulary.tokenizer, text_format.lark, log_level=0)
        self._content = self._unfinished = b""

    def move_to(self, content: bytes) -> None:
        if not content.startswith(self._content):
            self._matcher.reset()
            self._content = self._unfinished = b""
        text, self._unfinished = _unescape(self._unfinished + content[len(self._content) :])
        self._matcher.consume_tokens(self._vocabulary.spell(text))
        self._content = content

    def allows(self, piece: bytes) -> bool:
        """For a piece that is well-formed in a JSON string."""
        content = self._unfinished + piece
        body = STRING_BODY.match(content)
        assert body
        closes = content[body.end() :].startswith(b'"')
        text, unfinished = _unescape(body[0] if closes else content)
        if unfinished:
            return any(self._admits(text + char.encode()) for char in _completions(unfinished))
        return self._admits(text, closes)

    def narrow(self, mask: Mask) -> Mask:
        """Plain tokens mean the same inside and outside the string. The rest are tried one by one."""
        doubtful = mask if self._unfinished else mask & self._vocabulary.with_string_syntax
        narrowed = mask & ~doubtful
        if narrowed.any():
            narrowed &= self._vocabulary.allowed_by(self._matcher.deep_copy())
        for token in np.flatnonzero(doubtful):
            narrowed[token] = self.allows(self._vocabulary.pieces[token])
        return narrowed

    def _admits(self, text: bytes, and_ends: bool = False) -> bool:
        if self._matcher.is_stopped():
            return self._matcher.is_accepting() and not text
        tokenizer, tokens = self._vocabulary.tokenizer, self._vocabulary.spell(text)
        if tokenizer.decode_bytes(tokens) != text:
            return False  # some vocabularies lack some bytes
        tokens += [tokenizer.eos_token] * and_ends
        return self._matcher.validate_tokens(tokens) == len(tokens)
