"""Options that several commands take."""

import ast
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

FILE = click.Path(dir_okay=False, path_type=Path)
_WORDS = {"true": True, "false": False, "none": None}


def parse_value(text: str) -> Any:
    """A Python literal (3, 1e6, 0.1,0.2), true, false or none; anything else is a name."""
    try:
        return _WORDS[text.lower()] if text.lower() in _WORDS else ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError):
        return text


def parse_pairs(context: click.Context, option: click.Parameter, pairs: Any) -> dict[str, Any]:
    """NAME=VALUE options as a dictionary."""
    values = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"expected NAME=VALUE, got {pair!r}")
        values[name.strip()] = parse_value(text.strip())
    return values


def pairs_option(*names: str, help: str) -> Callable[[Any], Any]:
    """A repeatable NAME=VALUE option."""
    return click.option(
        *names, multiple=True, metavar="NAME=VALUE", callback=parse_pairs, help=help
    )


ENVIRONMENT_HELP = (
    "A built-in name, an .npz file, a CSV of labelled rows, a Gymnasium id, gymnax:ID or "
    "module:name."
)
env_parameters = pairs_option(
    "-e",
    "--env-param",
    help="A parameter of the environment, irrelevant_features=COUNT, or reward_noise=SD for "
    "unknown rewards; repeatable.",
)
horizon = click.option("--horizon", metavar="H", help="Short for -e horizon=H.")
scheduler = click.option(
    "--scheduler", metavar="ADDRESS", help="A Dask scheduler whose workers run the batches."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def make_environment(name: str, parameters: dict[str, Any], horizon: str | None) -> Any:
    """The environment that the options describe."""
    from jsparserl.studies import catalog

    if horizon is not None:
        if "horizon" in parameters:
            raise ValueError("the horizon is given twice, by --horizon and by -e")
        parameters = {**parameters, "horizon": parse_value(horizon)}
    return catalog.build_environment(catalog.environment_factory(name), parameters, name)


def figure(command: Callable[..., None]) -> Callable[..., None]:
    """--plot and --no-plot, for a command that also has --out."""
    command = click.option("--no-plot", is_flag=True, help="Write no figure.")(command)
    return click.option("--plot", type=FILE, help="The figure.  [default: OUT, as .png]")(command)


def figure_path(plot: Path | None, out: Path, source: Path, kind: str) -> Path:
    """Where the figure goes. Neither it nor `out` may replace the other, or the `source`."""
    check_figure_path(path := plot or out.with_suffix(".png"))
    if len({x.resolve() for x in (source, out, path)}) < 3:
        raise ValueError(f"--out {out} would overwrite {kind} or the figure")
    return path


def check_figure_path(path: Path) -> None:
    """Refuses a format that matplotlib lacks, before any work is done."""
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"{path}: a figure's name must end in .png, .pdf or .svg")
