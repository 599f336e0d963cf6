"""`jsparserl fit` and `jsparserl evaluate`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from jsparserl.cli import options

_FILE = click.Path(path_type=Path, dir_okay=False)
_LISTS = "features", "ignore", "categories", "available"
_WORDS = {"true": True, "false": False}


def _log_options(command: Callable[..., None]) -> Callable[..., None]:
    """The arguments of `offline.load`, and those that say what is to be earned."""
    columns = {
        "action": "The actions.  [default: action]",
        "reward": "The rewards.  [default: reward]",
        "episode": "What tells episodes apart.  [default: episode]",
        "step": "What orders an episode's rows.  [default: step, or the file's order]",
        "env": "What tells the copies of a vector environment apart.",
        "terminated": "True where an episode really ended. Or `true` if each ends at its last "
        "row, and `false` if all are cut off.  [default: terminated]",
        "truncated": "True where an episode was cut off.  [default: truncated]",
        "propensity": "The probability of the logged action.  [default: propensity]",
        "available": "As ACTION=COLUMN, with the column true where that action is allowed.",
        "features": "The state, separated by commas.  [default: all other columns]",
        "ignore": "Columns to leave out, separated by commas.",
        "categories": "Columns whose numbers are labels, separated by commas.",
    }
    for decorate in reversed(
        [
            click.argument("log", type=click.Path(path_type=Path)),
            click.option("--discount", type=float, metavar="GAMMA", help="Such as 0.9."),
            click.option("--horizon", type=int, metavar="H", help="The steps that count."),
            *(
                click.option(f"--{name}", metavar="COLUMN", multiple=name in _LISTS, help=text)
                for name, text in columns.items()
            ),
            click.option(
                "--lagged",
                type=click.Choice(["true", "reward", "false"]),
                help="Whether actions and rewards stand on the row that they led to.",
            ),
            click.option("--autoreset", type=bool, help="Whether each reset takes a row."),
            click.option("--decimal", type=click.Choice([".", ","]), help="[default: as found]"),
            click.option("--regressor", default="lasso", help="Or ridge, elastic-net, …"),
            click.option("--lam", help="A number, or cv.  [default: from the noise]"),
        ]
    ):
        command = decorate(command)
    return command


def _arguments(path: Path, given: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The log, and the remaining arguments."""
    from jsparserl.offline import load

    plain = "action", "reward", "episode", "step", "env", "truncated", "propensity"
    named = {x: given.pop(x) for x in (*plain, "autoreset", "decimal")}
    for option in _LISTS:
        if names := [name for text in given.pop(option) for name in text.split(",")]:
            named[option] = names
    if not all("=" in pair for pair in named.get("available", ())):
        raise ValueError("write --available as ACTION=COLUMN, such as drug=eligible")
    named["available"] = dict(pair.rsplit("=", 1) for pair in named.get("available", ()))
    for option in "terminated", "lagged":
        named[option] = (word := given.pop(option)) and _WORDS.get(word.lower(), word)
    log = load(path, **named)
    click.echo(f"Read {log}\n", err=True)
    return log, given | {"lam": given["lam"] and options.parse_value(given["lam"])}


@click.command()
@_log_options
@click.option("--pessimism", default=0.0, help="Standard errors to take off Q; try 1.")
@click.option("--out", default="fit.nc", type=_FILE, show_default=True, help="The fit's file.")
@click.option("--plot", type=_FILE, help="The figure of the weights.  [default: OUT, as .png]")
@click.option("--no-plot", is_flag=True, help="Write no figure.")
@options.as_json
def fit(log: Path, out: Path, plot: Path | None, no_plot: bool, as_json: bool, **rest: Any) -> None:
    """Learn a policy from logged transitions, in a CSV or Parquet file.

    \b
    jsparserl fit log.csv --discount 0.9
    jsparserl fit icu.csv --episode patient --action dose --reward outcome --horizon 20
    """
    figure = plot or out.with_suffix(".png")
    options.check_figure_path(figure)
    if len({path.resolve() for path in (log, out, figure)}) < 3:
        raise ValueError(f"--out {out} would overwrite the log or the figure")
    from jsparserl.offline import fitted_q
    from jsparserl.runs.results.plots import save_figure

    data, arguments = _arguments(log, rest)
    fitted = fitted_q(data, **arguments)
    fitted.save(out)
    click.echo(json.dumps(fitted.summary()) if as_json else repr(fitted))
    if not no_plot:
        save_figure(figure, fitted.plot().figure)
    click.echo(f"Wrote {out}" + ("" if no_plot else f" and {figure}"), err=True)


@click.command()
@_log_options
@click.argument("policy", default="fit.nc")
@click.option("--resamples", default=200, show_default=True, help="Of the bootstrap.")
@click.option("--seed", default=0, show_default=True, help="Of the bootstrap.")
@click.option("--plot", type=_FILE, help="A figure of the weights of the policy's Q.")
@options.as_json
def evaluate(log: Path, policy: str, plot: Path | None, as_json: bool, **rest: Any) -> None:
    """Estimate a policy's value from logged transitions, with an interval.

    POLICY is a file from `jsparserl fit`, by default fit.nc, whose discount and horizon apply
    if you give neither; or `uniform`. Use other episodes than those that it was fitted on.

    \b
    jsparserl evaluate held_out.csv fit.nc
    jsparserl evaluate log.csv uniform --discount 0.9 --json
    """
    from jsparserl import offline
    from jsparserl.runs.results.plots import save_figure

    if plot:
        options.check_figure_path(plot)
    chosen = policy if policy == "uniform" else offline.load_fit(policy)
    data, arguments = _arguments(log, rest)
    value = offline.evaluate(data, chosen, **arguments)
    click.echo(json.dumps(value.summary()) if as_json else repr(value))
    if plot:
        save_figure(plot, value.q.plot().figure)
        click.echo(f"Wrote {plot}", err=True)
