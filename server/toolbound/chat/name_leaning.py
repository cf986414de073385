"""With the catalogue, leans the first name towards the tools that share words with the request."""

import numpy as np

from toolbound.chat.relevance import scores
from toolbound.chat.request import Request
from toolbound.engine.llama import Logits
from toolbound_grammars import Constraint
from toolbound_grammars.dialects import filled
from toolbound_grammars.parser import Phase

_LEAN = 5.0  # in logits, for the best match
_LEANED_ON = 16


class NameLeaning:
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
