"""From a CSV file, a Parquet file or a DataFrame to a `Table`."""

import csv
import itertools
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jsparserl.common import checks
from jsparserl.offline.columns import Table, check_size

MAX_FILE_BYTES = 2e9

_HEAD_LINES = 200
_MOST_ROLES = 7  # columns that are no features: the action, the reward, an index and so on
_SEPARATORS = ",;\t|"
# A comma that cannot be one between thousands, as that of 1,234 can.
_DECIMAL_COMMA = re.compile(r"-?(0,\d+|\d{4,},\d+|\d+,(\d\d?|\d{4,}))([eE][-+]?\d+)?")
_DOTTED, _THOUSANDS = re.compile(r"-?\d+\.[\d.]+"), re.compile(r"-?[1-9]\d{0,2}(\.\d{3})+")
_INDEX_NAMES = re.compile(r"(unnamed:\d+|index|row|)")


def read_table(
    source: Any, wanted: Sequence[str], text: Sequence[str] = (), decimal: str | None = None
) -> Table:
    """The table without its empty rows and its index column.

    Args:
        source: a path or a DataFrame.
        wanted: names that tell a CSV file's header from a title above it.
        text: columns to be read as written, since the labels 1.1 and 1.10 differ.
        decimal: "." or ","; by default what the first rows show.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', got {decimal!r}")
    if isinstance(source, pd.DataFrame):
        frame = source
    elif not isinstance(source, str | Path):
        raise ValueError(f"expected a file's path or a DataFrame, got {type(source).__name__}")
    elif not (path := Path(source)).is_file():
        raise ValueError("there is no such file")
    elif path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is over the limit of {checks.readable_size(MAX_FILE_BYTES)}")
    elif path.suffix.lower() in (".parquet", ".pq"):
        metadata = checks.optional("pyarrow.parquet", "parquet").read_metadata(path)
        _check_size(metadata.num_rows, metadata.schema.names)
        frame = pd.read_parquet(path)
    else:
        try:
            frame, decimal = _read_csv(path, wanted, text, decimal)
        except UnicodeDecodeError:
            raise ValueError("it is not UTF-8 text. Save it as 'CSV UTF-8'") from None
        except csv.Error as error:
            raise ValueError(f"it cannot be read as CSV: {error}") from None
    return Table(_tidy(frame, wanted), decimal or ".")


def _read_csv(
    path: Path, wanted: Sequence[str], text: Sequence[str], decimal: str | None
) -> tuple[pd.DataFrame, str]:
    with path.open(encoding="utf-8-sig") as file:
        head = list(itertools.islice(file, _HEAD_LINES))
    if not "".join(head).strip():
        raise ValueError("it is empty")

    def cells(line: int, separator: str) -> list[str]:
        return next(csv.reader([head[line]], delimiter=separator, skipinitialspace=True), [])

    def likeness(place: tuple[int, str]) -> tuple[int, int]:
        names = set(map(checks.plain, cells(*place)))
        return len(names & set(map(checks.plain, wanted))), sum(x[:1].isalpha() for x in names)

    line, separator = max(itertools.product(range(min(len(head), 20)), _SEPARATORS), key=likeness)
    names = cells(line, separator)
    with path.open("rb") as lines:  # counting them is far quicker than parsing them
        _check_size(sum(1 for _ in lines) - line - 1, names)
    body = [cell for row in range(line + 1, len(head)) for cell in cells(row, separator)]
    decimal = decimal or _decimal_mark(body, separator)
    as_written = set(map(checks.plain, text))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # `Table` finds the odd cell
        # The header is read as a row of the file, so that pandas refuses any longer row.
        options = {"sep": separator, "encoding": "utf-8-sig", "skipinitialspace": True}
        pd.read_csv(path, header=None, skiprows=line, nrows=2, **options)
        frame = pd.read_csv(
            path,
            names=range(len(names)),
            skiprows=line + 1,
            decimal=decimal,
            dtype={i: str for i, name in enumerate(names) if checks.plain(name) in as_written},
            keep_default_na=False,  # "None" may be an action
            na_values=[""],
            skip_blank_lines=False,
            **options,
        )
    frame.index += line + 2  # as a spreadsheet numbers them
    frame.columns = names
    return frame, decimal


def _decimal_mark(cells: list[str], separator: str) -> str:
    if any(map(_DECIMAL_COMMA.fullmatch, cells)):
        return ","
    dotted = list(filter(_DOTTED.fullmatch, cells))
    if separator == ";" and dotted and all(map(_THOUSANDS.fullmatch, dotted)):
        raise ValueError(
            f"the dot in {dotted[0]} may separate thousands. If so, save the file without such "
            "dots, and otherwise set `decimal` to '.'"
        )
    return "."


def _check_size(rows: int, names: Sequence[str]) -> None:
    """Refuses a file that is clearly too large, before it is read."""
    check_size(rows, sum("next" not in name.lower() for name in names) - _MOST_ROLES)


def _tidy(frame: pd.DataFrame, wanted: Sequence[str]) -> pd.DataFrame:
    names = [str(name).strip() for name in frame.columns]
    frame, filled = frame.copy(deep=False), frame.notna().to_numpy()
    frame.columns = names
    rows = filled.any(axis=1)
    if not rows.any():
        raise ValueError("it has no rows of data")
    indexes = np.array([bool(_INDEX_NAMES.fullmatch(checks.plain(name))) for name in names])
    indexes &= ~np.isin(names, wanted)
    for place in np.flatnonzero(indexes & filled.any(axis=0)):
        cells = frame.iloc[rows, place]
        indexes[place] = cells.is_unique and (cells.dtype.kind != "f" or (cells % 1 == 0).all())
        if not indexes[place] and not names[place]:
            raise ValueError(f"column {place + 1} has no name. Give it one, or delete it")
    if indexes.any() or not rows.all():
        frame = frame.loc[rows, ~indexes]
    return frame
