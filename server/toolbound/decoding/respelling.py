"""Other spellings of the same value. docs/schemas.md lists them; none may change what a value says."""

import re
import uuid
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime

from toolbound_grammars.bounds import takes_numbers
from toolbound_grammars.conflicts import Conflict, Subject
from toolbound_grammars.loose import scalar
from toolbound_grammars.schema import Json
from toolbound_grammars.strings import Text

_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[-_. ]+(?=[^\W_])|(?<=\d)[-_. ]+(?=[^\W\d_])")
_HOST = re.compile(r"(?:[a-z\d-]+\.)+[a-z]{2,}(?::\d+)?(?:[/?#]\S*)?", re.IGNORECASE)
# Endings that are likelier a file's than a host's.
_FILE = re.compile(
    r"[^/]*\.(?:csv|docx?|gif|html?|jpe?g|js|json|log|md|mp[34]|pdf|png|py|sh|svg|txt|xlsx?|xml|ya?ml|zip)",
    re.IGNORECASE,
)
_GROUPED_DIGITS = re.compile(r"(?=(?:\D*\d){7})[+(]?\w+(?:(?:\) ?| \(|[- ])\w+)+", re.ASCII)
_DATE_LAYOUTS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %B %Y", "%B %d %Y", "%d %b %Y", "%b %d %Y")
_MIDNIGHT = re.compile(r"[T ]00:00(?::00)?Z?$")
_TIME_WITHOUT_ZONE = re.compile(r"(?:\d{4}-\d\d-\d\d(?:T|$))?(?:\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?")


def respelled(conflict: Conflict) -> bytes | None:
    """The reply's text with the name, key or value in a spelling that is allowed, if there is one."""
    for candidate in _spellings(conflict):
        if conflict.accepts(candidate):
            return conflict.text_with(candidate)
    if conflict.subject is Subject.VALUE and conflict.is_whole and not conflict.accepts(conflict.wanted):
        if conflict.wanted is None and conflict.without is not None:
            return conflict.without  # null says that there is no value
        if _is_one_item(conflict):
            return conflict.text_with([conflict.wanted])
    if conflict.subject is Subject.UNKNOWN_KEY and conflict.wanted is None:
        return conflict.without
    return None


def lacks_only_a_time(conflict: Conflict) -> bool:
    """Whether a date-time or time is sound as far as it goes. The model adds the zone, or the time of day."""
    text = conflict.literal
    if not (text and _formats(conflict) & {"date-time", "time"} and _TIME_WITHOUT_ZONE.fullmatch(text)):
        return False
    return any(conflict.accepts(text + rest) for rest in ("Z", ":00Z", "T00:00:00Z"))


def _spellings(conflict: Conflict) -> Iterator[Json]:
    is_value, wanted = conflict.subject in (Subject.VALUE, Subject.TEXT), conflict.wanted
    if is_value and conflict.is_whole:
        yield wanted
        if isinstance(wanted, list) and len(wanted) == 1 and _has_wrong_type(conflict):
            yield wanted[0]
    if conflict.literal is None or (is_value and wanted is None):
        return
    if is_value and type(wanted) in (int, float) and takes_numbers(conflict.shapes):
        return  # quotes would only get it past its bounds
    text = conflict.literal.strip()
    if conflict.subject is Subject.TEXT:
        text = text.removesuffix(".").strip("\"'`*")
    elif conflict.subject is Subject.NAME:
        text = text.removeprefix("functions.")
    yield text
    alike = [each for each in conflict.options if isinstance(each, str) and folded(each) == folded(text)]
    if len(alike) == 1:
        yield alike[0]
    if is_value and not alike:
        yield scalar(text)
        yield from _in_format(text, _formats(conflict))
        yield from (text.upper(), text.lower(), text.capitalize())
        if _GROUPED_DIGITS.fullmatch(text):
            yield re.sub(r"[-() ]", "", text)


def folded(text: str) -> str:
    """Without letter case, and without what only separates words."""
    return _BETWEEN_WORDS.sub("", text).casefold()


def _formats(conflict: Conflict) -> set[str]:
    return {name for shape in conflict.shapes if isinstance(shape, Text) for name in shape.formats}


def _in_format(text: str, formats: set[str]) -> Iterator[str]:
    with suppress(ValueError):
        yield str(uuid.UUID(text))
    if formats & {"uri", "iri"} and _HOST.fullmatch(text) and not _FILE.fullmatch(text):
        yield f"https://{text}"
    if "date-time" in formats:
        yield text.replace(" ", "T", 1)
    if len(days := _days(text)) == 1:
        yield days.pop().isoformat()


def _days(text: str) -> set[date]:
    """Every day that the text could mean. 3/5/2031 is two."""
    words = re.sub(r"(?<=\d)(?:st|nd|rd|th)\b|\bof\b", "", _MIDNIGHT.sub("", text))
    words = " ".join(re.split(r"[-/.,\s]+", words))
    days = set()
    for layout in _DATE_LAYOUTS:
        with suppress(ValueError):
            days.add(datetime.strptime(words, layout).date())
    return days


def _has_wrong_type(conflict: Conflict) -> bool:
    """Not for an item, because `[1, 2]` as a list of lists may be `[[1, 2]]` or `[[1], [2]]`."""
    violation = conflict.violation
    return violation.keyword == "type" and violation.path == conflict.path and not conflict.is_item


def _is_one_item(conflict: Conflict) -> bool:
    """Whether a list is wanted where the model wrote its only item. With a comma it may be several."""
    wanted = conflict.wanted
    is_single = (
        wanted not in (None, "") and not isinstance(wanted, list) and "," not in (conflict.literal or "")
    )
    return is_single and _has_wrong_type(conflict) and conflict.accepts([wanted])
