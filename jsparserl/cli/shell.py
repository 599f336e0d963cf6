"""What every command shares: errors, warnings and Ctrl-C."""

import contextlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import click


class BadInput(click.ClickException):
    """One message, no traceback, status 2."""

    exit_code = 2


class Commands(click.Group):
    """Turns the library's errors and warnings into lines on standard error."""

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a redirected one may have no σ or λ
            sys.stdout.reconfigure(errors="backslashreplace")
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: click.echo(
                f"Warning: {message}", err=True
            )
            try:
                return super().invoke(ctx)
            except BrokenPipeError:
                raise
            except (ValueError, ImportError, OSError) as error:
                raise BadInput(str(error)) from None


@contextlib.contextmanager
def stopping_at_once() -> Iterator[None]:
    """Ctrl-C does not wait for running batches: stored ones are whole at every moment."""

    def stop(*_: Any) -> None:
        os.write(2, b"\nInterrupted. Finished batches are kept; the same command continues.\n")
        os._exit(130)

    previous = signal.signal(signal.SIGINT, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def batches_text(counts: Mapping[str, int]) -> str:
    """How much work was new."""
    return f"Batches: {counts['computed']:,} computed, {counts['reused']:,} reused."
