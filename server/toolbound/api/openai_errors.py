"""OpenAI's error envelope."""

from typing import Any

from starlette.responses import JSONResponse

from toolbound.chat.request import ContextOverflow, RequestError


class ApiError(Exception):
    def __init__(self, status: int, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        kind = "server_error" if status >= 500 else "invalid_request_error"
        self.status = status
        self.body: dict[str, Any] = {
            "error": {"message": message, "type": kind, "param": param, "code": code}
        }

    def response(self) -> JSONResponse:
        # uvicorn drops the connection after an unhandled error, so a client must not reuse it.
        return JSONResponse(self.body, self.status, {"Connection": "close"} if self.status >= 500 else None)


def as_api_error(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, ContextOverflow):
        message = (
            f"This model's maximum context length is {error.limit} tokens. However, your messages and "
            f"tools take at least {error.tokens} tokens. Shorten them, or serve with a larger --ctx."
        )
        return ApiError(400, message, error.field, "context_length_exceeded")
    if isinstance(error, RequestError):
        return ApiError(400, str(error), error.field)
    return ApiError(500, "The server failed on this request; its log has the cause.")
