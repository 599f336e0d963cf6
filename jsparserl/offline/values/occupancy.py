"""How much each logged row must count, for the log to stand for what a policy would do.

A policy's discounted visits flow forward from the starts. At each step they are spread over the
logged states that are like them, multiplied by π/μ, and then adjusted to balance the terms of Q.
Products of ratios along an episode would do the same, with a variance that explodes.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse.linalg import LinearOperator, gmres

from jsparserl.offline.fitting.problem import Problem
from jsparserl.offline.fitting.smooth import Smooth
from jsparserl.offline.values.policies import Rules


class Occupancy(NamedTuple):
    """For each stage of a horizon, or for all steps together."""

    visits: np.ndarray  # [stages, P]: the discounted visits to each point
    spread: np.ndarray  # [stages, n]: the same, spread over the logged states
    weights: np.ndarray  # [stages, n]: those to each row's state with its action


class Flow:
    """The steps of that flow, with the work that all policies share done once."""

    def __init__(
        self, problem: Problem, smooth: Smooth, penalties: Any, propensities: Any, largest: float
    ) -> None:
        """`propensities[n]` are the logged actions', and no ratio is above `largest`."""
        self.problem, self.points, self.terms = problem, smooth.points, smooth.terms
        self.ridge, self.shared = smooth.ridge(penalties), penalties[:, 1]
        self.propensities, self.largest = propensities, largest

    def ratios(self, chances: np.ndarray, rows: Any) -> np.ndarray:
        """π/μ for some rows' own actions, given π there."""
        own = chances[np.arange(len(chances)), self.problem.log.actions[rows]]
        return np.minimum(own / self.propensities[rows], self.largest)

    def of(self, rules: Rules) -> Occupancy:
        """The occupancy of a policy."""
        first = np.bincount(self.points.starts, minlength=len(self.points)) / len(
            self.points.starts
        )
        if self.problem.horizon:
            visits, steps = first, []
            for stage in range(self.problem.horizon):
                spread, weights = self._stepper(rules, stage)(visits)
                steps.append((visits, spread, weights))
                visits = self._onward(weights)
            return Occupancy(*map(np.array, zip(*steps, strict=True)))
        step = self._stepper(rules, 0)
        flow = LinearOperator(
            (len(first),) * 2, lambda x: x - self._onward(step(x)[1]), dtype=float
        )
        visits = gmres(flow, first, rtol=1e-6, restart=60, maxiter=4)[0]
        return Occupancy(*(x[None] for x in (visits, *step(visits))))

    def _stepper(self, rules: Rules, stage: int) -> Any:
        log, (rows, points) = self.problem.log, self.points.at(stage)
        chances, actions = rules.at(stage)[:, :-1], log.actions[rows]
        ratios, here, there = self.ratios(chances[rows], rows), self.terms[rows], self.terms[points]
        wanted = scipy.sparse.csr_array(chances[points]).T  # most policies choose one action
        # The spreading is the dual of a regression on the state that weights rows by their ratios.
        # Its ridge is Q's own, at the noise that such weights bring.
        used = here[ratios > 0] * np.sqrt(ratios[ratios > 0, None])
        noise = (ratios @ ratios + 1) / (ratios.sum() + 1)
        prior = np.full(here.shape[1], noise * self.shared[stage % len(self.shared)])
        prior[0] = 1e-6
        factor = cho_factor(used.T @ used + np.diag(prior), check_finite=False)
        layout, shape = (actions, np.arange(len(actions) + 1)), (len(log.labels), len(actions))

        def step(visits: np.ndarray) -> np.ndarray:
            spread = (
                here @ cho_solve(factor, visits[points] @ there, check_finite=False) * ratios.any()
            )
            taken = scipy.sparse.csc_array((spread * ratios, *layout), shape)
            gaps = wanted @ (visits[points, None] * there) - taken @ here
            balance = np.einsum("nm,nm->n", here, self.ridge.solve(gaps, stage)[actions])
            found = np.zeros((2, len(log.actions)))
            found[:, rows] = spread, spread * ratios + balance
            return found

        return step

    def _onward(self, weights: np.ndarray) -> np.ndarray:
        going = self.problem.discount * weights * ~self.problem.log.terminated
        return np.bincount(self.points.successors, going, len(self.points))
