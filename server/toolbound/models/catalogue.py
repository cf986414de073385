"""Reads models.txt."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from toolbound.errors import SetupError

_SETTINGS = ("temperature", "top_p", "top_k", "min_p", "presence_penalty", "repetition_penalty")


@dataclass(frozen=True)
class Entry:
    name: str
    source: str
    licence: str
    sampling: dict[str, float]
    roles: frozenset[str]


def read(path: Path) -> list[Entry]:
    entries = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
        if words := line.partition("#")[0].split():
            try:
                entries.append(_entry(words))
            except ValueError as error:
                raise SetupError(f"{path}, line {number}: {error}") from None
    return entries


def _entry(words: list[str]) -> Entry:
    if len(words) < 3:
        raise ValueError("a line needs a name, a source and a licence")
    name, source, licence, *rest = words
    sampling, roles = {}, set()
    for word in rest:
        key, _, value = word.lower().partition("=")
        if key in ("default", "standby"):
            roles.add(key)
        elif key in _SETTINGS:
            sampling[key] = int(value) if key == "top_k" else float(value)
        else:
            raise ValueError(f"unknown setting {word!r}; known ones are {', '.join(_SETTINGS)}")
    return Entry(name.lower(), source, licence, sampling, frozenset(roles))


@cache
def entries() -> list[Entry]:
    here = Path(__file__)
    packaged = here.with_name("models.txt")  # a wheel has it here, a checkout at its top
    return read(packaged if packaged.exists() else here.parents[3] / "models.txt")


def named(name: str) -> Entry | None:
    return next((entry for entry in entries() if entry.name == name.lower()), None)


def with_role(role: str) -> Entry:
    for entry in entries():
        if role in entry.roles:
            return entry
    raise SetupError(f"models.txt marks no model as {role}.")
