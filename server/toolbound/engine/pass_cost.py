"""What a model pass costs on this machine, learned from the passes that it runs."""

import numpy as np

_MEMORY = 0.99
_UNTIL_MEASURED = 2.0


class PassCost:
    """Fits `seconds = fixed + per_token * tokens` to recent passes."""

    def __init__(self) -> None:
        self._sums = np.zeros(5)
        self.overhead = _UNTIL_MEASURED
        """The fixed part, in tokens: about 1 on a small CPU, dozens on a GPU."""

    def record(self, tokens: int, seconds: float) -> None:
        # Weighted by 1 / tokens², so that relative errors count and long passes do not drown out short ones.
        self._sums = (
            self._sums * _MEMORY + np.array([1, tokens, tokens**2, seconds, tokens * seconds]) / tokens**2
        )
        weight, x, xx, y, xy = self._sums
        if xx > 8 and (spread := weight * xx - x * x) > 0.05 * weight * xx:
            per_token = max((weight * xy - x * y) / spread, 1e-9)
            self.overhead = float(np.clip((y - per_token * x) / weight / per_token, 0.25, 64))
