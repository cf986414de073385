"""Gathers what the policy needs to know about a conflict, and remembers what it decided in this reply."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

from toolbound.chat.drafts import Lookahead
from toolbound.chat.events import Adjustment
from toolbound.chat.plan import Plan
from toolbound.decoding import adjustments, policy, scoring
from toolbound.decoding.choice import Refused
from toolbound.decoding.policy import Answer, Decision, Fail, Respell, Retry, Situation, Steer
from toolbound.decoding.provenance import Provenance, has_arrived
from toolbound.decoding.state import ReplyState
from toolbound_grammars import deadline
from toolbound_grammars.conflicts import Conflict, Subject
from toolbound_grammars.schema import Json

_MOST_RETRIES = 3  # each one has the reply so far evaluated again
_SECONDS_TO_DECIDE = 2.0


class Decisions:
    def __init__(self, plan: Plan, state: ReplyState, model: Lookahead) -> None:
        self._state, self._model, self._provenance = state, model, Provenance(plan.conversation)
        self._may_answer = not plan.reply.must_call and plan.reply.answer is None
        self._earlier: dict[tuple[str, Hashable], list[Decision]] = defaultdict(list)
        """For each place in the current call."""
        self._owed: list[tuple[Conflict, list[Json]]] = []
        """What the model misplaced in the current call, with the parts of it that must still arrive."""
        self._retries = 0
        self.adjustments: list[Adjustment] = []
        self.refused: Adjustment | None = None

    def about(self, refused: Refused) -> Decision:
        conflict = refused.conflict
        is_key = conflict.subject in (Subject.UNKNOWN_KEY, Subject.REPEATED_KEY)
        earlier = self._earlier[conflict.path, len(conflict.before) if is_key else conflict.subject]
        situation = Situation(
            is_given=self._provenance.is_given(conflict),
            is_quoted=self._provenance.is_quoted(conflict.wanted),
            may_answer=self._may_answer,
            may_tell=self._retries < _MOST_RETRIES,
            earlier=tuple(earlier),
        )
        decision = _decide(conflict, situation)
        if not (situation.has_tried(Steer) or isinstance(decision, Respell | Answer | Fail)):
            parts = self._provenance.given_parts(conflict)
            if parts and policy.is_misplaced(conflict):
                self._owed.append((conflict, parts))
            # Asking the model takes two passes, so it comes last.
            is_open = not (parts or earlier)
            if is_open and scoring.is_derived(conflict, refused.heard, self._state, self._model):
                decision = _decide(conflict, replace(situation, is_given=True))
        earlier.append(decision)
        self._record(conflict, decision, len(self._state.constraint.position.calls))
        return decision

    def about_whole(self, sent: Json, call: int) -> Answer | Fail | None:
        """Ends the record of a call or an answer. It is given up if a misplaced value has not arrived."""
        owed, self._owed = self._owed, []
        self._earlier.clear()
        for conflict, parts in owed:
            if not has_arrived(parts, sent):
                decision = policy.give_up(conflict, Situation(may_answer=self._may_answer))
                self._record(conflict, decision, call)
                return decision
        return None

    def forget(self, call: int) -> None:
        """For a call that was taken back."""
        self.adjustments = [each for each in self.adjustments if each.call != call]

    def _record(self, conflict: Conflict, decision: Decision, call: int) -> None:
        if isinstance(decision, Retry):
            self._retries += 1
        if isinstance(decision, Answer | Fail):
            self.refused = adjustments.described(conflict, call)
        elif not isinstance(decision, Respell):
            self.adjustments.append(adjustments.described(conflict, call))


def _decide(conflict: Conflict, situation: Situation) -> Decision:
    """Each spelling that is tried runs the schema's checks, and those can be slow."""
    with deadline.limit(_SECONDS_TO_DECIDE):
        return policy.decide(conflict, situation)
