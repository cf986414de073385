"""Numbers within bounds, as Lark.

The ranges are our own because llguidance's round above 2^53 and lose values: 0.7 under a maximum
of 0.75, or 0.5 as a multiple of 0.25.
"""

import math
from dataclasses import dataclass
from decimal import Context, Decimal
from fractions import Fraction
from typing import NamedTuple, Self

_MOST_DIGITS = 40  # a longer bound is left to the reader
_MOST_LISTED = 64
_WHOLE = "-?(?:0|[1-9][0-9]*)"
_FRACTION = r"(?:\.[0-9]+)?"


class Bound(NamedTuple):
    value: Fraction
    inclusive: bool


def plain(value: Fraction) -> str:
    """Decimal digits without an exponent or a needless fraction."""
    if value.denominator == 1:
        return str(value)
    return format(Context(prec=1000).divide(Decimal(value.numerator), value.denominator), "f")


@dataclass(frozen=True)
class Number:
    low: Bound | None
    high: Bound | None
    step: Fraction | None
    """Every value is a multiple of this: 1 for a plain integer."""

    @classmethod
    def of(cls, low: Bound | None, high: Bound | None, steps: list[Fraction]) -> Self:
        if not steps:
            return cls(low, high, None)
        step = Fraction(math.lcm(*(s.numerator for s in steps)), math.gcd(*(s.denominator for s in steps)))
        if low:
            count = math.ceil(low.value / step) if low.inclusive else math.floor(low.value / step) + 1
            low = Bound(count * step, True)
        if high:
            count = math.floor(high.value / step) if high.inclusive else math.ceil(high.value / step) - 1
            high = Bound(count * step, True)
        return cls(low, high, step)

    def nearest(self, value: Fraction) -> Fraction:
        if self.step:
            value = round(value / self.step) * self.step
        inset = min(Fraction(1), (self.high.value - self.low.value) / 10) if self.low and self.high else 1
        if self.low and value <= self.low.value:
            return self.low.value + (0 if self.low.inclusive else inset)
        if self.high and value >= self.high.value:
            return self.high.value - (0 if self.high.inclusive else inset)
        return value

    def lark(self) -> str | None:
        """A terminal's expression; None if no number fits."""
        low, high, step = self.low, self.high, self.step
        if low and high:
            if low.value > high.value or (low.value == high.value and not (low.inclusive and high.inclusive)):
                return None
            if step and step != 1 and (count := int((high.value - low.value) / step)) < _MOST_LISTED:
                return " | ".join(f'"{plain(low.value + index * step)}"' for index in range(count + 1))
        if step is None:
            exponent = "" if low or high else "(?:[eE][+-]?[0-9]{1,3})?"
            return self._in_range(f"/{_WHOLE}{_FRACTION}{exponent}/")
        whole, _, decimals = plain(step).partition(".")
        # Exact for a power of ten. For other steps the reader has the last word, and `nearest` the remedy.
        if decimals:
            return self._in_range(rf"/{_WHOLE}(?:\.[0-9]{{1,{len(decimals)}}})?/")
        zeros = len(whole) - len(whole.rstrip("0"))
        return self._in_range(f"/0|-?[1-9][0-9]*0{{{zeros}}}/")

    def _in_range(self, syntax: str) -> str:
        parts = [syntax]
        if self.low and len(plain(self.low.value)) <= _MOST_DIGITS:
            parts.append(_from(self.low))
        if self.high and len(plain(self.high.value)) <= _MOST_DIGITS:
            parts.append("~" + _from(Bound(self.high.value, not self.high.inclusive)))
        return " & ".join(parts + [r"~/-0(?:\.0+)?/"] * (len(parts) > 1))


def _from(bound: Bound) -> str:
    """Among well-formed numbers, those from `bound` upwards."""
    if bound.value >= 0:
        return _magnitude_from(bound)
    return f'(~("-" {_magnitude_from(Bound(-bound.value, not bound.inclusive))}))'


def _magnitude_from(bound: Bound) -> str:
    whole, _, decimals = plain(bound.value).partition(".")
    ways = [f"[0-9]{{{len(whole) + 1},}}{_FRACTION}"]
    for index, digit in enumerate(map(int, whole)):
        if digit < 9:
            ways.append(f"{whole[:index]}[{digit + 1}-9][0-9]{{{len(whole) - index - 1}}}{_FRACTION}")
    for index, digit in enumerate(map(int, decimals)):
        if digit < 9:
            ways.append(rf"{whole}\.{decimals[:index]}[{digit + 1}-9][0-9]*")
    if not bound.inclusive:
        ways.append(rf"{whole}\.{decimals}0*[1-9][0-9]*")
    else:
        ways.append(rf"{whole}\.{decimals}[0-9]*" if decimals else whole + _FRACTION)
    return f"/{'|'.join(ways)}/"
