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
def plot(
    files: tuple[Path, ...], out: Path | None, log: bool | None, x: str | None, fix: dict[str, Any]
) -> None:
    """Draw the regret curves of result files, or a study from its folder or its study.nc."""
    from jsparserl.results import netcdf, result
    from jsparserl.results.plots import save_figure
    from jsparserl.studies import cube, study

    files = tuple(file / "study.nc" if file.is_dir() else file for file in files)
    out = out or files[0].with_suffix(".png")
    options.check_figure_path(out)
    kinds = [cube.FORMAT] if x or fix else [result.FORMAT, cube.FORMAT]
    if len(files) == 1 and (dataset := netcdf.read(files[0], *kinds)).format == cube.FORMAT:
        ax = study.Study(dataset).plot(x, log=log, **fix)
    else:
        ax = _plot_results(files, bool(log))
    save_figure(out, ax.figure)
    click.echo(f"Wrote {out}", err=True)


def _plot_results(files: tuple[Path, ...], log: bool) -> Any:
    from jsparserl.results.result import load_result

    results, ax = [load_result(file) for file in files], None
    same_environment = len({result.settings["fingerprint"] for result in results}) == 1
    for file, result in zip(files, results, strict=True):
        agent = result.settings["agent"]
        ax = result.plot(ax, label=agent if len(files) == 1 else f"{file.stem}: {agent}", log=log)
        if not same_environment:
            ax.set_title("")
    return ax
