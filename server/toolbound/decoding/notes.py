"""What the model is told while it writes. A note ends the prompt, so the cached prefix stays."""

from toolbound_grammars import Violation
from toolbound_grammars.conflicts import Conflict, Subject

_MOST_LISTED = 20
_IN_WORDS = "Reply in plain text, without a function call."

NO_TOOL_FITS = f"None of the functions is needed for this. {_IN_WORDS}"
REPEATED_CALL = (
    "Note: this call is done and must not be repeated, unless its result is still pending. "
    "Summarize the result for the user in plain text."
)


def _rejection(violation: Violation) -> str:
    if violation.keyword == "name":
        return f"Your call was rejected: {violation.message}."
    subject = f"Your call to {violation.tool}" if violation.tool else "Your answer"
    return f"{subject} was rejected because of {violation.path[1:] or 'its value'}: {violation.message}."


def retry(conflict: Conflict) -> str:
    if conflict.subject is Subject.VALUE or not conflict.options:
        return f"{_rejection(conflict.violation)} Use a value that fits."
    return f"{_rejection(conflict.violation)} Choose from: {', '.join(conflict.options[:_MOST_LISTED])}."


def too_long(violation: Violation, words: int) -> str:
    """It does not quote the text, which the model would only copy."""
    name = violation.path[1:] or "answer"
    return f"(Be very brief: rephrase the {name} in at most {words} words.)"


def refusal(violation: Violation) -> str:
    return f"{_rejection(violation)} That call was not made. Tell me why it cannot be done. {_IN_WORDS}"
