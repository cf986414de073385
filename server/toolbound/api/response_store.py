"""Recent responses, in memory only, for `previous_response_id` and for references to their items."""

import json
import threading
from dataclasses import dataclass

from cachetools import LRUCache

from toolbound.api.errors import ApiError
from toolbound.api.openai_responses_request import Item, ResponsesRequest
from toolbound.api.writer import Json

MOST_BYTES = 64 * 2**20


@dataclass(frozen=True)
class _Stored:
    """As JSON text, whose size is known."""

    response: str
    conversation: str


class ResponseStore:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stored: LRUCache[str, _Stored] = LRUCache(
            MOST_BYTES, lambda each: len(each.response) + len(each.conversation)
        )

    def add(self, body: ResponsesRequest, response: Json) -> None:
        items = [item.model_dump(exclude_defaults=True) for item in body.input] + response["output"]
        stored = _Stored(json.dumps(response), json.dumps(items))
        with self._lock:
            if self._stored.getsizeof(stored) <= self._stored.maxsize:
                self._stored[response["id"]] = stored

    def get(self, key: str) -> Json:
        response: Json = json.loads(self._find(key).response)
        return response

    def delete(self, key: str) -> None:
        self._find(key)
        with self._lock:
            self._stored.pop(key, None)

    def fill_in(self, body: ResponsesRequest) -> None:
        """Makes the request's `input` the whole conversation."""
        key = body.previous_response_id
        earlier = json.loads(self._find(key, 400, "previous_response_id").conversation) if key else []
        body.input = [*map(Item.model_validate, earlier), *map(self._resolved, body.input)]

    def _resolved(self, item: Item) -> Item:
        if not item.is_reference:
            return item
        with self._lock:
            stored = self._stored.get("resp_" + "".join(item.id.split("_")[1:2]))  # an item's id holds it
        for each in json.loads(stored.response)["output"] if stored else ():
            if each["id"] == item.id:
                return Item.model_validate(each)
        raise ApiError(
            400, f"The item {item.id!r:.80} is not stored. Send it in full.", "input", "item_not_found"
        )

    def _find(self, key: str, status: int = 404, param: str | None = None) -> _Stored:
        with self._lock:
            stored = self._stored.get(key)
        if stored is None:
            message = (
                f"The response {key!r:.80} is not stored: responses are kept in memory, and only the recent "
                "ones. Send the whole conversation in `input`."
            )
            raise ApiError(status, message, param, "previous_response_not_found")
        return stored
