"""Who may use the server."""

import re
import secrets
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from toolbound.api.errors import ApiError

_LOCAL = r"(?:localhost|[\w.-]+\.localhost|127(?:\.\d{1,3}){3}|\[::1\]|host\.docker\.internal)(?::\d+)?"
LOCAL_ORIGIN = rf"https?://{_LOCAL}"
_OPEN = re.compile(r"/|/health|/playground/[\w.-]+")


@dataclass(frozen=True)
class Access:
    key: str | None = None
    is_loopback: bool = True
    allowed: tuple[str, ...] = ()
    """Further origins, and names by which the server is reached."""

    @cached_property
    def origins(self) -> list[str]:
        return [each.lower().rstrip("/") for each in self.allowed if "://" in each]

    @cached_property
    def _hosts(self) -> set[str]:
        return {urlsplit(each if "://" in each else f"//{each}").hostname or "" for each in self.allowed}

    def check(self, http: HTTPConnection) -> None:
        """Raises ApiError. A web page can reach loopback, so there its origin and the host it names count."""
        if self.is_loopback:
            host, origin = (
                http.headers.get("host", "localhost").lower(),
                http.headers.get("origin", "").lower(),
            )
            if not re.fullmatch(_LOCAL, host) and re.sub(r":\d+$", "", host).strip("[]") not in self._hosts:
                raise ApiError(403, f"The host {host!r:.80} is not local. To accept it, serve with --allow.")
            is_known = (
                re.fullmatch(LOCAL_ORIGIN, origin)
                or origin in self.origins
                or origin.partition("://")[2] == host
            )
            if origin and not is_known:
                raise ApiError(
                    403, f"The origin {origin!r:.80} is not local. To accept it, serve with --allow."
                )
        if self.key and not _OPEN.fullmatch(http.scope["path"]):
            scheme, _, bearer = http.headers.get("authorization", "").partition(" ")
            given = [bearer.strip() * (scheme.lower() == "bearer"), http.query_params.get("key", "")]
            given += [http.headers.get(name, "") for name in ("x-api-key", "x-goog-api-key")]
            if not any([secrets.compare_digest(each.encode(), self.key.encode()) for each in given]):  # noqa: C419
                raise ApiError(401, "The API key is missing or wrong.", code="invalid_api_key")
