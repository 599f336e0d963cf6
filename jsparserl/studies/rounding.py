"""An estimate as papers print it: the value ± its interval, with no digit that is only noise."""

import dataclasses
import math

_ROUNDING = 1e-6  # float32 runs of one deterministic learner differ by less, relative to the mean


@dataclasses.dataclass(frozen=True)
class Rounded:
    """An entry of a table. Of an interval that is longer on one side, it shows that side."""

    value: float
    low: float
    high: float
    bold: bool = False
    marks: str = ""

    def parts(self) -> tuple[str, str, int]:
        """The value, the half-width (empty if there is none), and their common power of ten."""
        value, half = self.value, max(self.high - self.value, self.value - self.low)
        exact = not math.isfinite(half) or half <= _ROUNDING * abs(value)
        size = _magnitude(value if exact else max(abs(value), half))
        power = 0 if -3 <= size < 7 else size
        # Two digits of the half-width; without one, four of the value and all of its whole part.
        last = min(size - 3, power) if exact else _magnitude(float(f"{half:.1e}")) - 1

        def text(number: float) -> str:
            digits = power - last
            return f"{round(number / 10.0**power, digits) + 0.0:,.{max(digits, 0)}f}"

        if exact:
            short = text(value).rstrip("0").rstrip(".") if last < power else text(value)
            return short, "0" * math.isfinite(half), power
        return text(value), text(half), power

    def __str__(self) -> str:
        value, half, power = self.parts()
        text = f"{value} ± {half}" if half else value
        return f"({text})e{power}" if power and half else f"{text}e{power}" if power else text


def _magnitude(number: float) -> int:
    return math.floor(math.log10(abs(number))) if number else 0
