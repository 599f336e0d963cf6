"""Tables as CSV, LaTeX, HTML and plain text, in which labels stay text."""

import numbers
import re
from pathlib import Path
from typing import Any

import pandas as pd

from jsparserl.common.files import PathLike, replacing

_LATEX = str.maketrans({"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"})


def write_table(path: PathLike, table: Any) -> None:
    """Writes a pandas table as .csv, at full precision, or as .tex, for booktabs.

    An index becomes columns, unless it only numbers the rows. In CSV, text that a spreadsheet
    would run as a formula gets an apostrophe in front.
    """
    writers = {".csv": _csv, ".tex": _latex}
    if (suffix := Path(path).suffix.lower()) not in writers:
        raise ValueError(f"{path}: a table's name must end in .csv or .tex")
    table = pd.DataFrame(table)
    if any(table.index.names) or table.index.dtype.kind != "i":
        table = table.reset_index()
    with replacing(path) as scratch:
        scratch.write_text(writers[suffix](table), encoding="utf-8", newline="")


def _csv(table: Any) -> str:
    def inert(value: Any) -> Any:
        formula = isinstance(value, str) and re.match(r"\s*[=+@-]|[\t\r]", value)
        return f"'{value}" if formula else value

    guarded = table.rename(columns=inert)
    for name in guarded.select_dtypes(exclude=["number", "bool"]):
        guarded[name] = guarded[name].map(inert)
    return guarded.to_csv(index=False, lineterminator="\n")


def _latex(table: Any) -> str:
    def cell(value: Any) -> str:
        if not isinstance(value, str):
            text = re.sub(r"e\+?(-?)0*(\d+)", r"\\times10^{\1\2}", shown(value)).replace(",", "{,}")
            return f"${text}$" if isinstance(value, numbers.Real) and text else text
        text = " ".join(value.translate(_LATEX).split())  # pandas has escaped the rest
        return f"{{{text}}}" if text.startswith(("[", "*")) else text  # or `\\` would take it

    style = table.style.hide(axis="index").format(cell, escape="latex")
    return style.format_index(cell, axis="columns", escape="latex").to_latex(hrules=True)


def shown(value: Any) -> str:
    """Five digits of a fraction, all of a count, and nothing for a missing value."""
    if pd.isna(value):
        return ""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return str(value)
    return f"{value:,}" if isinstance(value, numbers.Integral) else f"{value:,.5g}"


def as_text(table: Any, max_rows: int | None = None) -> str:
    """For terminals."""
    return table.astype(object).map(shown).to_string(index=False, max_rows=max_rows)


def as_html(table: Any, max_rows: int | None = None) -> str:
    """For notebooks."""
    return table.astype(object).map(shown).to_html(index=False, max_rows=max_rows, border=0)


def as_records(table: Any) -> list[dict[str, Any]]:
    """For JSON, which has no NaN."""
    return table.astype(object).where(table.notna(), None).to_dict("records")
