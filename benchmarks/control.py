"""What Lasso-FQI and ridge FQI learn on gymnax's CartPole and mountain car, with no tuning.

Each learner explores with uniform actions and then commits. The table gives the mean return of an
episode of the policy that it commits to, from 256 fresh rollouts for each seed.
"""

import argparse
from typing import Any

import numpy as np

import jsparserl as jsr
from benchmarks.harness import print_table
from jsparserl.agents import LassoFQI, RidgeFQI, Uniform

EPISODES = 500
AGENTS = Uniform(), LassoFQI(pool=False), LassoFQI(pool=True), LassoFQI(), RidgeFQI()


def cart_pole(horizon: int, *extra: Any) -> jsr.Simulator:
    """The box is where the pole is still up, with the speeds that uniform play reaches."""
    corner = np.array([2.4, 3.0, 0.21, 3.5])
    features = jsr.features.join(jsr.features.rbf(-corner, corner, sizes=(2, 3)), *extra)
    return jsr.envs.from_gymnax("CartPole-v1", state_features=features, horizon=horizon)


def mountain_car(horizon: int, *extra: Any) -> jsr.Simulator:
    """With exploring starts: from the valley, uniform play all but never reaches the goal."""
    features = jsr.features.join(jsr.features.rbf([-1.2, -0.07], [0.6, 0.07]), *extra)
    starts = {"position": (-1.2, 0.5), "velocity": (-0.07, 0.07)}
    return jsr.envs.from_gymnax(
        "MountainCar-v0", state_features=features, horizon=horizon, starts=starts
    )


TASKS = {"cart-pole": cart_pole, "mountain-car": mountain_car}


def measure(env: jsr.Simulator, agent: Any, seeds: int) -> dict[str, Any]:
    """One row of the table."""
    learns = not isinstance(agent, Uniform)
    result = jsr.estimate_return(env, agent, EPISODES, seeds, record=("support",) * learns)
    returns = result.per_episode[:, -1]
    return {
        f"{env.name}, d = {env.dim}": agent,
        "N1": result.settings["parameters"].get("explore_episodes", ""),
        "return": f"{returns.mean():.0f}",
        f"range of {seeds} seeds": f"{returns.min():.0f} to {returns.max():.0f}",
        "weights in a stage": f"{result.records['support'].sum(-1).mean():.0f}" if learns else "",
        "unconverged fits": result.unconverged.sum(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=TASKS, help="only this one")
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--noise", type=int, default=0, help="irrelevant features to add")
    parser.add_argument("--quick", action="store_true", help="a small size, to see that it runs")
    options = parser.parse_args()
    horizon, seeds = (10, 2) if options.quick else (200, options.seeds)
    extra = [jsr.features.irrelevant(options.noise)] if options.noise else []
    for name in [options.task] if options.task else TASKS:
        env = TASKS[name](horizon, *extra)
        print_table([measure(env, agent, seeds) for agent in AGENTS])


if __name__ == "__main__":
    main()
