"""SparseQ's returns among distractors, beside its ablations and Stable-Baselines3.

Each finished cell is added to a file of JSON lines, so a run that was stopped goes on where it was,
and one with more seeds adds only those. Delete the file after a change to the learner.

    python -m benchmarks.raw cells.jsonl --figure docs/raw.png
    python -m benchmarks.raw cells.jsonl --rows PPO DQN --seeds 2 --sb3 /path/to/its/python
"""

import argparse
import json
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd

import jsparserl as jsr
from benchmarks.raw.tasks import TASKS, mean_return

OURS = ("SparseQ", "1,000 distractors", "without selection", "told the columns")
THEIRS = ("PPO", "DQN")
SEEDS_AT_ONCE = 4


def run_ours(task, row, seeds):
    plain = TASKS[task].build()
    env = jsr.envs.with_distractors(plain, 1000 if row == OURS[1] else 100, disguise=True)
    names, true = np.array(env.actions.column_names), plain.actions.column_names
    agent = jsr.agents.SparseQ(columns={OURS[2]: "all", OURS[3]: true}.get(row))
    episodes = TASKS[task].episodes
    options = {"checkpoints": episodes, "rollouts": 32, "batch_size": 1, "progress": False}
    for first in seeds[::SEEDS_AT_ONCE]:
        count, started = min(SEEDS_AT_ONCE, seeds.stop - first), time.process_time()
        result = jsr.estimate_return(
            env, agent, episodes, count, first_seed=first, record="selected", **options
        )
        seconds = (time.process_time() - started) / count if first > seeds.start else None
        for run, kept in enumerate(result.records["selected"]):
            yield {
                "seed": first + run,
                "curve": result.per_episode[run].round(3).tolist(),
                "last": result.per_episode[run, -1],
                "missed": len(set(true) - set(names[kept])),
                "extra": len(set(names[kept]) - set(true)),
                "seconds": seconds,  # of the CPU, and None where they include compiling
            }


def run_theirs(task, row, seeds, python):
    script = Path(__file__).with_name("stable_baselines.py")
    for seed in seeds if task in list(TASKS)[:3] else ():
        yield json.loads(subprocess.check_output([python, script, task, row, str(seed)]))


def run_bounds(task):
    env = TASKS[task].build()
    uniform = mean_return(env, jsr.policies.uniform(env), 1024)
    yield {"seed": 0, "uniform": float(uniform), "best": float(TASKS[task].best())}


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def table(cells):
    bounds = cells[cells.row == "bounds"].set_index("task")
    cells = cells[cells.row != "bounds"].copy()
    uniform, best = (cells.task.map(bounds[end]) for end in ("uniform", "best"))
    cells["way"] = 100 * (cells["last"] - uniform) / (best - uniform)
    columns = {
        "seeds": ("seed", "count"),
        "return": ("last", "mean"),
        "error": ("last", "sem"),
        "% of the way": ("way", "mean"),
        "missed": ("missed", "median"),
        "extra": ("extra", "median"),
        "seconds": ("seconds", "median"),
    }
    summary = cells.groupby(["task", "row"]).agg(**columns).loc[cells.task.unique()]
    return f"{bounds[['uniform', 'best']].round(2)}\n\n{summary.round(2).to_string(na_rep='')}"


def draw(cells, path):
    import matplotlib.pyplot as plt

    colours = {OURS[0]: "#0072B2", OURS[3]: "#009E73", OURS[2]: "#D55E00"}
    figure, axes = plt.subplots(1, 3, figsize=(10, 3.3), layout="constrained")
    for ax, task in zip(axes, TASKS, strict=False):
        own = cells[cells.task == task]
        for row, colour in colours.items():
            curves = np.array(own[own.row == row].curve.tolist())
            episodes, mean = 1 + np.arange(curves.shape[1]), curves.mean(axis=0)
            error = curves.std(axis=0, ddof=1) / np.sqrt(len(curves))
            style = {"lw": 2.2, "zorder": 3} if row == OURS[0] else {"lw": 1.2}
            ax.step(episodes, mean, where="mid", color=colour, label=row, **style)
            band = episodes, mean - error, mean + error
            ax.fill_between(*band, step="mid", color=colour, alpha=0.15, lw=0)
        for row, marker in zip(THEIRS, "ox", strict=True):
            last = own[own.row == row]["last"].mean()
            label = f"{row}, at the end"
            ax.plot(episodes[-1], last, marker, color="0.2", mfc="none", label=label, zorder=4)
        ax.set(title=f"{task} with 100 distractors", xlabel="episode")
        ax.spines[["top", "right"]].set_visible(False)
    axes[0].set_ylabel("return")
    legend = axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=130)


def main():
    parser = argparse.ArgumentParser(__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cells", type=Path)
    parser.add_argument("--tasks", nargs="*", default=list(TASKS), choices=TASKS)
    parser.add_argument("--rows", nargs="*", default=OURS, choices=OURS + THEIRS)
    parser.add_argument("--seeds", type=int, default=16)
    parser.add_argument("--sb3", default="python", help="a Python that has Stable-Baselines3")
    parser.add_argument("--figure", type=Path)
    options = parser.parse_args()
    for row in "bounds", *options.rows:
        for task in options.tasks:
            done = sum((cell["task"], cell["row"]) == (task, row) for cell in read(options.cells))
            seeds = range(done, 1 if row == "bounds" else options.seeds)
            if not seeds:
                continue
            if row in THEIRS:
                cells = run_theirs(task, row, seeds, options.sb3)
            else:
                cells = run_bounds(task) if row == "bounds" else run_ours(task, row, seeds)
            for cell in cells:
                with options.cells.open("a") as file:
                    print(json.dumps({"task": task, "row": row, **cell}), file=file)
    cells = pd.DataFrame(read(options.cells))
    print(table(cells))
    if options.figure:
        draw(cells, options.figure)


if __name__ == "__main__":
    main()
