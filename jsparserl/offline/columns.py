"""A table's columns as features: numbers as they are, and an indicator for each text category."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
import pandas as pd

from jsparserl.common import checks
from jsparserl.common.spreadsheets import GUARD
from jsparserl.offline.reading import notation

MAX_CELLS = 250_000_000  # rows × features
MAX_CATEGORIES = 100
MISSING = "(missing)"  # the category of an empty cell

_COLUMNS_AT_ONCE = 32
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "?", "-")
_FLAGS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_LIKE_A_NUMBER = r"[^\w]*\d[\d\W]*([eE][-+]?\d+|T[\d\W]+Z?)?"  # also 5%, $3, 1,200 and dates


class Feature(NamedTuple):
    """A column of numbers, or the indicator of one category or of the empty cells in a column."""

    column: str
    category: str = ""
    fill: float | None = None  # what stands for a missing number, if the log had any

    @property
    def name(self) -> str:
        """As users see it: `age`, or `ward=north`."""
        return f"{self.column}={self.category}" if self.category else self.column


def check_size(rows: int, features: int) -> None:
    """Refuses a log past the limit."""
    if rows * features > MAX_CELLS:
        raise ValueError(
            f"{rows:,} rows × {features:,} features is over the limit of {MAX_CELLS:,} cells. "
            "Use fewer episodes or columns"
        )


def listed(names: Any) -> list[str]:
    """No name, one or several, as a list."""
    return [] if names is None else list(map(str, [names] if np.isscalar(names) else names))


def spelling(label: str) -> str:
    """What is left of a label without the slips of typing it."""
    return label.lower().rstrip(".")


@dataclasses.dataclass(frozen=True)
class Table:
    """A DataFrame whose index names the rows in messages."""

    frame: pd.DataFrame
    decimal: str | None = None  # None: as each column shows
    ordered: bool = True  # whether the order of the rows means anything

    def __post_init__(self) -> None:
        if (repeated := self.frame.columns.duplicated()).any():
            name = self.frame.columns[repeated][0]
            raise ValueError(f"two columns are named {name!r}. Rename one")

    def take(self, rows: np.ndarray, *columns: str) -> Self:
        """These rows, by place or by mask, of these columns."""
        return dataclasses.replace(self, frame=self.frame[list(columns)].iloc[rows])

    def find(self, name: str) -> str:
        """The column that `name` spells, in any letter case and with any separators."""
        return name if name in self.frame else checks.choice("column", name, self.frame)

    def find_all(self, names: Sequence[str]) -> list[str]:
        """The columns that one name or several spell."""
        return [self.find(name) for name in listed(names)]

    def refuse(self, column: str, rows: Any, problem: str) -> NoReturn:
        """Raises for the first of the marked rows. In `problem`, {} stands for its value."""
        place = int(np.argmax(rows))
        value = repr(str(self.frame[column].iloc[place]))
        row = self.frame.index[place]
        raise ValueError(f"row {row}, column {column!r}: {problem.replace('{}', value)}")

    def missing(self, column: str) -> np.ndarray:
        """Which cells are empty, or say that they are."""
        cells = self.frame[column]
        absent = cells.isna()
        if cells.dtype.kind == "O":
            text = cells.astype(str).str.strip().str.lower()
            absent |= text.isin(_MISSING) & ~((text == "-") & (text == "+").any())
        return absent.to_numpy(bool)

    def text(self, column: str, blank: str | None = None) -> pd.Series:
        """Every cell as text, with 2.0 and 2 alike. Empty ones are refused, or become `blank`."""
        missing = self.missing(column)
        if missing.any() and blank is None:
            self.refuse(column, missing, "the value is missing. Drop its episode")
        text = self.frame[column].astype(str).astype(object).mask(missing, blank).astype(str)
        text = text.str.normalize("NFKC").str.replace(GUARD, "", regex=True)
        text = text.str.rstrip("\0").str.strip()
        return text.str.replace(rf"^(-?\d+)[.{self.decimal or '.'}]0$", r"\1", regex=True)

    def is_text(self, column: str) -> bool:
        """Whether it holds categories. One number among them makes it a column of numbers."""
        cells = self.frame[column]
        if isinstance(cells.dtype, pd.CategoricalDtype) or cells.dtype.kind != "O":
            return isinstance(cells.dtype, pd.CategoricalDtype)
        text = self.take(~self.missing(column), column).text(column).drop_duplicates().str.lower()
        return not (text.isin(_FLAGS).all() or text.str.fullmatch(_LIKE_A_NUMBER).any())

    def parsed(self, column: str) -> np.ndarray:
        """Every cell as a number, with true and false as 1 and 0, and NaN where it is none."""
        cells = self.frame[column]
        if cells.dtype.kind == "m":
            cells = cells.dt.total_seconds()
        elif cells.dtype.kind not in "biuf":
            text = self.text(column, "").str.lower().replace(_FLAGS)
            cells = notation.numbers(text, self.decimal)
        return cells.to_numpy(float, na_value=np.nan)

    def numbers(self, column: str, advice: str = "", fill: float | None = None) -> np.ndarray:
        """Every cell as a finite number. Empty ones are refused, or become `fill`."""
        values = self.parsed(column)
        if fill is not None:
            values = np.where(self.missing(column), fill, values)
        if not (finite := np.isfinite(values)).all():
            self.take(~finite, column).text(column)
            mark = f"with {self.decimal or '.'!r} as its decimal mark"
            problem = f"{{}} is not a finite number {mark}. Correct it, or set `decimal`{advice}"
            self.refuse(column, ~finite, problem)
        return values

    def flags(self, column: str) -> np.ndarray:
        """Every cell as true or false."""
        values = self.numbers(column)
        if (stray := (values != 0) & (values != 1)).any():
            self.refuse(column, stray, "{} is not true or false, 1 or 0")
        return values == 1

    def times(self, column: str, groups: Any) -> np.ndarray:
        """Numbers as they are, and dates and durations as their ranks within the `groups[n]`."""
        cells = self.frame[column]
        if cells.dtype.kind not in "mM" and np.isfinite(values := self.parsed(column)).all():
            return values
        if cells.hasnans or cells.dtype.kind not in "mM":
            readings = notation.times(self.text(column))
        else:
            readings = [cells]
        if readings[0].hasnans:
            self.refuse(column, readings[0].isna(), "{} is no number, date or duration")
        first, *other = (x.groupby(groups).rank(method="dense").to_numpy() for x in readings)
        if other and (differ := first != other[0]).any():
            problem = "the day or the month may come first in {}. Write dates as 2024-01-31"
            self.refuse(column, differ, problem)
        return first

    def labels(self, column: str) -> np.ndarray:
        """Numbers if all the cells are, and otherwise text."""
        cells = self.frame[column]
        if cells.dtype.kind in "biu" and not cells.hasnans:
            return cells.to_numpy()
        text = self.text(column)
        if text.str.lower().isin(("true", "false")).all():
            return self.flags(column)
        if pd.to_numeric(text.str.replace(",", "."), errors="coerce").hasnans:
            return self.categories(column, None)
        values = self.numbers(column)
        if (merged := pd.Index(values).duplicated() & ~text.duplicated()).any():
            self.refuse(column, merged, "{} equals another label as a number. Rename one of them")
        return values.astype(int) if (values % 1 == 0).all() else values

    def categories(self, column: str, blank: str | None = MISSING) -> np.ndarray:
        """Every cell as one of a few labels."""
        text = self.text(column, blank)
        first = ~text.duplicated()
        if first.sum() > MAX_CATEGORIES:
            raise ValueError(
                f"column {column!r} has {first.sum():,} different labels, and the limit is "
                f"{MAX_CATEGORIES}. Group them, or list the column in `ignore`"
            )
        if (respelled := first & text.map(spelling).duplicated()).any():
            self.refuse(column, respelled, "{} is spelled in another way above. Use one spelling")
        return text.to_numpy(str)

    def matrix(self, features: Sequence[Feature], rows: np.ndarray) -> np.ndarray:
        """The features of the rows in these places, [rows, features]."""
        check_size(len(rows), len(features))
        matrix = np.empty((len(rows), len(features)))
        self.fill(matrix, slice(None), features, rows)
        return matrix

    def fill(
        self, out: np.ndarray, at: Any, features: Sequence[Feature], rows: Any, strict: bool = True
    ) -> None:
        """Writes that matrix to `out[at]`, a few columns at a time to save memory.

        Unless `strict`, a cell that is no number becomes NaN.
        """
        advice = ". If the column holds no numbers, list it in `categories` or in `ignore`"
        for first in range(0, len(features), _COLUMNS_AT_ONCE):
            some = features[first : first + _COLUMNS_AT_ONCE]
            part = self.take(rows, *dict.fromkeys(x.column for x in some))
            labelled = {x.column for x in some if x.category not in ("", MISSING)}
            texts = {name: part.text(name, MISSING) for name in labelled}
            values = []
            for name, category, fill in some:
                if category:
                    values.append(texts[name] == category if name in texts else part.missing(name))
                elif strict or fill is not None:
                    values.append(part.numbers(name, advice, fill))
                else:
                    values.append(part.parsed(name))
            out[at, first : first + len(some)] = np.array(values, float).T
