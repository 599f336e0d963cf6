"""`jsparserl sweep`."""

import json
import sys
from pathlib import Path

import click

from jsparserl.cli import options
from jsparserl.cli.shell import batches_text, stopping_at_once


@click.command()
@click.argument("study", type=options.FILE)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for batches, tables and the figure.  [default: STUDY-results]",
)
@click.option("--dry-run", is_flag=True, help="Check the file and list its cells.")
@options.scheduler
@options.as_json
def sweep(
    study: Path, out: Path | None, dry_run: bool, scheduler: str | None, as_json: bool
) -> None:
    """Run a study file: agents over a grid. Run it again to resume.

    \b
    episodes = 2e4
    num_seeds = 256
    instances = 20
    agents = ["lasso-fqi", {name = "ridge-fqi", label = "Ridge"}]
    [environment]
    name = "random-sparse"
    dim = [64, 256, 1024]     # every list is an axis

    The exit status is 1 if some cells failed; the others' results are written.
    """
    with stopping_at_once():
        from jsparserl.studies import sweeping, writing

        if dry_run:
            cells = sweeping.list_cells(study)
            text = f"{writing.as_text(cells)}\n{len(cells):,} cell{'s' * (len(cells) > 1)}"
            click.echo(json.dumps({"cells": writing.as_records(cells)}) if as_json else text)
            return
        out = out or study.with_name(f"{study.stem}-results")
        finished = sweeping.sweep(study, out, scheduler=scheduler)
    counts = {kind: finished.dataset.attrs[f"{kind}_batches"] for kind in ("computed", "reused")}
    if as_json:
        tables = {
            "summary": finished.summary(),
            "comparison": finished.compare(),
            "failures": finished.failures,
        }
        records = {name: writing.as_records(table) for name, table in tables.items()}
        click.echo(json.dumps({**records, "batches": counts}))
    else:
        click.echo(repr(finished))
    click.echo(f"Wrote the Dataset, tables and figure to {out}. {batches_text(counts)}", err=True)
    if not finished.failures.empty:
        sys.exit(1)
