"""What can go wrong with a constraint, before decoding and during it."""

from dataclasses import dataclass

TOO_SLOW = "checking the value against the schema took too long"


class SchemaError(ValueError):
    """A schema or grammar that cannot be enforced. `path` points into it."""

    def __init__(self, cause: str, path: str = "", tool: str | None = None) -> None:
        where = [f"tool {tool!r}"] * (tool is not None) + [f"at {path}"] * bool(path)
        super().__init__(f"{', '.join(where)}: {cause}" if where else cause)
        self.cause, self.path, self.tool = cause, path, tool


class Unsatisfiable(SchemaError):
    """A valid schema that no value can meet."""


@dataclass(eq=False)
class Violation(Exception):
    """Text that breaks a rule."""

    keyword: str
    message: str
    path: str = ""
    """JSON pointer to the value at fault."""
    starts: tuple[int, ...] = ()
    """Byte offsets to step back to: the value's start, then those of what encloses it."""
    tool: str | None = None

    def __str__(self) -> str:
        if self.keyword == "name":
            return self.message
        subject = "the answer" if self.tool is None else f"the call to {self.tool}"
        return f"{subject} breaks {self.keyword} at {self.path or '/'}: {self.message}"
