"""Failures, before any protocol has put them into its own envelope."""

from collections.abc import Mapping
from typing import Any

from toolbound.chat.request import ContextOverflow, RequestError


class ApiError(Exception):
    def __init__(
        self,
        status: int,
        message: str,
        param: str | None = None,
        code: str | None = None,
        notes: Mapping[str, Any] | None = None,
    ) -> None:
        """`notes` are fields beyond the protocol's own."""
        super().__init__(message)
        self.status, self.message, self.param, self.code = status, message, param, code
        self.notes = dict(notes or {})


def as_api_error(error: Exception, overflow_wording: str) -> ApiError:
    """Agents shorten their history only if they recognise the wording, which has `tokens` and `limit`."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, ContextOverflow):
        message = overflow_wording.format(tokens=error.tokens, limit=error.limit)
        return ApiError(400, message, error.field, "context_length_exceeded")
    if isinstance(error, RequestError):
        return ApiError(400, str(error), error.field)
    return ApiError(500, "The server failed on this request; its log has the cause.")
