"""States that left the KV cache: any in RAM, and those of system-and-tools prefixes on disk too."""

import logging
import tempfile
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from toolbound.engine.llama import State

_DIGEST = 16

log = logging.getLogger(__name__)


def common_length(first: list[int], second: list[int]) -> int:
    size = min(len(first), len(second))
    if first[:size] == second[:size]:
        return size
    return bisect_left(range(size), True, key=lambda index: first[: index + 1] != second[: index + 1])


@dataclass(eq=False)
class Saved:
    tokens: list[int]
    state: State
    is_partial: bool = False
    """Whether it holds only what the model forgets, and so needs a slot that holds its tokens."""


class RamCache:
    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self.entries: list[Saved] = []  # least recently used first

    def add(self, entry: Saved) -> None:
        self.entries.append(entry)
        # The newest partial state stays whatever the limit: without it each step back would start afresh.
        while (
            len(self.entries) > entry.is_partial
            and sum(e.state.nbytes for e in self.entries) > self.most_bytes
        ):
            del self.entries[0]

    def touch(self, entry: Saved) -> None:
        self.discard(entry)
        self.entries.append(entry)

    def discard(self, entry: Saved) -> None:
        with suppress(ValueError):
            self.entries.remove(entry)


class DiskCache:
    """A file is a digest, the tokens and the state. Its name has the owner and the number of tokens."""

    def __init__(self, folder: Path, owner: str, most_bytes: int) -> None:
        """`owner` names everything but the tokens that a state depends on."""
        self._folder, self._owner, self.most_bytes = folder, xxh3_128_hexdigest(owner.encode()), most_bytes
        self._writer = ThreadPoolExecutor(1, "disk-cache")
        self.tokens: dict[Path, list[int]] = {}
        for path in folder.glob(f"{self._owner}-*.state"):
            with suppress(OSError, ValueError):
                count = int(path.stem.split("-")[1])
                self.tokens[path] = np.fromfile(path, np.int32, count, offset=_DIGEST).tolist()

    def load(self, path: Path) -> State | None:
        """None for a file that is gone or damaged."""
        tokens = np.array(self.tokens[path], np.int32)
        with suppress(OSError, ValueError):
            data = np.memmap(path, np.uint8, "r")
            state = data[_DIGEST + tokens.nbytes :]
            if bytes(data[:_DIGEST]) == self._digest(tokens, state):
                path.touch()
                return state
        self.drop(path)
        return None

    def drop(self, path: Path) -> None:
        self.tokens.pop(path, None)
        with suppress(OSError):
            path.unlink()

    def add(self, tokens: list[int], state: State) -> None:
        """Returns at once; the file appears when it is whole."""
        if state.nbytes <= self.most_bytes:
            self._writer.submit(self._write, tokens, state)

    def close(self) -> None:
        self._writer.shutdown()

    def _digest(self, tokens: np.typing.NDArray[np.int32], state: State) -> bytes:
        return xxh3_128_digest(self._owner.encode() + tokens.tobytes() + xxh3_128_digest(state.data))

    def _write(self, tokens: list[int], state: State) -> None:
        packed = np.array(tokens, np.int32)
        path = self._folder / f"{self._owner}-{len(tokens)}-{xxh3_128_hexdigest(packed.data)}.state"
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._make_room(state.nbytes + packed.nbytes + _DIGEST)
            with tempfile.NamedTemporaryFile(dir=self._folder, suffix=".partial") as file:
                for part in (self._digest(packed, state), packed.data, state.data):
                    file.write(part)
                file.flush()
                path.unlink(missing_ok=True)
                path.hardlink_to(file.name)
            self.tokens[path] = tokens
        except OSError as error:
            log.warning("A prefix was not written to the disk cache: %s.", error.strerror)

    def _make_room(self, size: int) -> None:
        """Deletes the files that were used longest ago, whichever model wrote them."""
        files = [
            (path.stat(), path) for path in self._folder.iterdir() if path.suffix in (".state", ".partial")
        ]
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
            size += status.st_size
            if size > self.most_bytes:
                self.drop(path)
