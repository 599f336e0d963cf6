"""`jsparserl run`."""

import json
from pathlib import Path
from typing import Any

import click

from jsparserl.cli import options
from jsparserl.cli.shell import batches_text, stopping_at_once


@click.command(context_settings={"show_default": True})
@click.option("--env", default="random-sparse", help=options.ENVIRONMENT_HELP)
@options.env_parameters
@options.horizon
@click.option("--agent", default="lasso-fqi", help="A built-in name or module:name.")
@options.pairs_option("-a", "--agent-param", help="A parameter of the agent; repeatable.")
@click.option(
    "--metric",
    type=click.Choice(["regret", "return"]),
    help="What to measure.  [default: regret, where the optimum is known]",
)
@click.option("--episodes", default="20000", metavar="N", help="Episodes in each run; 1e9 works.")
@click.option(
    "--num-seeds", metavar="COUNT", help="Independent runs.  [default: 4096; 32 in a simulator]"
)
@click.option("--seed", default="0", metavar="INTEGER", help="The root of all randomness.")
@click.option("--first-seed", default="0", metavar="INDEX", help="The index of the first run.")
@click.option("--checkpoints", metavar="COUNT|N1,N2,…", help="Where the curve is kept.")
@click.option("--record", multiple=True, metavar="NAME", help="A diagnostic to keep; repeatable.")
@click.option("--sampler", default="auto", metavar="auto|episodes|counts")
@click.option("--precision", default="auto", metavar="auto|float32|float64")
@click.option("--batch-size", metavar="COUNT", help="Seeds that run side by side.")
@click.option(
    "--rollouts", metavar="COUNT", help="For a simulator: episodes that evaluate a policy."
)
@click.option("--out", default="run.nc", type=options.FILE, help="The result file.")
@options.figure
@options.scheduler
@options.as_json
def run(
    env: str,
    env_param: dict[str, Any],
    horizon: str | None,
    agent: str,
    agent_param: dict[str, Any],
    metric: str | None,
    episodes: Any,
    num_seeds: Any,
    seed: Any,
    first_seed: str,
    checkpoints: str | None,
    out: Path,
    plot: Path | None,
    no_plot: bool,
    scheduler: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Estimate an agent's regret or return: a table, a plot and a file. Run it again to resume.

    \b
    jsparserl run -e signal=0.5 -a explore_episodes=4000 -a lam=0.05
    jsparserl run --env mine.npz --horizon 10 -e irrelevant_features=100
    jsparserl run --env FrozenLake-v1 --horizon 20 -e map_name=4x4
    jsparserl run --env noisy-chain --metric return -a pool=true
    """
    figure = options.figure_path(plot, out, Path(env), "the environment's file")
    with stopping_at_once():
        from jsparserl.common import checks
        from jsparserl.core.simulator import Simulator
        from jsparserl.runs.results.plots import save_figure
        from jsparserl.studies import catalog
        from jsparserl.studies.resuming import run_to_file
        from jsparserl.studies.runs import RunSpec

        first = checks.count("first_seed", first_seed, least=0)
        learner = catalog.build(catalog.agent_factory(agent), agent_param, agent)
        built = options.make_environment(env, env_param, horizon)
        if num_seeds is None:  # a simulator's seed can take a thousand times as long
            num_seeds = 32 if isinstance(built, Simulator) else 4096
        seeds = checks.count("num_seeds", num_seeds)
        settings["checkpoints"] = None if checkpoints is None else options.parse_value(checkpoints)
        has_optimum = getattr(built, "has_optimum", True)
        settings["metric"] = metric or ("regret" if has_optimum else "return")
        spec = RunSpec(built, learner, episodes, seeds, seed, settings, first, checkpoints is None)
        result, counts = run_to_file(spec, out, scheduler)
        click.echo(json.dumps(result.summary()) if as_json else repr(result))
        if not no_plot:
            save_figure(figure, _beside_uniform_play(result, spec.env).figure)
    written = f"Wrote {out}" + ("" if no_plot else f" and {figure}")
    click.echo(written + f". {batches_text(counts)}" * bool(counts["reused"]), err=True)


def _beside_uniform_play(result: Any, env: Any) -> Any:
    """The curve's axes, with uniform play for scale. That may leave them at the top."""
    import jsparserl as jsr

    is_return = result.metric == "return"
    ax = result.plot()
    if result.settings["agent"] == "Uniform()":
        return ax
    top, seeds = 2 * ax.get_ylim()[1], 1 if isinstance(env, jsr.MDP) else min(result.num_seeds, 64)
    same = {"seed": result.settings["seed"], "checkpoints": result.checkpoints, "progress": False}
    estimate = jsr.estimate_return if is_return else jsr.estimate_regret
    uniform = estimate(env, jsr.agents.Uniform(), result.episodes, seeds, **same)
    label = "uniform play" + f" (ends at {uniform.mean:,.5g})" * (not is_return)
    uniform.plot(ax, label=label, bands=False)
    if not is_return and uniform.mean > top > 0:
        ax.set_ylim(min(0, 2 * result.curve.mean(axis=0).min()), top)
    return ax
