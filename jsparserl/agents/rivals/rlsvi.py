"""RLSVI: Osband, Van Roy and Wen (2016)."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp

from jsparserl.agents.rivals import value_iteration as vi
from jsparserl.agents.rivals.lsvi import LSVI, Exploration
from jsparserl.agents.rivals.online_ridge import LinearModel
from jsparserl.common import gamma
from jsparserl.common.pytree import Array
from jsparserl.core.environment import Known


@dataclasses.dataclass(frozen=True, repr=False)
class RLSVI(LSVI):
    """Randomised least-squares value iteration.

    From Generalization and Exploration via Randomized Value Functions. With Λ = λI + Σ φφᵀ over
    the steps of all stages, each phase draws for h = H…1

        w_h ~ N(Λ⁻¹·Σ φ·V_{h+1}(x′), σ_h²·Λ⁻¹),  Q_h = r + φᵀw_h,

    and clips Q_h to [0, H − h + 1]. An unknown r, as in a simulator, is added to the regression's
    target instead.

    Its units, cost, records and treatment of simulators are those of `LSVIUCB`, and its records
    leave out the noise. The "paper" σ is fixed for the whole run, and is not a constant of Osband
    et al. It needs S, so a simulator refuses it.

    Args:
        noise: c in σ_h = c·(H − h): a practical choice with no theorem. Unknown rewards add c·ρ,
            with ρ = 1 + 2·sd(r). The default is c = 0.05, with sd(r) added. "paper" is
            σ_h² = S·H³·log(2·H·S·A·N)/2, after the tabular analysis of Russo (2019). All are
            in units of the rewards' range.
        ridge: λ, on the raw features. By default c² on standard columns with an intercept, so
            that the first draws span the values' range; with "paper", max ‖φ‖² on the raw ones.
        schedule: when to refit and draw: "episode", "doubling" for after 1, 2, 4, … episodes,
            or another factor than 2. By default "episode" on a table, and 1.05 in a simulator.
    """

    noise: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(noise=vi.scale_or_paper("noise", self.noise))

    def exploration(self, known: Known, episodes: int) -> Exploration:
        if self.noise is None:
            return Exploration(0.05, noise=1.0)
        if not isinstance(self.noise, str):
            return Exploration(self.noise)
        if not known.is_finite:
            raise ValueError(
                "RLSVI's noise='paper' grows with the number of states, so in a simulator give a "
                "number"
            )
        logarithm = math.log(2 * known.horizon * known.available.size * episodes)
        return Exploration(
            math.sqrt(known.num_states * known.horizon**3 * logarithm / 2), papers=True
        )

    def noise_weights(self, key: Array | None, model: LinearModel) -> Array:
        shape = len(model.rewards.lower_bounds), model.fit.psi.shape[1]
        return jnp.zeros(shape) if key is None else model.fit.spread(gamma.normals(key, shape))
