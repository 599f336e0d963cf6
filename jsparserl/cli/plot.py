"""`jsparserl plot`."""

from pathlib import Path
from typing import Any

import click

from jsparserl.cli import options


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), help="[default: the first file, as .png]")
@click.option("--log/--linear", default=None, help="The scale of the axes.")
@click.option("-x", metavar="AXIS", help="For a study: an axis of its grid, or episode for curves.")
@options.pairs_option("--fix", help="For a study: show one value of an axis; repeatable.")
@click.option(
    "--per-episode/--cumulative",
    default=None,
    help="[default: per episode for a return, cumulative for regret]",
)
@click.option("--bands/--no-bands", default=True, help="Draw the intervals.")
@click.option("--notes/--no-notes", default=True, help="Draw the title, the key and the marks.")
def plot(
    files: tuple[Path, ...],
    out: Path | None,
    x: str | None,
    fix: dict[str, Any],
    **style: Any,
) -> None:
    """Draw the curves of result files, or a study from its folder or its study.nc."""
    from jsparserl.runs.results import netcdf, plots, result
    from jsparserl.studies.dataset import FORMAT as STUDY
    from jsparserl.studies.study import Study

    files = tuple(file / "study.nc" if file.is_dir() else file for file in files)
    out = out or files[0].with_suffix(".png")
    options.check_figure_path(out)
    kinds = [STUDY] if x or fix else [result.FORMAT, STUDY]
    if len(files) == 1 and (dataset := netcdf.read(files[0], *kinds)).format == STUDY:
        figure = Study(dataset).figure(x, **style, **fix)
    else:
        results, ax = [result.load_result(file) for file in files], None
        for file, found in zip(files, results, strict=True):
            name = found.settings["agent"].partition("(")[0]
            label = f"{file.stem}: {name}" if len(files) > 1 else None
            ax = found.plot(ax, label=label, **style)
            if found.settings["fingerprint"] != results[0].settings["fingerprint"]:
                ax.set_title("")
            figure = ax.figure
    plots.save_figure(out, figure)
    click.echo(f"Wrote {out}", err=True)
