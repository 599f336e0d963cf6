"""`jsparserl inspect`."""

import json
import textwrap
from typing import Any

import click

from jsparserl.cli import options
from jsparserl.common.tables import text_table

_SECTIONS = {
    "Environment": {
        "environment": "name",
        "kind": "kind",
        "valid": "valid",
        "states": "states",
        "state": "a state",
        "contexts": "contexts",
        "actions": "actions",
        "arms": "arms",
        "features": "features",
        "feature_names": "their names",
        "one_hot": "one-hot",
        "horizon": "horizon",
        "rewards_known": "rewards known",
        "noise": "noise",
        "reward_range": "mean rewards",
        "largest_feature": "largest |φ|",
    },
    "Sparsity (Definition 2.1)": {
        "linear": "linear",
        "distance_from_linear": "distance from linear",
        "distance_on_support": "distance on the stated support",
        "sparsity": "sparsity",
        "support": "active features",
        "recovered_sparsity": "recovered sparsity",
        "identifiable": "identifiable",
    },
    "Values": {
        "optimal_value": "V*",
        "uniform_value": "uniform policy",
        "exploratory_value": "exploratory policy",
        "standard_error": "their standard error, at most",
        "terminated": "exploring episodes that terminate",
        "evaluation": "regret is measured by",
    },
    "Exploration (Definitions 3.1 and 4.2)": {
        "sigma_min": "σ_min, exploratory policy",
        "sigma_min_upper": "σ_min of any policy is at most",
        "sigma_min_uniform": "σ_min, uniform policy",
        "restricted_eigenvalue": "restricted eigenvalue",
    },
    "Prescriptions and bounds": {
        "episodes": "N",
        "delta": "δ",
        "unmet_assumptions": "unmet assumptions",
        "n1_theorem": "N1, Theorem 4.3",
        "break_even_episodes": "N from which that is below N",
        "n1_remark_a2": "N1, Remark A.2",
        "lambda_theorem": "λ, Theorem 4.3",
        "lambda_lemma": "λ, Lemma A.1 at the theorem's N1",
        "bound_proved": "regret bound, as proved",
        "bound_printed": "regret bound, as printed in 4.2",
        "bound_remark_a2": "Remark A.2's bound, as derived",
        "bound_remark_a2_printed": "Remark A.2's bound, as printed",
        "trivial_bound": "trivial bound",
    },
}
_MOST_LISTED = 12


@click.command(context_settings={"show_default": True})
@click.argument("env", default="random-sparse")
@options.env_parameters
@options.horizon
@click.option("--episodes", default="20000", metavar="N", help="N in the formulas; 1e9 works.")
@click.option("--delta", default=0.05, help="The probability with which the bounds may fail.")
@options.as_json
def inspect(
    env: str,
    env_param: dict[str, Any],
    horizon: str | None,
    episodes: str,
    delta: float,
    as_json: bool,
) -> None:
    """Check an environment and show what the theory says of it.

    ENV is a built-in name, an .npz file, a Gymnasium id or module:name. The formulas use the
    certified lower value of the restricted eigenvalue. What would be slow is skipped, and the
    output says so.

    \b
    jsparserl inspect mine.npz --episodes 1e9
    jsparserl inspect hard -e gates=1024 --json
    jsparserl inspect FrozenLake-v1 --horizon 20
    """
    from jsparserl.studies.inspection import inspect_environment

    facts = inspect_environment(options.make_environment(env, env_param, horizon), episodes, delta)
    click.echo(json.dumps(facts) if as_json else _report(facts))


def _report(facts: dict[str, Any]) -> str:
    width = max(len(label) for labels in _SECTIONS.values() for label in labels.values())
    blocks = []
    for title, labels in _SECTIONS.items():
        rows = {
            label.ljust(width): "skipped" if name in facts["skipped"] else _text(name, facts[name])
            for name, label in labels.items()
            if name in facts
        }
        if not rows:
            continue
        reasons = dict.fromkeys(facts["skipped"][x] for x in labels if x in facts["skipped"])
        lines = [text_table(rows), *(f"Skipped: {why.rstrip('.')}." for why in reasons)]
        blocks.append(f"{title}\n" + textwrap.indent("\n".join(lines), "  "))
    return "\n\n".join([*blocks, "\n".join(facts["notes"])]).rstrip()


def _text(name: str, value: Any) -> str:
    if name == "restricted_eigenvalue":
        return f"at least {value['lower']:.6g} (certified), at most {value['upper']:.6g}"
    if name == "reward_range":
        return "{:g} to {:g}".format(*value)
    if name == "identifiable" and not value:
        return "not proved"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        more = f" and {len(value) - _MOST_LISTED:,} more" * (len(value) > _MOST_LISTED)
        separator = ", " if name == "support" else "; "
        return separator.join(map(str, value[:_MOST_LISTED])) + more or "none"
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:,.6g}"
    return "none" if value is None else str(value)
