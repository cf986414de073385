"""Turns what is settled of a reply into events."""

import codecs
import json
import secrets
from collections.abc import Iterator

from toolbound.chat.events import Event, Logprob, Text
from toolbound.chat.request import ToolCall
from toolbound.decoding.state import ReplyState
from toolbound_grammars.checks import validate_text
from toolbound_grammars.formats import JsonFormat
from toolbound_grammars.parser import Phase, Position
from toolbound_grammars.reply import TEXT_INPUT
from toolbound_grammars.syntax import held_back


class Output:
    """Stop strings apply to free text only: they never cut arguments or a formatted answer."""

    def __init__(self, stop: tuple[str, ...], start: int) -> None:
        """`start` is the length of the markup before the text."""
        self._stop = [text.encode() for text in stop if text]
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._start = self._sent = start
        self._logprobs_sent = 0
        self.calls: list[ToolCall] = []
        self.stop_string: str | None = None

    def events(self, state: ReplyState, position: Position, is_last: bool) -> Iterator[Event]:
        """Raises Violation if the final validation fails."""
        reply, text = state.constraint.reply, state.constraint.text[: position.content_end]
        if is_last and position.phase is Phase.ANSWERED and isinstance(reply.answer, JsonFormat):
            validate_text(reply.answer, text[self._start :].decode(), None)
        end = (
            len(text)
            if reply.answer
            else self._end_before_stop(text, is_last or position.phase is not Phase.TEXT)
        )
        if end > self._sent:
            new, self._sent = self._utf8.decode(text[self._sent : end]), end
            if new:
                yield Text(new, self._logprobs(state))
        for name, arguments in position.calls[len(self.calls) :] if self.stop_string is None else ():
            callee = reply.by_name[name]
            validate_text(callee.arguments, arguments, name)
            content = json.loads(arguments)[TEXT_INPUT] if callee.text else arguments
            self.calls.append(
                ToolCall(f"call_{secrets.token_hex(12)}", name, content, callee.text is not None)
            )
            yield self.calls[-1]

    def _end_before_stop(self, text: bytes, is_whole: bool) -> int:
        found = [(at, stop) for stop in self._stop if (at := text.find(stop, self._sent)) >= 0]
        if found:
            self.stop_string = min(found)[1].decode()
            return min(found)[0]
        return len(text) if is_whole else len(text) - held_back(text, self._stop)

    def _logprobs(self, state: ReplyState) -> tuple[Logprob, ...]:
        first, ends = self._logprobs_sent, state.constraint.ends
        while self._logprobs_sent + 1 < len(ends) and ends[self._logprobs_sent] < self._sent:
            self._logprobs_sent += 1
        indexes = (index for index in range(first, self._logprobs_sent) if ends[index + 1] > self._start)
        return tuple(state.logprobs[index] for index in indexes if index in state.logprobs)
