"""What a model pass costs on this machine, learned from the passes that it runs."""

import numpy as np
from numpy.typing import NDArray

_MEMORY = 0.995
_LARGEST = 160
_SIZES = np.arange(_LARGEST + 1)
# CPU kernels work on several rows at a time, so a token costs less in a full group of 4 or 16.
_FEATURES = np.stack([np.ones_like(_SIZES), _SIZES % 4, _SIZES % 16 // 4 * 4, _SIZES // 16 * 16], axis=1)
# Until passes show otherwise, the groups cost the same, and the fixed part is that of two tokens.
_ASSUMED = np.array([[0, 1, -1, 0], [0, 0, 1, -1], [0.5, -1, 0, 0]]) * np.array([[0.1], [0.1], [0.02]])


class PassCost:
    def __init__(self) -> None:
        self._squares, self._products = np.zeros((4, 4)), np.zeros(4)
        self.table: NDArray[np.float64] = _FEATURES @ np.array([2.0, 1, 1, 1])
        """By the number of tokens in a pass; in units of what a second token adds to a pass of one."""

    @property
    def overhead(self) -> float:
        """The fixed part: about 1 on a small CPU, dozens on a GPU."""
        return float(self.table[0])

    def record(self, tokens: int, seconds: float) -> None:
        if tokens > _LARGEST:
            return
        # Scaled so that relative errors count, and long passes do not drown out short ones.
        row = _FEATURES[tokens] / (tokens + 2)
        self._squares = self._squares * _MEMORY + np.outer(row, row)
        self._products = self._products * _MEMORY + row * seconds / (tokens + 2)
        fixed, *slopes = np.linalg.solve(self._squares + _ASSUMED.T @ _ASSUMED, self._products)
        unit = max(slopes[0], fixed / 64, 1e-9)
        self.table = _FEATURES @ np.array(
            [max(fixed / unit, 0.25), 1, *np.clip(np.array(slopes[1:]) / unit, 0.25, 1.5)]
        )
