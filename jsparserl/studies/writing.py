"""Tables as CSV, LaTeX, Markdown, HTML and plain text, in which labels stay text."""

import html
import numbers
import re
from pathlib import Path
from typing import Any

import pandas as pd

from jsparserl.common.files import PathLike, replacing
from jsparserl.runs.results.statistics import DOUBT_MARK, DOUBT_NOTE, is_doubt

_LATEX = str.maketrans(
    {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", DOUBT_MARK: r"\dag{}"}
)


def write_table(path: PathLike, table: Any) -> None:
    """Writes a pandas table as .csv, at full precision, as .tex, for booktabs, or as .md.

    An index becomes columns, unless it only numbers the rows. In CSV, text that a spreadsheet
    would run as a formula gets an apostrophe in front. In LaTeX and Markdown, a caveat of too few
    seeds or instances becomes †, with one note under the table.
    """
    writers = {".csv": _csv, ".tex": _latex, ".md": _markdown}
    if (suffix := Path(path).suffix.lower()) not in writers:
        raise ValueError(f"{path}: a table's name must end in .csv, .tex or .md")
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

    style = _marked(table).style.hide(axis="index").format(cell, escape="latex")
    text = style.format_index(cell, axis="columns", escape="latex").to_latex(hrules=True)
    note = rf"\multicolumn{{{table.shape[1]}}}{{l}}{{\footnotesize {cell(DOUBT_NOTE)}}} \\" + "\n"
    return text.replace("\\bottomrule\n", "\\bottomrule\n" + note * _has_doubts(table))


def _markdown(table: Any) -> str:
    def row(values: Any) -> str:
        return f"| {' | '.join(markdown_text(shown(value)) for value in values)} |\n"

    rule = "".join("|--:" if kind.kind in "iuf" else "|---" for kind in table.dtypes) + "|\n"
    body = "".join(map(row, _marked(table).itertuples(index=False)))
    return row(table.columns) + rule + body + f"\n{DOUBT_NOTE}\n" * _has_doubts(table)


def markdown_text(text: str) -> str:
    """Text that Markdown shows as written, on one line."""
    return re.sub(r"([\\`*_$\[\]|~])", r"\\\1", html.escape(" ".join(text.split()), quote=False))


def _has_doubts(table: Any) -> bool:
    return any(map(is_doubt, table.get("caveat", ())))


def _marked(table: Any) -> Any:
    if not _has_doubts(table):
        return table
    return table.assign(caveat=[DOUBT_MARK if is_doubt(x) else x for x in table["caveat"]])


def shown(value: Any) -> str:
    """Five digits of a fraction, all of a count, and nothing for a missing value."""
    if pd.isna(value):
        return ""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return str(value)
    return f"{value:,}" if isinstance(value, numbers.Integral) else f"{value:,.5g}"


def as_text(table: Any, max_rows: int | None = None) -> str:
    """For terminals."""
    return _marked(table).astype(object).map(shown).to_string(index=False, max_rows=max_rows)


def as_html(table: Any, max_rows: int | None = None) -> str:
    """For notebooks."""
    return (
        _marked(table).astype(object).map(shown).to_html(index=False, max_rows=max_rows, border=0)
    )


def as_records(table: Any) -> list[dict[str, Any]]:
    """For JSON, which has no NaN."""
    return table.astype(object).where(table.notna(), None).to_dict("records")
