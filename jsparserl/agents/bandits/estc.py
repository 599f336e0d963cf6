"""Explore the sparsity, then commit (Hao, Lattimore and Wang, 2020): Section 5's learner."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from jsparserl import theory
from jsparserl.agents.bandits.protocol import BanditNeeds
from jsparserl.agents.bandits.units import Standardising
from jsparserl.agents.exploration import default_length, within_run
from jsparserl.common import checks
from jsparserl.common.pytree import Array
from jsparserl.core.bandit.model import Context, Contexts, FiniteContexts
from jsparserl.core.bandit.policies import greedy, uniform
from jsparserl.features.units import ColumnUnits
from jsparserl.regressors.solvers import working_set
from jsparserl.regressors.solvers.design import Regression, Solution
from jsparserl.regressors.sparse import default_lam

_FLOAT32_LAM = 0.01  # above it, float32 certifies a fit on Gaussian contexts


class ESTCState(NamedTuple):
    """What the learner carries."""

    weights: Array  # [B, p]
    origin: Array  # of the rewards
    converged: Array | None  # None while it explores


@dataclasses.dataclass(frozen=True, repr=False)
class ESTC(Standardising):
    """Explores for N1 rounds, fits one Lasso, and plays greedily from then on.

    The defaults are practical ones, not a theorem's.

    With `explore="design"` it explores and fits on the raw columns, with no intercept, and the arms
    must span all d dimensions. The default design stays within what they span. On Gaussian
    contexts a seed keeps N1 × d numbers.

    Args:
        explore_episodes: N1. By default (N²·log 2d)^⅓, and at most N/2.
        lam: λ in mean((y − φᵀw)²) + λ‖w‖₁, on the raw columns. By default 1.4·σ·√(2·log(2d)/N1)
            on standard columns with an intercept, where σ is the noise level, and at least 1% of
            the rewards' size.
        explore: "design", the policy that maximises σ_min, or "uniform". By default uniform on
            Gaussian contexts and on data, and otherwise the design of the columns that it fits.
        scale: multiplies the default λ. It has no units.
    """

    explore_episodes: Any = None
    lam: float | None = None
    _: dataclasses.KW_ONLY
    explore: str | None = None
    with_units = ("lam",)
    design = np.zeros((0, 0))  # not a parameter: `prepare` sets it

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.explore_episodes is not None:
            self._set(explore_episodes=checks.count("explore_episodes", self.explore_episodes))
        if self.lam is not None:
            self._set(lam=checks.number("lam", self.lam, least=0))
        if self.explore is not None:
            self._set(explore=checks.choice("explore", self.explore, ("design", "uniform")))

    def init(self, key: Array, known: Contexts) -> ESTCState:
        return ESTCState(jnp.zeros(self._blocks(known)), jnp.zeros(()), None)

    def act(self, key: Array, state: ESTCState, context: Context) -> Array:
        if state.converged is not None:
            return greedy(context, state.weights)
        if self.explore == "design":
            return self.design[context.number]
        return uniform(context)

    def commit(self, key: Array, state: ESTCState, data: Regression) -> ESTCState:
        origin = self.centres * data.sums.sum() / data.weights.sum()
        data = data._replace(sums=data.sums - origin * data.weights)
        penalty = self._default_penalty(data) if self.lam is None else self.lam
        fit = working_set.solve(data, penalty, Solution.zero(data), resume=True)
        return ESTCState(fit.coef.reshape(state.weights.shape), origin, fit.converged)

    def report(self, state: ESTCState) -> dict[str, Array]:
        report = self._restored(state.weights, state.origin)
        failed = state.converged is not None and ~state.converged
        return report | {"support": report["weights"] != 0, "unconverged": jnp.int32(failed)}

    def prepare(self, known: Contexts, episodes: int) -> Self:
        length = self.explore_episodes or default_length(known.dim, episodes)
        explore = self.explore or ("design" if isinstance(known, FiniteContexts) else "uniform")
        length = np.asarray(within_run(self, length, episodes))
        prepared = super().prepare(known, episodes)._with(explore=explore, explore_episodes=length)
        if explore == "uniform":
            return prepared
        if self.explore:  # the raw columns' design may confound one of them with an intercept
            prepared = prepared._with(units=None)
        return prepared._with(design=_design(known, prepared.units))

    def needs(self, known: Contexts, episodes: int) -> BanditNeeds:
        length = int(self.explore_episodes)
        lam = 5 * known.noise / math.sqrt(length) if self.lam is None else self.lam
        return BanditNeeds(length, not known.sums_suit_float32(0) or bool(lam < _FLOAT32_LAM))

    def _default_penalty(self, data: Regression) -> Array:
        noise = self.scale * jnp.maximum(self.noise, data.target_size() / 100)
        return default_lam(noise, data.dim, self.explore_episodes) * jnp.sqrt(data.mean_squares())


def _design(known: Contexts, units: ColumnUnits | None) -> np.ndarray:
    """Each context's probabilities of the arms, [C, K], for the span of the columns in `units`."""
    if not isinstance(known, FiniteContexts):
        raise ValueError(
            "explore='design' needs fixed arms or finitely many contexts; on Gaussian contexts "
            "and on data, use explore='uniform'"
        )
    features = known.features if units is None else units.standard(known.features)
    try:
        design = theory.optimal_design(features, known.probabilities, within_span=units is not None)
    except ValueError as error:
        raise ValueError(
            f"ESTC has no design to explore with: {str(error).rstrip('.')}. "
            "explore='uniform' runs on any arms."
        ) from None
    return np.asarray(design.weights, float)
