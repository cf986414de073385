"""Bounds the processor time that one thread spends on a schema. Waiting for a busy machine does not count."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_deadline = ContextVar("deadline", default=math.inf)


@contextmanager
def limit(seconds: float) -> Iterator[None]:
    """Inside another limit, the earlier one holds."""
    token = _deadline.set(min(_deadline.get(), time.thread_time() + seconds))
    try:
        yield
    finally:
        _deadline.reset(token)


def check() -> None:
    if time.thread_time() > _deadline.get():
        raise TimeoutError
