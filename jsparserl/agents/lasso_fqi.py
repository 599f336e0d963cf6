"""Algorithm 1 with the paper's regressor, and with the two that it is compared with."""

import dataclasses
from typing import Any, ClassVar, Self

from jsparserl.agents.fqi import FQI
from jsparserl.agents.protocol import Oracles
from jsparserl.common import checks
from jsparserl.core.environment import Known
from jsparserl.regressors.base import Regressor, stage_penalties
from jsparserl.regressors.dense import Ridge
from jsparserl.regressors.sparse import Lasso
from jsparserl.theory import formulas


@dataclasses.dataclass(frozen=True, repr=False)
class LassoFQI(FQI):
    """Algorithm 1: `FQI` with the Lasso.

    1. Play the exploratory policy for N1 episodes, and cut them into H folds.
    2. For h = H…1, on fold h: y = clip(V_{h+1}(x′)), w_h = argmin mean((y − φᵀw)²) + λ‖w‖₁,
       and V_h = max (r + φᵀw_h).
    3. Play greedily for the other N − N1 episodes.

    The defaults are practical ones, not the paper's. `result.settings` records what they chose.

    A fold has N1/H episodes, and so n = N1 transitions. If N1 reaches N, it warns and explores
    throughout. Giving `pool` either value turns off the other defaults for small folds. It explores
    optimistically by default only where S²·A is at most about a million. `FQI` describes the
    clipping, the columns' origins and the records.

    Args:
        explore_episodes: N1, rounded up to a multiple of H: a number, "theorem" or "remark-a2".
            By default (N²·log 2d)^⅓, and at most N/2; where it pools a table by default, less by
            a factor of min(2, H^⅓).
        lam: λ: a number, one for each stage, "theorem" or "lemma". By default
            1.4·sd(y)·√(2·log(2d)/n) times each column's root mean square, and 0 on one-hot
            features.
        explore: "exploratory", the MDP's policy as an oracle; "uniform"; or on a table
            "optimistic", for 32 phases of `UCBVI`. By default the first, but the last where it
            pools by default, the features are one-hot and that policy is uniform.
        pool: fit every stage on all N1 episodes. By default it does if a fold would hold fewer
            than 50. False is always Algorithm 1. In a simulator a pooled N1 is not rounded.
        refit: replace each w_h by least squares on the features that the Lasso kept. By default
            it does where it pools by default.
        delta: δ of the named rules.
        sparsity: s for the theorem's N1; asked of the oracle if None.
        c_min: C_min for the theorem's N1; asked of the oracle if None.
    """

    lam: Any = None
    refit: bool | None = dataclasses.field(default=None, kw_only=True)
    regressor: ClassVar[Any] = "lasso"  # type: ignore[misc]

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.lam, str):
            self._set(lam=checks.choice("rule for lam", self.lam, formulas.LAMBDA_RULES))
        else:
            stage_penalties(self.lam)  # checks it
        if self.refit is not None:
            self._set(refit=checks.flag("refit", self.refit))

    def prepare(self, known: Known, oracles: Oracles, episodes: int) -> Self:
        prepared = super().prepare(known, oracles, episodes)
        return prepared._with(lam=prepared.regressor.lam, refit=prepared.regressor.refit)

    def _regressor(self, known: Known, episodes: int, refit: bool) -> Regressor:
        lam = self.lam
        if isinstance(lam, str):
            lam = formulas.regularization(
                dim=known.dim,
                horizon=known.horizon,
                episodes=episodes,
                explore_episodes=self.explore_episodes,
                delta=self.delta,
                rule=lam,
            )
        return Lasso(lam, refit if self.refit is None else self.refit)


@dataclasses.dataclass(frozen=True, repr=False)
class RidgeFQI(FQI):
    """`LassoFQI` on the same data, with w_h = argmin mean((y − φᵀw)²) + λ‖w‖₂².

    It shows what sparsity is worth. It is solved by conjugate gradients, so d may exceed n.

    The default λ is the Bayes rule when the features explain a third of y's variance in equal
    shares. A numeric `lam` shrinks a constant feature too, which handicaps ridge when values have a
    large mean.

    Args:
        explore_episodes: N1, as for `LassoFQI`, whose `explore`, `pool`, `delta`, `sparsity` and
            `c_min` it also takes.
        lam: λ: a number, or one for each stage. By default 2·d/n times each column's variance,
            which leaves a constant feature free, and 0 on one-hot features.
    """

    lam: Any = None
    regressor: ClassVar[Any] = "ridge"  # type: ignore[misc]

    def __post_init__(self) -> None:
        super().__post_init__()
        stage_penalties(self.lam)  # checks it

    def prepare(self, known: Known, oracles: Oracles, episodes: int) -> Self:
        prepared = super().prepare(known, oracles, episodes)
        return prepared._with(lam=prepared.regressor.lam)

    def _regressor(self, known: Known, episodes: int, refit: bool) -> Regressor:
        return Ridge(self.lam)


@dataclasses.dataclass(frozen=True, repr=False)
class OracleFQI(FQI):
    """`LassoFQI` on the same data, with w_h = argmin mean((y − φᵀw)²) over the true support.

    It shows what finding the active features costs. They come from the MDP's `psi` or `support`, or
    else from its transitions, where `theory.linearity` identifies them. A family must state them.

    Args:
        explore_episodes: N1, as for `LassoFQI`, whose `explore`, `pool`, `delta`, `sparsity` and
            `c_min` it also takes.
    """

    regressor: ClassVar[Any] = "least-squares"  # type: ignore[misc]

    @property
    def oracles(self) -> tuple[str, ...]:
        return (*super().oracles, "support")

    def regressor_for(self, oracles: Oracles) -> Regressor:
        return self.regressor._with(support=oracles["support"])
