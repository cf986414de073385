"""How each token of a reply came about, for the metrics and the playground."""

import codecs
import time
from collections import Counter
from typing import Literal

from toolbound.chat.events import Trace, Work
from toolbound_grammars import Vocabulary

Source = Literal["sampled", "forced", "drafted", "rolled_back"]


class Ledger:
    def __init__(self) -> None:
        self._entries: list[tuple[int, Source]] = []
        self._standing: list[int] = []
        self._began, self._first_token, self._rollbacks = time.monotonic(), 0.0, 0
        self.calls: Counter[str] = Counter()

    def add(self, token: int, source: Source) -> None:
        if source != "forced" and not self._first_token:
            self._first_token = time.monotonic() - self._began
        self._standing.append(len(self._entries))
        self._entries.append((token, source))

    def settle(self, unused: int) -> None:
        """Ends the thinking, which `keep` does not count. The last `unused` tokens begin the reply."""
        del self._entries[len(self._entries) - unused :]
        self._standing.clear()

    def keep(self, count: int) -> None:
        self._rollbacks += len(self._standing) > count
        for index in self._standing[count:]:
            self._entries[index] = (self._entries[index][0], "rolled_back")
        del self._standing[count:]

    def was_forced(self, index: int) -> bool:
        """`index` counts the reply's tokens that still stand."""
        return index < len(self._standing) and self._entries[self._standing[index]][1] == "forced"

    def work(self, added_prompt_tokens: int) -> Work:
        tokens = Counter[str](source for _, source in self._entries)
        return Work(tokens, self.calls, self._rollbacks, self._first_token, added_prompt_tokens)

    def trace(self, prompt: list[int], passes: int, vocabulary: Vocabulary) -> Trace:
        utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
        tokens = tuple((utf8.decode(vocabulary.pieces[token]), source) for token, source in self._entries)
        return Trace(vocabulary.tokenizer.decode_str(prompt), tokens, passes, time.monotonic() - self._began)
