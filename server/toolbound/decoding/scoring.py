"""Questions to the model about whole values, not single tokens."""

import heapq
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from math import log

from toolbound.chat.drafts import Lookahead
from toolbound.chat.request import Message
from toolbound.decoding.policy import is_misplaced, is_prose
from toolbound.decoding.state import ReplyState
from toolbound.engine.llama import Logits
from toolbound.engine.sampler import log_probabilities
from toolbound_grammars.conflicts import Conflict, Subject
from toolbound_grammars.schema import Json

_MOST_EXPANSIONS = 64
_SEQUEL = 3  # bytes after an option, so that its end is scored in the token that the model would use
_LONGEST_DERIVED = 24  # tokens
_LEAST_CONFIDENCE = log(0.25)
_LEAST_EVIDENCE = log(10)


def likeliest_option(conflict: Conflict, state: ReplyState, model: Lookahead) -> Json:
    """The option whose tokens together have the highest probability: a best-first search over their tree."""
    before = conflict.before.removesuffix(b" ")
    kept = state.tokens_within(before)
    start, context = state.constraint.ends[kept], state.context + state.constraint.tokens[:kept]
    ending = [state.vocabulary.tokenizer.eos_token] if conflict.subject is Subject.TEXT else []
    shortened = replace(conflict, after=conflict.after[:_SEQUEL])
    spelled = [state.tokenize(shortened.text_with(option)[start:]) + ending for option in conflict.options]
    frontier, expansions = [(0.0, 0, list(range(len(spelled))))], 0
    while True:
        cost, depth, group = heapq.heappop(frontier)
        shortest = min(group, key=lambda index: len(spelled[index]))
        path = spelled[shortest]
        if depth == len(path) or (len(group) == 1 and not frontier) or model.room(context) <= depth:
            return conflict.options[shortest]
        if (expansions := expansions + 1) > _MOST_EXPANSIONS:
            frontier.clear()
        scores = log_probabilities(model.logits(context + path[:depth], draft=path[depth:-1]))
        branches: dict[int, list[int]] = {}
        for index in group:
            branches.setdefault(spelled[index][depth], []).append(index)
        for token, members in branches.items():
            heapq.heappush(frontier, (cost - float(scores[token]), depth + 1, members))


def is_derived(conflict: Conflict, heard: list[int], state: ReplyState, model: Lookahead) -> bool:
    """Whether the value follows from the conversation in other words, as SEK does from "Swedish kronor".

    It does if the model is sure of it, and would hardly write it with the conversation taken away.
    `heard` are the reply's tokens as the model would have them.
    """
    if not _may_be_derived(conflict) or len(heard) > state.room:
        return False
    pieces, first = state.vocabulary.pieces, state.tokens_within(conflict.before)
    end, last = sum(len(pieces[token]) for token in heard) - len(conflict.after), first
    offset = state.constraint.ends[first]
    while offset < end:
        offset, last = offset + len(pieces[heard[last]]), last + 1
    value = heard[first:last]
    if not 0 < len(value) <= _LONGEST_DERIVED:
        return False
    confidence = _log_probability(model.rows(state.context + heard[: last - 1], len(value)), value)
    if confidence < _LEAST_CONFIDENCE:
        return False
    request = state.request  # our notes stay, or a value that they mention would seem to be the user's
    system = takewhile(lambda message: message.role == "system", request.messages)
    blank = state.prompt_for(
        replace(request, messages=(*system, Message("user", "Go on."), *state.notes)), len(heard)
    )
    if blank is None:
        return False
    rows = model.rows_apart(blank + heard[: last - 1], len(value))
    return confidence - _log_probability(rows, value) > _LEAST_EVIDENCE


def _may_be_derived(conflict: Conflict) -> bool:
    """A sentence always follows from the conversation, and so does a repeat, so that says nothing.

    A value of the wrong type has to be put another way in any case, as `true` must become "on".
    """
    if conflict.subject is not Subject.VALUE or not conflict.is_whole or is_misplaced(conflict):
        return False
    is_sentence = isinstance(conflict.wanted, str) and is_prose(conflict.wanted)
    return not is_sentence and conflict.violation.keyword != "uniqueItems"


def _log_probability(rows: Sequence[Logits], tokens: list[int]) -> float:
    return sum(float(log_probabilities(row)[token]) for row, token in zip(rows, tokens, strict=True))
