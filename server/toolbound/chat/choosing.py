"""Help with the two choices that small models get wrong most: which of many tools, and whether any at all."""

import json
import re
from collections.abc import Sequence

import numpy as np

from toolbound.chat.relevance import scores, stems
from toolbound.chat.request import Message, Request
from toolbound.engine.llama import Logits
from toolbound_grammars import Constraint
from toolbound_grammars.dialects import filled
from toolbound_grammars.parser import Phase
from toolbound_grammars.reader import Kind
from toolbound_grammars.shapes import Literals, Object

_LEAN = 5.0
_LEANED_ON = 16
_SURE_OF_CALL = 0.99
_SURE_OF_VALUE = 0.7
_LONGEST_FACT = 6  # words; a longer value is being composed, and is meant to be the model's own
_SEARCHED = 200_000


def _chance(logits: Logits, token: int) -> float:
    return float(1 / np.exp(np.minimum(logits - logits[token], 50)).sum())


def _words(text: str) -> set[str]:
    return {*stems(text), *re.findall(r"\d+", text)}


class NameLeaning:
    """With the catalogue, leans the name towards the tools that share words with the request."""

    def __init__(self, request: Request) -> None:
        scored = sorted(
            zip(scores(request.tools, request.messages), request.tools, strict=True),
            key=lambda each: -each[0],
        )
        self._biases = {
            tool.name: _LEAN * score / scored[0][0] for score, tool in scored[:_LEANED_ON] if score
        }

    def lean(self, constraint: Constraint, logits: Logits) -> None:
        position, dialect = constraint.position, constraint.reply.dialect
        if position.phase is not Phase.FRAME or position.calls or not dialect:
            return
        written = constraint.text[position.calls_end :].lstrip()
        biases: dict[int, float] = {}
        for name, bias in self._biases.items():
            head = filled(dialect.opening.lstrip() + name + dialect.name_close, 0, 0).encode()
            if head.startswith(written) and len(dialect.opening.lstrip().encode()) <= len(written) < len(
                head
            ):
                biases.setdefault(constraint.vocabulary.spell(head[len(written) :])[0], bias)
        logits[list(biases)] += np.array(list(biases.values()), np.float32)


class Doubt:
    """Notices a first call that the model hesitated to make, and guessed a required value for."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self._messages, self._has_hesitated = messages, False
        self._guessed: set[str] = set()

    def watch(self, constraint: Constraint, logits: Logits) -> None:
        frame = constraint.position.frame
        if not constraint.text:
            self._has_hesitated = _chance(logits, int(logits.argmax())) < _SURE_OF_CALL
        elif (
            self._has_hesitated
            and frame
            and frame.kind not in (Kind.KEY, Kind.OBJECT)
            and not constraint.position.calls
        ):
            *_, root = frame.outwards()
            if _chance(logits, int(logits.argmax())) < _SURE_OF_VALUE:
                self._guessed.add(root.key)

    def made_up(self, constraint: Constraint) -> str | None:
        """The key of such a value in the first call, if nothing in the conversation bears it out."""
        guessed, self._guessed = self._guessed, set()
        if not guessed:
            return None
        name, text = constraint.position.calls[0]
        arguments, shape = json.loads(text), constraint.reply.by_name[name].arguments.root.shapes[0]
        if not isinstance(shape, Object) or any(
            len(str(v).split()) > _LONGEST_FACT for v in arguments.values()
        ):
            return None
        said = _words("\n".join(message.text for message in self._messages)[-_SEARCHED:])
        for key in (key for key in shape.required if key in guessed and key in arguments):
            is_open = not all(isinstance(each, Literals) for each in shape.members[key].shapes)
            if is_open and said.isdisjoint(_words(str(arguments[key]))):
                return key
        return None
