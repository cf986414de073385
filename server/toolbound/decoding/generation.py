"""The one loop that writes a reply. A reply that is not streamed is its stream, collected."""

import json
import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from toolbound.chat import history
from toolbound.chat.drafts import Lookahead
from toolbound.chat.events import Done, Ending, Event, Logprob, Thought
from toolbound.chat.guesses import Guesser
from toolbound.chat.plan import Plan
from toolbound.chat.request import ToolCall
from toolbound.decoding import adjustments, notes, scoring
from toolbound.decoding.choice import Chooser, Refused, Spelled, StrayMarkup, Token
from toolbound.decoding.closing_tags import TagIsContent
from toolbound.decoding.decisions import Decisions
from toolbound.decoding.output import Output
from toolbound.decoding.policy import Answer, Choose, Decision, Fail, Replace, Respell, Retry, Steer
from toolbound.decoding.state import ReplyState
from toolbound.engine.sampler import Sampler, log_probabilities
from toolbound.engine.scheduler import Closed
from toolbound_grammars import Violation
from toolbound_grammars.conflicts import Mended
from toolbound_grammars.formats import JsonFormat
from toolbound_grammars.parser import Phase, Position

_MOST_RESTARTS = 48

log = logging.getLogger(__name__)


class Generation:
    """One reply. `events` blocks, so it wants a thread of its own; `cancel` is safe from any other."""

    def __init__(self, plan: Plan, index: int = 0) -> None:
        self._plan, self._state = plan, ReplyState(plan)
        self._model = Lookahead(plan.engine, plan.prompt, Guesser(plan.request), plan.hit_rates)
        self._chooser = Chooser(plan, self._state, self._model, Sampler(plan.sampling, index))
        self._output = Output(plan.request.stop, len(plan.reply.answer_open.encode()))
        self._decisions, self._restarts = Decisions(plan, self._state, self._model), 0
        self._just_answered = history.just_answered(plan.conversation) if _may_echo(plan) else set()

    def cancel(self) -> None:
        self._model.close()

    def events(self) -> Iterator[Event]:
        """Ends without `Done` only if it was cancelled."""
        try:
            yield from self._write()
        except Violation as violation:
            yield self._done(Ending.ENFORCEMENT_FAILED, f"The reply failed, because {violation}.")
        except Closed:
            pass
        finally:
            self._model.close()

    def _write(self) -> Iterator[Event]:
        state, output, ending = self._state, self._output, None
        if self._plan.request.max_tokens == 0:
            self._model.logits(state.prompt)  # such a request is sent to warm the cache
        while ending is None:
            if self._model.is_closed:
                raise Closed
            if not state.thoughts.is_over:
                yield from self._think()
                continue
            position, ending = self._step()
            yield from output.events(state, position, is_last=ending is not None)
            if output.stop_string is not None:
                ending = Ending.STOP_STRING
        self._model.learn(state.constraint.text)
        yield self._done(ending, output.stop_string or "")

    def _think(self) -> Iterator[Thought]:
        state, token = self._state, self._chooser.thought()
        state.ledger.add(token, "sampled")
        if text := state.thoughts.add(token):
            yield Thought(text)
        if state.thoughts.is_over:
            state.pending = state.thoughts.unused
            state.ledger.settle(len(state.pending))

    def _step(self) -> tuple[Position, Ending | None]:
        """Makes one move. Raises Violation if the reply cannot be finished."""
        state, constraint = self._state, self._state.constraint
        if ending := self._limit_reached():
            return constraint.parser.cut(constraint.position, constraint.text), ending
        if not self._show_picked_tool():
            return constraint.position, Ending.CONTEXT_FULL
        match self._chooser.move():
            case Token(token) if token in state.vocabulary.end_tokens:
                return self._end_turn()
            case Token() as choice:
                self._accept(choice)
            case Spelled(tokens):
                state.pending = tokens
            case Mended(text):
                state.rewrite(text)
            case TagIsContent(count, token):
                constraint.keep_in_string(count, token)
                state.ledger.add(token, "sampled")
                state.pending = state.pending[1:]
            case StrayMarkup(start, token):
                self._restart(start, token, Violation("tool_choice", "call markup may not be written here"))
            case Refused() as refused:
                self._apply(self._decisions.about(refused), refused)
        return state.constraint.position, None

    def _show_picked_tool(self) -> bool:
        """With the catalogue, adds a tool's definition once it is named. False if that does not fit."""
        request, name = self._state.request, self._state.constraint.position.tool
        if not request.catalogue or name is None or name in request.shown:
            return True
        return self._state.change_request(replace(request, shown=(*request.shown, name)))

    def _limit_reached(self) -> Ending | None:
        state, most = self._state, self._plan.request.max_tokens
        if state.constraint.is_complete and state.constraint.frame_token() is not None:
            return None
        if len(state.constraint.tokens) >= state.room:
            return Ending.CONTEXT_FULL
        if most is not None and state.written >= most and not state.constraint.is_complete:
            return Ending.OUTPUT_LIMIT
        return None

    def _accept(self, choice: Token) -> None:
        state, before = self._state, self._state.constraint.position
        if choice.is_imposed:
            state.imposed = len(state.constraint.text)
        if (count := self._plan.request.top_logprobs) is not None and not before.callee:
            state.logprobs[len(state.constraint.tokens)] = self._logprob(choice.token, count)
        state.accept(choice.token, choice.source)
        if len(calls := state.constraint.position.calls) > len(before.calls):
            self._check_call(ToolCall("", *calls[-1]), before)

    def _check_call(self, call: ToolCall, before: Position) -> None:
        """Looks at a call that has just become whole, before it is sent."""
        state, index = self._state, len(before.calls)
        state.steered.clear()
        if decision := self._decisions.about_whole(history.arguments_of(call), index):
            state.step_back(before.calls_end)
            self._give_up(decision)
        elif self._just_answered and history.signature(call) in self._just_answered:
            self._just_answered = set()  # it is told once; a model that polls then repeats the call
            if state.tell(notes.REPEATED_CALL):
                state.step_back(before.calls_end)
                self._decisions.forget(index)
                state.has_repeated_call = True

    def _logprob(self, token: int, count: int) -> Logprob:
        state, pieces = self._state, self._state.vocabulary.pieces
        values = log_probabilities(self._model.logits(state.context + state.constraint.tokens))
        best = np.argpartition(-values, count)[:count]
        alternatives = tuple(Logprob(pieces[t], float(values[t])) for t in best[np.argsort(-values[best])])
        return Logprob(pieces[token], float(values[token]), alternatives)

    def _end_turn(self) -> tuple[Position, Ending | None]:
        constraint = self._state.constraint
        last = constraint.parser.finish(constraint.position, constraint.text)
        if self._output.calls:
            return last, Ending.CALLED
        if last.phase is Phase.FRAME and not last.content_end:
            self._answer_in_text(notes.NO_TOOL_FITS)  # the list of calls was empty, and an answer is owed
            return self._state.constraint.position, None
        if last.phase is Phase.ANSWERED and (
            lost := self._decisions.about_whole(json.loads(self._answer()), 0)
        ):
            self._give_up(lost)
        return last, Ending.ANSWERED

    def _apply(self, decision: Decision, refused: Refused) -> None:
        state, conflict = self._state, refused.conflict
        match decision:
            case Respell(text) | Replace(text):
                state.rewrite(text)
            case Retry(note):
                state.tell(note)
                state.retry_after(conflict.before)
            case Choose():
                state.rewrite(conflict.text_with(scoring.likeliest_option(conflict, state, self._model)))
            case Steer(afresh=False):
                state.steered.setdefault(conflict.path, 0)
                state.pending = []
            case Steer(afresh=True, is_prose=is_prose):
                state.steered[conflict.path] = 0 if is_prose else state.steered.get(conflict.path, 0) + 1
                self._restart(len(conflict.before), refused.token, conflict.violation)
            case Answer() | Fail():
                self._give_up(decision)

    def _give_up(self, decision: Answer | Fail) -> None:
        if isinstance(decision, Fail):
            raise decision.violation
        self._state.ledger.calls["given_up"] += 1
        self._answer_in_text(decision.note)

    def _restart(self, start: int, refused: int, violation: Violation) -> None:
        self._restarts += 1
        if self._restarts > _MOST_RESTARTS:
            raise violation
        self._state.begin_afresh(start, refused)

    def _answer_in_text(self, note: str) -> None:
        self._model.learn(self._state.constraint.text)
        self._state.go_on_in_text()
        self._state.tell(note, alone=True)

    def _answer(self) -> str:
        start = len(self._plan.reply.answer_open.encode())
        return self._state.constraint.text[start:].decode(errors="replace")

    def _done(self, ending: Ending, detail: str) -> Done:
        plan, state, constraint = self._plan, self._state, self._state.constraint
        adjusted = adjustments.with_what_was_sent(
            self._decisions.adjustments,
            self._output.calls,
            self._answer() if ending is Ending.ANSWERED else None,
            is_json=isinstance(plan.reply.answer, JsonFormat),
        )
        for each in adjusted:
            log.info("The model had to choose again: tool %r, rule %s.", each.tool, each.keyword)
        plan.prompter.transcripts.add(state.context + constraint.tokens)
        state.ledger.calls["sent"] += len(self._output.calls)
        if constraint.position.callee:
            state.ledger.calls["failed" if ending is Ending.ENFORCEMENT_FAILED else "cut"] += 1
        prompt, trace = len(plan.prompt.tokens), None
        if plan.request.is_traced:
            trace = state.ledger.trace(state.prompt, self._model.passes, plan.vocabulary)
        return Done(
            ending,
            prompt,
            min(self._model.cached, prompt),
            state.written,
            state.ledger.work(state.added_prompt_tokens),
            detail,
            adjusted,
            self._decisions.refused,
            len(state.thoughts.tokens),
            bool(plan.request.catalogue),
            plan.request.skipped_tools,
            trace,
        )


def _may_echo(plan: Plan) -> bool:
    """A model that was never trained on results tends to answer one with the same call, without end."""
    reply = plan.reply
    return bool(reply.dialect and not reply.dialect.in_template and not reply.must_call)
