"""The scorecard: every learner with no arguments, beside uniform play and the best of a small grid.

A cell is the default's regret as a share of uniform play's, and in brackets the least share in the
grid, which holds the default too. That least is taken on the same seeds, which flatters it. A
simulator's regret is counted from the best return that any run there ended on.

It fails if a default is worse than uniform play, or if on the problems that the defaults were not
chosen on a learner's median is over twice its tuned one.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np

import jsparserl as jsr
from benchmarks.defaults_problems import BANDITS, SIMULATORS, TABLES, Problem
from benchmarks.harness import print_table

SCALES = [{"scale": scale} for scale in (0.25, 0.5, 2, 4)]
BONUSES = [{"bonus": bonus} for bonus in (0.01, 0.03, 0.3, 1.0)]
# Settings to try. "shorter" stands for multiples of the default `explore_episodes`.
BANDIT_GRIDS: dict[str, Any] = {
    **dict.fromkeys(["LinUCB", "LinTS", "SALasso", "ThresholdedLasso", "LassoBandit"], SCALES),
    "DRLasso": [*SCALES[1:3], {"explore": 0.3}, {"explore": 3}],
    "ESTC": "shorter",
}
MDP_GRIDS: dict[str, Any] = {
    **dict.fromkeys(["LassoFQI", "RidgeFQI", "OracleFQI"], "shorter"),
    "AnytimeLassoFQI": [{"explore_scale": scale} for scale in (4, 1.5, 0.25)],
    "LSVIUCB": BONUSES,
    "RLSVI": [{"noise": noise} for noise in (0.01, 0.02, 0.2, 0.5)],
    "UCBVI": BONUSES,
    "QLearningUCB": BONUSES,
    "PSRL": [{"prior": prior} for prior in (0.1, 0.3, 3)],
}
GROUPS = (BANDITS, BANDIT_GRIDS, 16), (TABLES, MDP_GRIDS, 8), (SIMULATORS, MDP_GRIDS, 4)


def play(env: Any, agent: Any, episodes: int, seeds: int) -> Any:
    """In one precision, so that problems of one shape share a compilation."""
    estimate = jsr.estimate_return if isinstance(env, jsr.Simulator) else jsr.estimate_regret
    return estimate(env, agent, episodes, seeds, precision="float64", progress=False)


def measure(problem: Problem, learner: str, grid: Any, seeds: int) -> dict[str, Any]:
    """Each setting's mean in an episode, with the default's first; none if the learner refuses."""
    env, kind = problem.build(), getattr(jsr.agents, learner)
    try:
        results = [play(env, kind(), problem.episodes, seeds)]
    except ValueError as refusal:
        if not any(words in str(refusal) for words in ("cannot tell", "tabular MDP", "cannot run")):
            raise
        return {"means": [], "last": []}
    if grid == "shorter":
        length = results[0].settings["parameters"]["explore_episodes"]
        grid = [{"explore_episodes": round(length * factor)} for factor in (0.25, 0.5, 2)]
    if isinstance(env, jsr.Simulator) and "FQI" in learner:
        grid = grid[:1]  # there each is a compilation
    results += [play(env, kind(**setting), problem.episodes, seeds) for setting in grid]
    return {
        "means": [float(result.mean) / problem.episodes for result in results],
        "last": [float(result.per_episode[:, -1].mean()) for result in results],
    }


def shares(problem: Problem, cells: dict[str, Any]) -> dict[str, np.ndarray]:
    """For each learner that accepts the problem, its settings' regrets over uniform play's."""
    best = max(x for cell in cells.values() for x in cell["last"]) if problem in SIMULATORS else 0
    uniform = cells["Uniform"]["means"][0]
    return {
        learner: (np.array(cell["means"]) - best) / (uniform - best)
        for learner, cell in cells.items()
        if cell["means"] and learner != "Uniform"
    }


def report(problems: list[Problem], learners: list[str], done: dict[str, Any]) -> list[str]:
    """Prints a table, and returns the promises that it breaks."""
    found = {problem: shares(problem, done[problem.name]) for problem in problems}
    rows, broken = [], []
    for chosen_on, half in (False, "held out"), (True, "chosen on"):
        cells = {problem: x for problem, x in found.items() if problem.chosen_on == chosen_on}
        for problem, row in cells.items():
            texts = {name: f"{x[0]:.3f} ({x.min():.3f})" for name, x in row.items()}
            rows.append({"Problem": problem.name} | {x: texts.get(x, "") for x in learners})
            broken += [f"{name} on {problem.name}" for name, x in row.items() if x[0] > 1]
        ratios = {
            name: np.median([x[name][0] / x[name].min() for x in cells.values() if name in x])
            for name in learners
        }
        medians = {name: f"**{ratio:.1f}**" for name, ratio in ratios.items()}
        rows.append({"Problem": f"**Median default/tuned, {half}**"} | medians)
        broken += [f"{name}'s median" for name, x in ratios.items() if x > 2 and not chosen_on]
    print_table(rows)
    return broken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="a JSON file that keeps each cell, to resume from")
    out = parser.parse_args().out
    done = json.loads(out.read_text()) if out and out.exists() else {}
    for problems, grids, seeds in GROUPS:
        for learner, grid in ({"Uniform": []} | grids).items():
            for problem in problems:
                if learner not in (cells := done.setdefault(problem.name, {})):
                    start = time.process_time()
                    cells[learner] = measure(problem, learner, grid, seeds)
                    cells[learner]["seconds"] = time.process_time() - start
                    if out:
                        out.write_text(json.dumps(done, indent=1))
    broken = report(BANDITS, list(BANDIT_GRIDS), done)
    broken += report(TABLES + SIMULATORS, list(MDP_GRIDS), done)
    seconds = sum(cell["seconds"] for cells in done.values() for cell in cells.values())
    print(f"\n{seconds / 60:.0f} CPU minutes")
    if broken:
        raise SystemExit(f"Short of the promise: {', '.join(broken)}")


if __name__ == "__main__":
    main()
