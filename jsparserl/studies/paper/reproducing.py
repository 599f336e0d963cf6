"""`reproduce`: copy each figure's study, run it, draw it and write the report."""

import functools
import importlib
import re
import tomllib
from collections.abc import Callable, Iterable
from importlib import resources
from pathlib import Path

import matplotlib.pyplot as plt

from jsparserl.common import checks
from jsparserl.common.files import PathLike
from jsparserl.runs.results.plots import save_figure
from jsparserl.studies.grid import make_grid
from jsparserl.studies.paper import FIGURES
from jsparserl.studies.paper.drawing import STYLE
from jsparserl.studies.paper.experiment import Experiment
from jsparserl.studies.reading import read_spec
from jsparserl.studies.writing import write_table, write_text

_INTRODUCTION = """# Online sparse reinforcement learning, measured

Hao, Lattimore, Szepesvári and Wang (2021) prove bounds and run no experiments. Every number below
was computed from the data in this folder. Brackets hold 95% intervals.
"""
_ADVICE = "Delete the file to get the original back, or run it with jsparserl sweep."


def reproduce(
    out: PathLike,
    figures: Iterable[int | str] = (),
    *,
    full: bool = False,
    announce: Callable[[str], object] = lambda stem: None,
    mapper: Callable[..., Iterable[str]] = map,
) -> Path:
    """Makes figures with their data, and returns the path of the report. Call it again to resume.

    Args:
        out: the folder. A study file that is already there is run as it stands.
        figures: numbers from 1 to 7, or names; all of them by default.
        full: the size for accelerators. Its files' names end in -full.
        announce: is told each figure's name as it ends.
        mapper: such as a process pool's `imap_unordered`, to make figures side by side.
    """
    out, suffix = Path(out), "-full" * checks.flag("full", full)
    figures = [figures] if isinstance(figures, int | str) else figures
    names = list(dict.fromkeys(map(_figure_name, figures))) or FIGURES
    report = out / f"report{suffix}.md"
    for stem in mapper(functools.partial(_make, out, full), names):
        announce(stem)
        sections = (out / (_stem(other) + suffix) / "section.md" for other in FIGURES)
        texts = [path.read_text(encoding="utf-8") for path in sections if path.exists()]
        write_text(report, "\n".join([_INTRODUCTION, *texts]))
    return report


def study_text(name: str, full: bool) -> str:
    """A figure's study file. For the full size, `# full: …` lines replace the one above them."""
    file = resources.files("jsparserl.studies.paper") / f"{_stem(name)}.toml"
    text = file.read_text(encoding="utf-8")
    if full:
        return re.sub(r"^(?!# full: ).*\n(?=# full: )|^# full: ", "", text, flags=re.M)
    return re.sub(r"^# full: .*\n", "", text, flags=re.M)


def _figure_name(figure: int | str) -> str:
    if re.fullmatch(r"-?\d+", str(figure)):
        return FIGURES[checks.count("a figure's number", figure, most=len(FIGURES)) - 1]
    return checks.choice("figure", re.sub(r"^\d-", "", str(figure)), FIGURES)


def _stem(name: str) -> str:
    return f"{FIGURES.index(name) + 1}-{name}"


def _make(out: Path, full: bool, name: str) -> str:
    folder, shipped = out / (_stem(name) + "-full" * full), study_text(name, full)
    file = folder.with_suffix(".toml")
    if not file.exists():
        write_text(file, shipped)
    _check_axes(file, shipped)
    experiment = Experiment(file, folder)
    module = importlib.import_module(f"jsparserl.studies.paper.{name.replace('-', '_')}")
    with plt.rc_context(STYLE):
        try:
            finding = module.find(experiment)
        except KeyError as error:
            raise ValueError(f"{file} has no {error}, which this figure needs. {_ADVICE}") from None
        for suffix in (".png", ".pdf"):
            save_figure(folder.with_suffix(suffix), finding.figure)
    write_table(folder.with_suffix(".csv"), finding.table)

    source = f"Study: `{file.name}`. Data: `{folder.name}.csv`, and every run in `{folder.name}/`."
    if file.read_text(encoding="utf-8-sig") != shipped:
        source += " This study file differs from the one that this version ships."
    if experiment.unconverged:
        source += f" **{experiment.unconverged:,} fits did not converge.**"
    heading = f"## {FIGURES.index(name) + 1}. {module.TITLE}"
    parts = [heading, f"![{module.TITLE}]({folder.name}.png)", *finding.paragraphs, source]
    write_text(folder / "section.md", "\n\n".join(filter(None, parts)) + "\n")
    return folder.name


def _check_axes(file: Path, shipped: str) -> None:
    """A figure would mix up the cells of an axis that it does not know."""
    axes, needed = (make_grid(read_spec(x)).dimensions for x in (file, tomllib.loads(shipped)))
    numeric = not any(isinstance(value, str) for values in axes.values() for value in values)
    if axes.keys() != needed.keys() or not numeric:
        raise ValueError(
            f"{file} has the axes {list(axes)}, and this figure needs {list(needed)}, with only "
            f"numbers on them. {_ADVICE}"
        )
