"""Explore the sparsity, then commit (Hao, Lattimore and Wang, 2020): Section 5's learner."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from jsparserl import theory
from jsparserl.agents.bandits.protocol import BanditAgent, BanditNeeds
from jsparserl.agents.exploration import default_length, within_run
from jsparserl.common import checks
from jsparserl.common.pytree import Array
from jsparserl.core.bandit.model import Context, Contexts, FiniteContexts
from jsparserl.core.bandit.policies import greedy, uniform
from jsparserl.regressors.solvers import working_set
from jsparserl.regressors.solvers.design import Regression, Solution
from jsparserl.regressors.sparse import NOISE_MULTIPLE

_FLOAT32_LAM = 0.01  # above it, float32 certifies a fit on Gaussian contexts


class ESTCState(NamedTuple):
    """What the learner carries."""

    known: Contexts
    fit: Solution | None  # None while it explores


@dataclasses.dataclass(frozen=True, repr=False)
class ESTC(BanditAgent):
    """Explores for N1 rounds, fits one Lasso, and plays greedily from then on.

    The defaults are practical ones, not a theorem's.

    Args:
        explore_episodes: N1. By default (N²·log 2d)^⅓, and at most N/2.
        lam: λ in mean((y − φᵀw)²) + λ‖w‖₁. By default 1.4·σ·√(2·log(2d)/N1) times each column's
            root mean square, where σ is the noise level, and at least 1% of the rewards' size.
        explore: "design", the policy that maximises σ_min, or "uniform". By default the design
            on finitely many contexts, and uniform on Gaussian ones and on data.
    """

    explore_episodes: Any = None
    lam: float | None = None
    _: dataclasses.KW_ONLY
    explore: str | None = None
    design = np.zeros((0, 0))  # not a parameter: `prepare` sets it

    def __post_init__(self) -> None:
        if self.explore_episodes is not None:
            self._set(explore_episodes=checks.count("explore_episodes", self.explore_episodes))
        if self.lam is not None:
            self._set(lam=checks.number("lam", self.lam, least=0))
        if self.explore is not None:
            self._set(explore=checks.choice("explore", self.explore, ("design", "uniform")))

    def init(self, key: Array, known: Contexts) -> ESTCState:
        return ESTCState(known, None)

    def act(self, key: Array, state: ESTCState, context: Context) -> Array:
        if state.fit is not None:
            return greedy(context, state.fit.coef)
        if self.explore == "design":
            return self.design[context.number]
        return uniform(context)

    def commit(self, key: Array, state: ESTCState, data: Regression) -> ESTCState:
        penalty = self._default_penalty(state.known, data) if self.lam is None else self.lam
        return state._replace(
            fit=working_set.solve(data, penalty, Solution.zero(data), resume=True)
        )

    def report(self, state: ESTCState) -> dict[str, Array]:
        weights = jnp.zeros(state.known.dim) if state.fit is None else state.fit.coef
        failed = state.fit is not None and ~state.fit.converged
        return {"weights": weights, "support": weights != 0, "unconverged": jnp.int32(failed)}

    def prepare(self, known: Contexts, episodes: int) -> Self:
        length = self.explore_episodes or default_length(known.dim, episodes)
        explore = self.explore or ("design" if isinstance(known, FiniteContexts) else "uniform")
        length = np.asarray(within_run(self, length, episodes))
        prepared = self._with(explore=explore, explore_episodes=length)
        return prepared._with(design=_design(known)) if explore == "design" else prepared

    def needs(self, known: Contexts, episodes: int) -> BanditNeeds:
        length = int(self.explore_episodes)
        lam = 5 * known.noise / math.sqrt(length) if self.lam is None else self.lam
        return BanditNeeds(length, not known.sums_suit_float32(0) or bool(lam < _FLOAT32_LAM))

    def _default_penalty(self, known: Contexts, data: Regression) -> Array:
        size = data.target_size()
        rate = jnp.sqrt(2 * math.log(2 * known.dim) / self.explore_episodes)
        columns = jnp.sqrt(data.design.mean_squares(data.weights))
        return NOISE_MULTIPLE * jnp.maximum(known.noise, size / 100) * rate * columns


def _design(known: Contexts) -> np.ndarray:
    """Each context's probabilities of the arms, [C, K]."""
    if not isinstance(known, FiniteContexts):
        raise ValueError(
            "explore='design' needs fixed arms or finitely many contexts; on Gaussian contexts "
            "and on data, use explore='uniform'"
        )
    try:
        design = theory.optimal_design(known.features, probabilities=known.probabilities)
    except ValueError as error:
        raise ValueError(
            f"ESTC has no design to explore with: {str(error).rstrip('.')}. "
            "explore='uniform' runs on any arms."
        ) from None
    return np.asarray(design.weights, float)
