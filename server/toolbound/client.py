"""Asks an OpenAI-compatible server. The agent loop, the evaluation and the benchmark all go through this."""

import os
from typing import Any

import httpx2

DEFAULT_URL = "http://127.0.0.1:8000/v1"


class ServerError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def connect(base_url: str, api_key: str | None = None) -> httpx2.AsyncClient:
    """OPENAI_API_KEY is not used, so that a real key never goes to some other address unasked."""
    key = api_key or os.environ.get("TOOLBOUND_API_KEY")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return httpx2.AsyncClient(base_url=base_url, headers=headers, timeout=httpx2.Timeout(3600, connect=10))


async def reply_of(http: httpx2.AsyncClient, body: dict[str, Any]) -> Any:
    """The first choice."""
    try:
        response = await http.post("chat/completions", json=body)
    except httpx2.TransportError as error:
        raise ServerError(f"Cannot reach {http.base_url} ({error}). Is `toolbound serve` running?") from None
    if not response.is_success:
        raise ServerError(
            f"The server answered {response.status_code}: {response.text:.500}", response.status_code
        )
    try:
        return response.json()["choices"][0]
    except (ValueError, LookupError, TypeError):
        raise ServerError(
            f"{http.base_url} did not answer with a chat completion. Does it end in /v1?"
        ) from None
