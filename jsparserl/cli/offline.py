"""`jsparserl fit` and `jsparserl evaluate`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from jsparserl.cli import options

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
            click.option(
                "--basis",
                type=click.Choice(["auto", "linear"]),
                default="auto",
                help="Whether Q may curve.  [default: auto]",
            ),
            click.option("--stages", type=bool, help="Whether each step has its own weights."),
            click.option("--regressor", help="For a linear Q: lasso, ridge, elastic-net, …"),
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


def _against_logged(log: Any, value: Any, **task: Any) -> tuple[dict[str, Any], str]:
    """The comparison with the policy that wrote the log, as JSON values and in words."""
    from jsparserl.offline import evaluate

    logged = evaluate(log, "logged", value.settings["discount"], value.settings["horizon"], **task)
    gain = value.difference(logged)
    low, high = gain.interval()
    if low > 0 or high < 0:
        verdict = f"it is {'better' if low > 0 else 'worse'} than what was done"
    else:
        verdict = "the log cannot tell whether it is better than what was done"
    lines = [
        f"This policy is worth about {value.mean:.4g}, and the logged one {logged.mean:.4g}.",
        f"The difference is {gain.mean:+.3g} (95% interval: {low:+.3g} to {high:+.3g}),",
        f"so {verdict}.",
        *(f"The interval is wider because {reason}." for reason in gain.reasons),
    ]
    return {"logged": logged.summary(), "difference": gain.summary()}, "\n".join(lines)


@click.command()
@_log_options
@click.option("--min-propensity", type=float, help="Rarer actions are left out; 0 keeps all.")
@click.option("--pessimism", default=0.0, help="Standard errors to take off Q; try 1.")
@click.option(
    "--out", default="fit.nc", type=options.FILE, show_default=True, help="The fit's file."
)
@options.figure
@options.as_json
def fit(log: Path, out: Path, plot: Path | None, no_plot: bool, as_json: bool, **rest: Any) -> None:
    """Learn a policy from logged transitions, in a CSV or Parquet file.

    It ends by estimating whether that policy is better than the one that wrote the log.

    \b
    jsparserl fit log.csv --discount 0.9
    jsparserl fit icu.csv --episode patient --action dose --reward outcome --horizon 20
    """
    figure = options.figure_path(plot, out, log, "the log")
    from jsparserl.offline import evaluate, fitted_q
    from jsparserl.runs.results.plots import save_figure

    data, arguments = _arguments(log, rest)
    fitted = fitted_q(data, **arguments)
    fitted.save(out)
    if not as_json:
        click.echo(f"{fitted!r}\n")
    if not no_plot:
        save_figure(figure, fitted.plot().figure)
    click.echo(f"Wrote {out}" + ("" if no_plot else f" and {figure}"), err=True)
    value = evaluate(data, fitted, stages=arguments["stages"])
    comparison, words = _against_logged(data, value, stages=arguments["stages"])
    facts = fitted.summary() | {"value": value.summary()} | comparison
    click.echo(json.dumps(facts) if as_json else words)


@click.command()
@_log_options
@click.argument("policy", default="fit.nc")
@click.option("--seed", default=0, show_default=True, help="Of the folds.")
@click.option("--plot", type=options.FILE, help="A figure of the policy's Q.")
@options.as_json
def evaluate(log: Path, policy: str, plot: Path | None, as_json: bool, **rest: Any) -> None:
    """Estimate a policy's value from logged transitions, with an interval.

    POLICY is a file from `jsparserl fit`, by default fit.nc, whose discount and horizon apply
    if you give neither; or `uniform`, or `logged`. A fit may have learned from this log.

    \b
    jsparserl evaluate held_out.csv fit.nc
    jsparserl evaluate log.csv uniform --discount 0.9 --json
    """
    from jsparserl import offline
    from jsparserl.runs.results.plots import save_figure

    if plot:
        options.check_figure_path(plot)
        if policy == "logged":
            raise ValueError("the logged policy has no Q to draw. Leave --plot out")
    chosen = policy if policy in ("uniform", "logged") else offline.load_fit(policy)
    data, arguments = _arguments(log, rest)
    value = offline.evaluate(data, chosen, **arguments)
    facts, text = value.summary(), repr(value)
    if policy != "logged":
        task = {name: arguments[name] for name in ("stages", "basis", "seed")}
        comparison, words = _against_logged(data, value, **task)
        facts, text = facts | comparison, f"{text}\n\n{words}"
    click.echo(json.dumps(facts) if as_json else text)
    if plot and value.q:
        save_figure(plot, value.q.plot().figure)
        click.echo(f"Wrote {plot}", err=True)
