"""Studies filled with given numbers in place of runs, for tests of tables and figures."""

import numpy as np

import jsparserl as jsr
from jsparserl.runs.results.result import Result
from jsparserl.studies import tuning
from jsparserl.studies.dataset import DatasetBuilder
from jsparserl.studies.grid import make_grid
from jsparserl.studies.reading import read_spec
from tests.cheap_agents import Coin, two_arms


def study_of(rate, agents, gap=1, score=None, settings=(), **keys):
    """`rate(label, instance, **point)` is each seed's value in every episode, or [seeds, C].

    `agents` maps labels to parameters, and `score(**candidate)` is what tuning finds.
    """
    keys = {"episodes": 100, "num_seeds": 20} | keys
    agents = [{"name": Coin, "label": label, **own} for label, own in agents.items()]
    spec = read_spec(None, environment={"name": two_arms, "gap": gap}, agents=agents, **keys)
    grid, candidates = make_grid(spec), tuning.candidates(spec)
    builder = DatasetBuilder(spec, grid, max(map(len, candidates.values()), default=0))
    settings, seeds = {"metric": spec.metric, **dict(settings)}, spec.num_seeds
    for cell in grid.cells:
        if tried := candidates.get(cell.agent.label):
            scores = np.array([score(**candidate) for candidate in tried], float)
            builder.add_tuning(cell, tried, scores, int(np.nanargmin(scores)))
        points = spec.checkpoints_of(cell.episodes)
        for instance in range(spec.instances):
            rates = np.reshape(rate(cell.agent.label, instance, **cell.point), (seeds, -1))
            curve = np.cumsum(rates * np.diff(points, prepend=0), axis=1)
            builder.add(cell, instance, Result(points, curve, np.zeros(seeds), 1, {}, settings, {}))
    return jsr.studies.Study(builder.dataset({}))
