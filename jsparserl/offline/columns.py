"""A table's columns as features: numbers as they are, and an indicator for each text category."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
import pandas as pd

from jsparserl.common import checks

MAX_CELLS = 250_000_000  # rows × features
MAX_CATEGORIES = 100

_COLUMNS_AT_ONCE = 32
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "?", "-")
_FLAGS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_LIKE_A_NUMBER = r"[^\w]*\d[\d\W]*([eE][-+]?\d+|T[\d\W]+Z?)?"  # also 5%, $3, 1,200 and dates


class Feature(NamedTuple):
    """A column of numbers, or the indicator of one category in a column of text."""

    column: str
    category: str = ""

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
    decimal: str = "."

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

    def text(self, column: str) -> pd.Series:
        """Every cell as text, with 2.0 and 2 alike."""
        if (missing := self.missing(column)).any():
            self.refuse(column, missing, "the value is missing. Fill it in, or drop its episode")
        cells = self.frame[column]
        text = cells.astype(str).str.normalize("NFKC").str.rstrip("\0").str.strip()
        return text.str.replace(rf"^(-?\d+)[.{self.decimal}]0$", r"\1", regex=True)

    def is_text(self, column: str) -> bool:
        """Whether it holds categories. One number among them makes it a column of numbers."""
        cells = self.frame[column]
        if isinstance(cells.dtype, pd.CategoricalDtype) or cells.dtype.kind != "O":
            return isinstance(cells.dtype, pd.CategoricalDtype)
        text = self.take(~self.missing(column), column).text(column).drop_duplicates().str.lower()
        return not (text.isin(_FLAGS).all() or text.str.fullmatch(_LIKE_A_NUMBER).any())

    def numbers(self, column: str, advice: str = "") -> np.ndarray:
        """Every cell as a finite number, with true and false as 1 and 0."""
        cells = self.frame[column]
        if cells.dtype.kind not in "biuf" or cells.hasnans:
            text = self.text(column).str.lower().replace(_FLAGS).str.replace("−", "-")
            if self.decimal == ",":
                text = text.str.translate(str.maketrans(",.", ".,"))
            cells = pd.to_numeric(text, errors="coerce")
        values = cells.to_numpy(float, na_value=np.nan)
        if not (finite := np.isfinite(values)).all():
            problem = f"{{}} is not a finite number with {self.decimal!r} as its decimal mark"
            self.refuse(column, ~finite, f"{problem}. Correct it, or set `decimal`{advice}")
        return values

    def flags(self, column: str) -> np.ndarray:
        """Every cell as true or false."""
        values = self.numbers(column)
        if (stray := (values != 0) & (values != 1)).any():
            self.refuse(column, stray, "{} is not true or false, 1 or 0")
        return values == 1

    def times(self, column: str) -> Any:
        """Every cell as a number, or else as a date."""
        if self.frame[column].dtype.kind not in "iuf":
            dates = pd.to_datetime(self.text(column), format="ISO8601", errors="coerce", utc=True)
            if not dates.hasnans:
                return dates.array
            if dates.notna().any():
                self.refuse(column, dates.isna(), "{} is not a date such as 2024-01-31")
        return self.numbers(column, ". Write a date as 2024-01-31 or 2024-01-31 14:30")

    def labels(self, column: str) -> np.ndarray:
        """Numbers if all the cells are, and otherwise text."""
        cells, text = self.frame[column], self.text(column)
        if cells.dtype.kind in "biu":
            return cells.to_numpy()
        if text.str.lower().isin(("true", "false")).all():
            return self.flags(column)
        if pd.to_numeric(text.str.replace(",", "."), errors="coerce").hasnans:
            return self.categories(column)
        values = self.numbers(column)
        if (merged := pd.Index(values).duplicated() & ~text.duplicated()).any():
            self.refuse(column, merged, "{} equals another label as a number. Rename one of them")
        return values.astype(int) if (values % 1 == 0).all() else values

    def categories(self, column: str) -> np.ndarray:
        """Every cell as one of a few labels."""
        text = self.text(column)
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

    def fill(self, out: np.ndarray, at: Any, features: Sequence[Feature], rows: np.ndarray) -> None:
        """Writes that matrix to `out[at]`, a few columns at a time to save memory."""
        advice = ". If the column holds no numbers, list it in `categories` or in `ignore`"
        for first in range(0, len(features), _COLUMNS_AT_ONCE):
            some = features[first : first + _COLUMNS_AT_ONCE]
            part = self.take(rows, *dict.fromkeys(x.column for x in some))
            texts = {name: part.text(name) for name in {x.column for x in some if x.category}}
            values = [
                texts[name] == category if category else part.numbers(name, advice)
                for name, category in some
            ]
            out[at, first : first + len(some)] = np.array(values, float).T
