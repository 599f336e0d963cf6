"""From a CSV file, Parquet files or a DataFrame to a `Table`."""

import csv
import itertools
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from jsparserl.common import checks
from jsparserl.common.spreadsheets import GUARD
from jsparserl.offline.columns import Table, check_size
from jsparserl.offline.reading import notation

MAX_FILE_BYTES = 2e9
PARQUET = ".parquet", ".parq", ".pq"

_HEAD_LINES = 200
_MOST_ROLES = 12  # columns that are no features: the action, the reward, an index and so on
_SEPARATORS = ",;\t| "
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_INDEX_NAMES = re.compile(r"(unnamed:\d+|index|row|)")


def read_table(
    source: Any, wanted: Sequence[str], text: Sequence[str] = (), decimal: str | None = None
) -> Table:
    """The table without its empty rows, and with the `wanted` levels of its index as columns.

    Args:
        source: a path or a DataFrame.
        wanted: names that tell a CSV file's header from a title above it.
        text: columns to be read as written, since the labels 1.1 and 1.10 differ.
        decimal: "." or ","; by default what the first rows show.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', got {decimal!r}")
    ordered = True
    if isinstance(source, pd.DataFrame):
        frame = source
    elif not isinstance(source, str | Path):
        raise ValueError(f"expected a file's path or a DataFrame, got {type(source).__name__}")
    elif not (path := Path(source)).exists():
        raise ValueError("there is no such file")
    elif path.is_dir() or path.suffix.lower() in PARQUET:
        files = checks.optional("pyarrow.dataset", "parquet").dataset(path, partitioning="hive")
        _check_size(files.count_rows(), files.schema.names)
        frame, ordered = files.to_table().to_pandas(), len(files.files) == 1
    else:
        try:
            frame, decimal = _read_csv(path, wanted, text, decimal)
        except UnicodeDecodeError:
            raise ValueError("it is not UTF-8 text. Save it as 'CSV UTF-8'") from None
        except (csv.Error, OSError, EOFError) as error:
            raise ValueError(f"it cannot be read as CSV: {error}") from None
    return Table(_tidy(frame, wanted), decimal, ordered)


def plain_columns(frame: pd.DataFrame, wanted: Sequence[str]) -> pd.DataFrame:
    """With text for names, pandas' usual types, and the `wanted` levels of the index as columns."""
    frame = frame.copy(deep=False)
    frame.columns = [re.sub(GUARD, "", str(name)).strip() for name in frame.columns]
    lacking = set(map(checks.plain, wanted)) - set(map(checks.plain, frame.columns))
    for level in frame.index.names:
        if level is not None and checks.plain(str(level)) in lacking:
            frame = pd.concat([frame, frame.index.to_frame()[level].rename(str(level))], axis=1)
    for place, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.ArrowDtype):
            frame.isetitem(place, frame.iloc[:, place].array.__arrow_array__().to_pandas().array)
    return frame


def _read_csv(
    path: Path, wanted: Sequence[str], text: Sequence[str], decimal: str | None
) -> tuple[pd.DataFrame, str | None]:
    options: dict[str, Any] = {"encoding": "utf-8-sig", "compression": "infer"}
    lines = _count_lines(path)
    with get_handle(path, "r", **options) as file:
        head = list(itertools.islice(file.handle, _HEAD_LINES))
    if not "".join(head).strip():
        raise ValueError("it is empty")
    commented = head[0].startswith("# ")  # as numpy.savetxt writes a header

    def records(separator: str) -> Any:
        plain = (line.removeprefix("# " * commented) for line in head)
        return csv.reader(plain, delimiter=separator, skipinitialspace=True)

    def likeness(candidate: tuple[str, int, list[str]]) -> tuple[int, int]:
        names = set(map(checks.plain, candidate[2]))
        return len(names & set(map(checks.plain, wanted))), sum(x[:1].isalpha() for x in names)

    separators = _SEPARATORS if commented else _SEPARATORS.strip(" ")
    candidates = [(x, *row) for x in separators for row in zip(range(20), records(x), strict=False)]
    separator, line, names = max(candidates, key=likeness)
    _check_size(lines - line - 1, names)
    body = [cell for row in itertools.islice(records(separator), line + 1, None) for cell in row]
    decimal = decimal or notation.decimal_mark(body)
    if not decimal and separator == ";" and (dotted := list(filter(_THOUSANDS.fullmatch, body))):
        raise ValueError(
            f"the dot in {dotted[0]} may separate thousands. If so, set `decimal` to ',', and "
            "otherwise to '.'"
        )
    as_written = set(map(checks.plain, text))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # `Table` finds the odd cell
        # The header is read as a row of the file, so that pandas refuses any longer row.
        options |= {"sep": separator, "skipinitialspace": True}
        pd.read_csv(path, header=None, skiprows=line, nrows=2, **options)
        frame = pd.read_csv(
            path,
            names=range(len(names)),
            skiprows=line + 1,
            decimal=decimal or ".",
            dtype={i: str for i, name in enumerate(names) if checks.plain(name) in as_written},
            keep_default_na=False,  # "None" may be an action
            na_values=[""],
            skip_blank_lines=False,
            **options,
        )
    frame.index += line + 2  # as a spreadsheet numbers them
    frame.columns = [" ".join(name.split()) for name in names]
    return frame, decimal


def _count_lines(path: Path) -> int:
    """Counting them is far quicker than parsing them. The limit holds for the unpacked text."""
    lines, size = 0, 0
    with get_handle(path, "rb", compression="infer", is_text=False) as file:
        while block := file.handle.read(2**24):
            lines, size = lines + block.count(b"\n"), size + len(block)
            if max(size, path.stat().st_size) > MAX_FILE_BYTES:
                raise ValueError(f"it is over the limit of {checks.readable_size(MAX_FILE_BYTES)}")
    return lines


def _check_size(rows: int, names: Sequence[str]) -> None:
    """Refuses a file that is clearly too large, before it is read."""
    check_size(rows, sum("next" not in name.lower() for name in names) - _MOST_ROLES)


def _tidy(frame: pd.DataFrame, wanted: Sequence[str]) -> pd.DataFrame:
    frame = plain_columns(frame, wanted)
    names, filled = list(frame.columns), frame.notna().to_numpy(bool)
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
