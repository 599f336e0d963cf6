"""Tables as CSV, LaTeX, Markdown, HTML and plain text, in which labels stay text."""

import html
import numbers
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from jsparserl.common.files import PathLike, replacing
from jsparserl.common.spreadsheets import inert
from jsparserl.runs.results.statistics import DOUBT_MARK, DOUBT_NOTE, is_doubt
from jsparserl.studies.rounding import Rounded

_GREEK = (
    "αalpha βbeta γgamma δdelta εvarepsilon ζzeta ηeta θtheta ιiota κkappa λlambda μmu νnu ξxi πpi "
    "ρrho σsigma τtau υupsilon φphi χchi ψpsi ωomega ΓGamma ΔDelta ΘTheta ΛLambda ΞXi ΠPi ΣSigma "
    "ΦPhi ΨPsi ΩOmega"
)
_SYMBOLS = f"{_GREEK} ±pm ×times ≤leq ≥geq ∞infty √surd †dagger ‡ddagger"  # pdflatex lacks most
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "−": "$-$"}
    | {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\\": r"\textbackslash{}"}
    | {word[0]: f"$\\{word[1:]}$" for word in _SYMBOLS.split()}
)


def write_table(path: PathLike, table: Any) -> None:
    """Writes a pandas table as .csv, at full precision, as .tex, for booktabs, or as .md.

    An index becomes columns, unless it only numbers the rows. In CSV, text that a spreadsheet
    would run as a formula gets an apostrophe in front. In LaTeX and Markdown, a caveat of too few
    seeds or instances becomes †, with one note under the table.
    """
    writers = {".csv": _csv, ".tex": as_latex, ".md": as_markdown}
    if (suffix := Path(path).suffix.lower()) not in writers:
        raise ValueError(f"{path}: a table's name must end in .csv, .tex or .md")
    table = pd.DataFrame(table)
    if any(table.index.names) or table.index.dtype.kind != "i":
        table = table.reset_index()
    write_text(path, writers[suffix](table))


def write_text(path: PathLike, text: str) -> None:
    """The file appears whole or not at all."""
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def _csv(table: Any) -> str:
    return inert(table).to_csv(index=False, lineterminator="\n")


def as_latex(table: Any, notes: Sequence[str] = (), rules: Sequence[int] = ()) -> str:
    """A tabular for booktabs, with notes under it and a rule above each of the rows in `rules`."""

    def row(values: Any) -> str:
        return " & ".join(map(_latex_cell, values)) + r" \\"

    rows = enumerate(_marked(table).itertuples(index=False))
    lines = [
        r"{\small",
        rf"\begin{{tabular}}{{{''.join('r' if x else 'l' for x in _numeric(table))}}}",
        r"\toprule",
        row(table.columns),
        *("\\midrule\n" * (place == 0 or place in rules) + row(values) for place, values in rows),
        r"\bottomrule",
        r"\end{tabular}}",
    ]
    if notes := _with_doubts(table, notes):  # as a paragraph, so that they do not widen the table
        lines += [r"\par\smallskip{\footnotesize", *map(_latex_cell, notes), r"\par}"]
    return "\n".join(lines) + "\n"


def _latex_cell(value: Any) -> str:
    if isinstance(value, Rounded):
        mean, half, power = value.parts()
        text = rf"{mean} \pm {half}" if half else mean
        if power:
            text = (f"({text})" if half else text) + rf"\times10^{{{power}}}"
        text = f"${text.replace(',', '{,}')}$"
        marks = value.marks.translate(_LATEX).replace("$", "")
        text = rf"{{\boldmath{text}}}" if value.bold else text
        return text + rf"\rlap{{$^{{{marks}}}$}}" * bool(marks)
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and shown(value):
        text = re.sub(r"e\+?(-?)0*(\d+)", r"\\times10^{\1\2}", shown(value))
        return f"${text.replace(',', '{,}')}$"
    text = " ".join(shown(value).translate(_LATEX).split())
    return f"{{{text}}}" if text.startswith(("[", "*")) else text  # or `\\` would take it


def as_markdown(table: Any, notes: Sequence[str] = ()) -> str:
    """A table as GitHub reads it, with notes under it."""

    def row(values: Any) -> str:
        cells = (_emphasised(x, markdown_text(shown(x)), "**{}**") for x in values)
        return f"| {' | '.join(cells)} |\n"

    rule = "".join("|--:" if numeric else "|---" for numeric in _numeric(table)) + "|\n"
    body = "".join(map(row, _marked(table).itertuples(index=False)))
    under = "".join(markdown_text(note) + "\n" for note in _with_doubts(table, notes))
    return row(table.columns) + rule + body + "\n" * bool(under) + under


def _numeric(table: Any) -> list[bool]:
    """Which columns are aligned to the right."""
    return [cells.dtype.kind in "iuf" or _has_entries(cells) for _, cells in table.items()]


def _has_entries(cells: Any) -> bool:
    return any(isinstance(value, Rounded) for value in cells)


def _emphasised(value: Any, text: str, bold: str) -> str:
    if not isinstance(value, Rounded):
        return text
    return (bold.format(text) if value.bold else text) + value.marks


def markdown_text(text: str) -> str:
    """Text that Markdown shows as written, on one line."""
    return re.sub(r"([\\`*_$\[\]|~])", r"\\\1", html.escape(" ".join(text.split()), quote=False))


def _has_doubts(table: Any) -> bool:
    return any(map(is_doubt, table.get("caveat", ())))


def _with_doubts(table: Any, notes: Sequence[str]) -> list[str]:
    return [*notes, *[DOUBT_NOTE] * _has_doubts(table)]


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
    """For terminals, where * stands for bold."""

    def cell(value: Any) -> str:
        marks = "*" * value.bold + value.marks if isinstance(value, Rounded) else None
        return shown(value) if marks is None else f"{value}{marks:<3}"

    texts = _marked(table).astype(object).map(cell)
    heads = [f"{name}{'   ' * _has_entries(cells)}" for name, cells in table.items()]
    text = texts.to_string(index=False, max_rows=max_rows, header=heads)
    return "\n".join(line.rstrip() for line in text.splitlines())


def as_html(table: Any, max_rows: int | None = None) -> str:
    """For notebooks."""

    def cell(value: Any) -> str:
        return _emphasised(value, html.escape(shown(value)), "<b>{}</b>")

    escaped = _marked(table).astype(object).map(cell).rename(columns=cell)
    return escaped.to_html(index=False, max_rows=max_rows, border=0, escape=False)


def as_records(table: Any) -> list[dict[str, Any]]:
    """For JSON, which has no NaN."""
    return table.astype(object).where(table.notna(), None).to_dict("records")
