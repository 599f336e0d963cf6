"""Numbers and times as people write them, wherever the text has only one reading."""

import re
import warnings
from collections.abc import Iterable

import pandas as pd
from pandas.tseries.api import guess_datetime_format

_SWAPPED = str.maketrans(",.", ".,")
# With a dot as the decimal mark: thousands in groups, and what no other mark could explain.
_GROUPED = r"[-+]?[1-9]\d{0,2}(?:[, '’]\d{3})+(?:\.\d+)?"
_ONLY_WITH_A_DOT = re.compile(
    r"[-+]?((0|\d{4,})\.\d+|\d+\.(\d\d?|\d{4,})"
    r"|\d{1,3}([, '’]\d{3})+\.\d+|\d{1,3}(,\d{3}){2,})([eE][-+]?\d+)?"
)


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that these cells show, if they show one: 1,234 alone could be read both ways."""
    cells = set(cells)
    if any(_ONLY_WITH_A_DOT.fullmatch(cell.translate(_SWAPPED)) for cell in cells):
        return ","
    return "." if any(map(_ONLY_WITH_A_DOT.fullmatch, cells)) else None


def numbers(text: pd.Series, decimal: str | None) -> pd.Series:
    """NaN where a cell is no number, or could be two."""
    text = text.str.replace("−", "-")
    decimal = decimal or decimal_mark(text[:200])
    if decimal == ",":
        text = text.str.translate(_SWAPPED)
    plain = text.str.replace("[, '’]" if decimal else "[ '’]", "", regex=True)
    return pd.to_numeric(plain.where(text.str.fullmatch(_GROUPED), text), errors="coerce")


def times(text: pd.Series) -> list[pd.Series]:
    """Every reading of the cells as dates or durations: with the day first, and with the month."""

    def dates(spelling: str, dayfirst: bool = False) -> pd.Series:
        return pd.to_datetime(text, format=spelling, dayfirst=dayfirst, errors="coerce", utc=True)

    def readings() -> Iterable[list[pd.Series]]:
        yield [dates("ISO8601")]
        yield [pd.to_timedelta(text.where(text.str.contains("[:a-z]")), errors="coerce")]
        first = text.iloc[0]
        orders = [False] if first[:4].isdigit() else [True] if "." in first[:3] else [False, True]
        yield [dates(guess_datetime_format(first, order) or "ISO8601") for order in orders]
        yield [dates("mixed", order) for order in orders]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # pandas says when only one order can fit
        for some in readings():
            if whole := [reading for reading in some if not reading.hasnans]:
                return whole
    return some[:1]
