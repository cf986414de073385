"""What a model may write, and the checks that a grammar cannot make. Knows neither HTTP nor llama.cpp."""

from toolbound_grammars.checks import admits, validate
from toolbound_grammars.constraint import Constraint
from toolbound_grammars.dialects import DIALECTS, FALLBACK, HERMES, Dialect
from toolbound_grammars.errors import SchemaError, Violation
from toolbound_grammars.formats import AnyDraft, compile_format
from toolbound_grammars.reply import Callee, ReplyFormat
from toolbound_grammars.vocabulary import Vocabulary, byte_vocabulary

__all__ = [
    "DIALECTS",
    "FALLBACK",
    "HERMES",
    "AnyDraft",
    "Callee",
    "Constraint",
    "Dialect",
    "ReplyFormat",
    "SchemaError",
    "Violation",
    "Vocabulary",
    "admits",
    "byte_vocabulary",
    "compile_format",
    "validate",
]
