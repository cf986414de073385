"""The one generation path. A reply that is not streamed is this stream, collected."""

import logging
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from toolbound.chat import history, thinking
from toolbound.chat.decoder import Decoder
from toolbound.chat.drafts import HitRates, Lookahead
from toolbound.chat.events import Adjustment, Done, Ending, Event
from toolbound.chat.guesses import Guesser
from toolbound.chat.ledger import Ledger
from toolbound.chat.name_leaning import NameLeaning
from toolbound.chat.output import Output
from toolbound.chat.prompt import Prompt, Prompter
from toolbound.chat.recovery import GiveUpCalls, Recovery
from toolbound.chat.request import ContextOverflow, Message, Request, ToolCall
from toolbound.engine.sampler import Sampler, Sampling
from toolbound.engine.scheduler import Closed, Engine, Sequence
from toolbound_grammars import Constraint, Dialect, ReplyFormat, Violation, Vocabulary
from toolbound_grammars.parser import Phase, Position

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """A request that is known to be sound, with all that generating from it needs."""

    request: Request
    reply: ReplyFormat
    dialect: Dialect
    prompt: Prompt
    sampling: Sampling
    engine: Engine
    vocabulary: Vocabulary
    prompter: Prompter
    hit_rates: HitRates
    turn_ends: list[int]


class Generation:
    """One reply. `events` blocks, so it wants a thread of its own; `cancel` is safe from any other."""

    def __init__(self, plan: Plan, index: int = 0) -> None:
        self._plan, self._request, self._prompt = plan, plan.request, plan.prompt.tokens
        self._thought: list[int] = []
        self.sequence = Sequence(plan.engine, plan.prompt.tokens, plan.prompt.stable)
        self._lookahead = Lookahead(plan.engine, self.sequence, Guesser(plan.request), plan.hit_rates)
        self._sampler, self._output = (
            Sampler(plan.sampling, index),
            Output(plan.request.stop, len(plan.reply.answer_open.encode())),
        )
        self._adjustments: dict[Adjustment, None] = {}
        self._has_called, self._ledger = False, Ledger()
        self._leaning = NameLeaning(plan.request) if plan.request.catalogue else None
        self._decoder = self._new_decoder(plan.reply)

    def cancel(self) -> None:
        self.sequence.close()

    def events(self) -> Iterator[Event]:
        """Ends without `Done` only if it was cancelled."""
        try:
            yield from self._write()
        except Violation as violation:
            yield self._done(Ending.ENFORCEMENT_FAILED, f"No valid value was found: {violation}.")
        except Closed:
            pass
        finally:
            self.sequence.close()

    def _write(self) -> Iterator[Event]:
        if self._request.max_tokens == 0:
            self._lookahead.logits(self._prompt)  # such a request is sent to warm the cache
        yield from self._think()
        output, ending = self._output, None
        while ending is None:
            position, ending = self._advance()
            for event in output.events(self._decoder, position, is_last=ending is not None):
                if not (isinstance(event, ToolCall) and self._is_echo(event)):
                    if isinstance(event, ToolCall):
                        self._has_called = True
                        self._ledger.calls["sent"] += 1
                    yield event
            if output.stop_string is not None:
                ending = Ending.STOP_STRING
        self._lookahead.learn(self._decoder.constraint.text)
        yield self._done(ending, output.stop_string or "")

    def _think(self) -> Iterator[Event]:
        plan, reasoning = self._plan, self._plan.prompter.habits.reasoning
        if reasoning is None or plan.prompt.thinking == "closed":
            return

        def pick(tokens: list[int]) -> int:
            logits = self._lookahead.logits(self._prompt + tokens)
            token = self._sampler.pick(self._sampler.adjusted(logits, tokens))
            self._ledger.add(token, "sampled")
            return token

        room = self._lookahead.room(self._prompt)
        room = room if self._request.max_tokens is None else min(room, self._request.max_tokens)
        most = thinking.budget(self._request.thinking, room, plan.reply.must_call or bool(plan.reply.answer))
        thinker = thinking.Thinker(reasoning, plan.vocabulary, pick)
        if plan.prompt.thinking == "open" or thinker.opens(room):
            yield from thinker.think(most, room)
        self._thought = thinker.tokens
        self._ledger.settle(len(thinker.unused))
        self._decoder.offer(thinker.unused)

    @property
    def _written(self) -> int:
        return len(self._thought) + len(self._decoder.constraint.tokens)

    @cached_property
    def _just_answered(self) -> set[tuple[str, Hashable]]:
        return history.just_answered(self._plan.request.messages)

    def _is_echo(self, call: ToolCall) -> bool:
        """A model that was never trained on results tends to answer one with the same call, without end."""
        reply = self._plan.reply
        if reply.must_call or (reply.dialect and reply.dialect.in_template):
            return False
        return history.signature(call) in self._just_answered

    def _advance(self) -> tuple[Position, Ending | None]:
        constraint = self._decoder.constraint
        if self.sequence.closed:
            raise Closed
        if not constraint.is_complete and (limit := self._limit_reached()):
            return constraint.parser.cut(constraint.position, constraint.text), limit
        request, name = self._request, constraint.position.tool
        if (
            request.catalogue
            and name
            and name not in request.shown
            and not self._ask(replace(request, shown=(*request.shown, name)))
        ):
            return constraint.position, Ending.CONTEXT_FULL
        try:
            last = self._decoder.step()
            if last and last.phase is Phase.FRAME and not self._has_called and not last.content_end:
                raise GiveUpCalls  # the list of calls was empty, and the user is still owed an answer
        except GiveUpCalls:
            self._answer_without_tools()
            last = None
        if last is None:
            return self._decoder.constraint.position, None
        return last, Ending.CALLED if self._has_called else Ending.ANSWERED

    def _limit_reached(self) -> Ending | None:
        written, most = self._written, self._request.max_tokens
        if most is not None and written >= most:
            return Ending.OUTPUT_LIMIT
        return Ending.CONTEXT_FULL if len(self._prompt) + written >= self._plan.engine.context.size else None

    def _new_decoder(self, reply: ReplyFormat) -> Decoder:
        constraint = Constraint(reply, self._plan.vocabulary)
        recovery = Recovery(constraint, self._tell, self._adjustments)
        return Decoder(
            constraint,
            self._lookahead,
            self._sampler,
            lambda: self._prompt + self._thought,
            recovery,
            self._request.top_logprobs,
            self._plan.turn_ends,
            self._ledger,
            self._leaning,
        )

    def _tell(self, note: str) -> bool:
        return self._ask(replace(self._request, messages=(*self._request.messages, Message("user", note))))

    def _ask(self, request: Request) -> bool:
        """Changes the prompt under the reply, if the two still fit the context together."""
        try:
            prompt = self._plan.prompter.prompt(request, self._plan.dialect).tokens
        except ContextOverflow:
            return False
        if len(prompt) + self._written >= self._plan.engine.context.size:
            return False
        self._request, self._prompt = request, prompt
        return True

    def _answer_without_tools(self) -> None:
        before = self._decoder
        self._lookahead.learn(before.constraint.text)
        self._ledger.keep(0)
        self._ledger.calls["given_up"] += bool(before.constraint.position.callee)
        self._ask(replace(self._request, tools=()))
        self._decoder = self._new_decoder(replace(before.constraint.reply, callees=()))
        self._decoder.resume(before.constraint.text[: before.constraint.position.content_end])

    def _done(self, ending: Ending, detail: str) -> Done:
        for each in self._adjustments:
            log.info(
                "The model had to choose again: tool %r, path %r, %s.", each.tool, each.path, each.keyword
            )
        plan, constraint, prompt = self._plan, self._decoder.constraint, len(self._plan.prompt.tokens)
        plan.prompter.transcripts.add(self._prompt + self._thought + constraint.tokens)
        if constraint.position.callee:
            self._ledger.calls["failed" if ending is Ending.ENFORCEMENT_FAILED else "cut"] += 1
        is_traced = plan.request.is_traced
        return Done(
            ending,
            prompt,
            min(self.sequence.cached or 0, prompt),
            self._written,
            self._ledger.work(),
            detail,
            tuple(self._adjustments),
            len(self._thought),
            bool(plan.request.catalogue),
            plan.request.skipped_tools,
            self._ledger.trace(self._prompt, self._lookahead.passes, plan.vocabulary) if is_traced else None,
        )
