"""Outlines of the string formats, which keep a weak model near them. The reader has the last word."""

from functools import cache

from toolbound_grammars.patterns import Pattern

_HEX = r"[\da-fA-F]"
_MONTH_AND_DAY = (
    r"(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31|02-29"
)
_DATE = rf"\d{{4}}-(?:{_MONTH_AND_DAY})"
_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:(?:[0-5]\d|60)(?:\.\d+)?(?:[Zz]|[+-]{_CLOCK})"
_LABEL = r"[A-Za-z\d](?:[A-Za-z\d-]{0,61}[A-Za-z\d])?"
_HOST = rf"{_LABEL}(?:\.{_LABEL})*"
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]+"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
_URI_CHARACTER = rf"[\w\-.~:/?@!$&'()*+,;=]|%{_HEX}{{2}}"
_SCHEME = r"[A-Za-z][A-Za-z\d+.-]*:"
_POINTER = "(?:/(?:[^~/]|~[01])*)*"


def _ipv6() -> str:
    group = f"{_HEX}{{1,4}}"
    ways = [f"(?:{group}:){{6}}(?:{group}:{group}|{_IPV4})"]
    for left in range(8):
        rights = [f"(?:{group}:){{0,{6 - left}}}{group}"] * (left < 7)
        rights += [f"(?:{group}:){{0,{5 - left}}}{_IPV4}"] * (left < 6)
        ways.append(f"{':'.join([group] * left)}::(?:{'|'.join(rights)})?")
    return "|".join(ways)


def _units(letters: str) -> str:
    """Numbers with these units, in this order, and at least one."""
    parts = [rf"\d+(?:\.\d+)?{letter}" for letter in letters]
    ways = (part + "".join(f"(?:{later})?" for later in parts[at + 1 :]) for at, part in enumerate(parts))
    return f"(?:{'|'.join(ways)})"


def _reference(character: str) -> str:
    return rf"(?://\[[\da-fA-F:.]+\])?(?:{character})*(?:#(?:{character})*)?"


_IRI = _reference(rf"{_URI_CHARACTER}|[^\0-\x7f]")
_OUTLINES = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[Tt]{_TIME}",
    "duration": f"P(?:{_units('YMWD')}(?:T{_units('HMS')})?|T{_units('HMS')})",
    "email": rf"{_ATOM}(?:\.{_ATOM})*@(?:{_HOST}|\[{_IPV4}\])",
    "hostname": _HOST,
    "ipv4": _IPV4,
    "ipv6": _ipv6(),
    "uuid": "-".join(f"{_HEX}{{{count}}}" for count in (8, 4, 4, 4, 12)),
    "uri": _SCHEME + _reference(_URI_CHARACTER),
    "uri-reference": f"(?:{_SCHEME})?{_reference(_URI_CHARACTER)}",
    "iri": _SCHEME + _IRI,
    "iri-reference": f"(?:{_SCHEME})?{_IRI}",
    "idn-email": r"[^\s@]+@[^\s@]+",
    "idn-hostname": r"[^\0-,/:-@\[-`{-\x7f]+",
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"(?:0|[1-9]\d*)(?:#|{_POINTER})",
}


def outline(name: str) -> Pattern | None:
    return _compiled(name) if name in _OUTLINES else None


@cache
def _compiled(name: str) -> Pattern:
    return Pattern(f"^(?:{_OUTLINES[name]})$")
