"""The one model that is served, in the shape that the asking client reads."""

from datetime import UTC, datetime

from starlette.requests import HTTPConnection

from toolbound.api.errors import ApiError
from toolbound.api.writer import Json
from toolbound.chat.service import Service
from toolbound.models import catalogue


def client_of(http: HTTPConnection) -> str:
    """Which protocol a request speaks: by its path, and on the paths that they share by its headers."""
    path = http.url.path
    if path.startswith(("/v1/chat", "/v1/responses")):
        return "openai"
    if path.startswith("/v1/messages") or "anthropic-version" in http.headers:
        return "anthropic"
    is_gemini = path.startswith("/v1beta") or path.endswith(("enerateContent", ":countTokens"))
    return (
        "gemini" if is_gemini or "x-goog-api-key" in http.headers or "key" in http.query_params else "openai"
    )


class ModelList:
    def __init__(self, service: Service) -> None:
        self._name, self._context, self._created = (
            service.name,
            service.engine.context.size,
            datetime.now(UTC),
        )

    def check(self, name: str) -> None:
        """Clients hard-code names, so any will do, except one that clearly asks for another model of ours."""
        entry = catalogue.named(name)
        if entry and entry.name != self._name.lower():
            message = f"This server runs {self._name}. To use {entry.name}, run: toolbound serve {entry.name}"
            raise ApiError(404, message, "model", "model_not_found")

    def card(self, http: HTTPConnection) -> Json:
        name, context = self._name, self._context
        match client_of(http):
            case "anthropic":
                return {
                    "type": "model",
                    "id": name,
                    "display_name": name,
                    "created_at": self._created.isoformat(),
                    "lifecycle": "active",
                    "max_input_tokens": context,
                }
            case "gemini":
                return {
                    "name": f"models/{name}",
                    "displayName": name,
                    "inputTokenLimit": context,
                    "outputTokenLimit": context,
                    "supportedGenerationMethods": ["generateContent", "streamGenerateContent", "countTokens"],
                }
        created = int(self._created.timestamp())
        return {
            "id": name,
            "object": "model",
            "created": created,
            "owned_by": "toolbound",
            "max_model_len": context,
        }

    def page(self, http: HTTPConnection) -> Json:
        if "client_version" in http.query_params:
            return {"models": []}  # Codex wants a catalogue format of its own, and does without
        match client_of(http):
            case "anthropic":
                return {
                    "data": [self.card(http)],
                    "has_more": False,
                    "first_id": self._name,
                    "last_id": self._name,
                }
            case "gemini":
                return {"models": [self.card(http)]}
        return {"object": "list", "data": [self.card(http)]}
