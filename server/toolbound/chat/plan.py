"""A request that is known to be sound, with all that generating from it needs."""

from dataclasses import dataclass

from toolbound.chat.drafts import HitRates
from toolbound.chat.prompt import Prompt, Prompter
from toolbound.chat.request import Message, Request
from toolbound.engine.sampler import Sampling
from toolbound.engine.scheduler import Engine
from toolbound_grammars import Dialect, ReplyFormat, Vocabulary


@dataclass(frozen=True)
class Plan:
    request: Request
    conversation: tuple[Message, ...]
    """The client's own messages, without the text that the server adds."""
    reply: ReplyFormat
    dialect: Dialect
    prompt: Prompt
    sampling: Sampling
    engine: Engine
    vocabulary: Vocabulary
    prompter: Prompter
    hit_rates: HitRates
    turn_ends: list[int]
    """Tokens with which the model ends its turn, though its file does not say so."""
