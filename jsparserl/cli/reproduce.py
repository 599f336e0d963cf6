"""`jsparserl reproduce`."""

import contextlib
import multiprocessing
import signal
from collections.abc import Iterator
from concurrent import futures
from pathlib import Path
from typing import Any

import click

from jsparserl.studies.paper import FIGURES

_CHOICES = ", ".join(f"{number} {name}" for number, name in enumerate(FIGURES, 1))


@click.command()
@click.option(
    "--out",
    default="figures",
    show_default=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for the figures, their studies and data, and the report.",
)
@click.option(
    "--figure",
    "figures",
    multiple=True,
    metavar="NUMBER|NAME",
    help=f"Only this figure; repeatable. {_CHOICES}.",
)
@click.option("--full", is_flag=True, help="Larger studies, for an accelerator.")
def reproduce(out: Path, figures: tuple[str, ...], full: bool) -> None:
    """Measure the paper's claims: seven figures, their data and a report.

    Run it again to resume. Each figure's study file is copied into the folder, where you may edit
    it, or run it with `jsparserl sweep`.
    """
    from jsparserl.studies.paper import reproducing

    names = [name.strip() for figure in figures for name in figure.split(",")]
    click.echo(f"Making figures in {out}; this takes minutes.", err=True)
    with process_map(side_by_side=not full and len(names) != 1) as mapper:
        report = reproducing.reproduce(
            out,
            names,
            full=full,
            announce=lambda stem: click.echo(f"Made {stem}", err=True),
            mapper=mapper,
        )
    click.echo(f"Wrote {report}", err=True)


@contextlib.contextmanager
def process_map(side_by_side: bool) -> Iterator[Any]:
    """Compiling keeps one core busy, so on a CPU two processes make figures at once."""
    import jax

    if not side_by_side or jax.default_backend() != "cpu":
        yield map
        return
    with futures.ProcessPoolExecutor(
        2, multiprocessing.get_context("spawn"), _start_worker
    ) as pool:

        def as_they_end(function: Any, items: Any) -> Iterator[Any]:
            started = [pool.submit(function, item) for item in items]
            return (future.result() for future in futures.as_completed(started))

        try:
            yield as_they_end
            pool.shutdown()  # workers that end by themselves release their locks
        except futures.BrokenExecutor:
            raise OSError(
                "a worker process was killed, perhaps for lack of memory. Finished batches are "
                "kept: the same command continues, and with one --figure it uses one process."
            ) from None
        finally:
            for worker in multiprocessing.active_children():  # or the pool would wait for them
                worker.terminate()


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent ends its workers
