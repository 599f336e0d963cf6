"""When float32 is too coarse for a backward pass."""

import math

from jsparserl.core.environment import Known
from jsparserl.features.origins import Origins
from jsparserl.regressors.base import Regressor
from jsparserl.regressors.solvers.working_set import smallest_penalty

_FLOAT32_EPS = 2.0**-23


def needs_float64(
    known: Known, episodes: int, regressor: Regressor, origins: Origins | None
) -> bool:
    """Whether rounding would hide a column, the regressor's λ, or so many episodes' noise."""
    if origins is not None and origins.float64:
        return True
    penalty = regressor.smallest_lam()
    if not known.is_finite:  # its sizes are unknown, and a fit that rounding spoils is reported
        return penalty is not None and bool(penalty < smallest_penalty(1.0, _FLOAT32_EPS))
    if penalty is not None:
        values = known.horizon * max(abs(float(end)) for end in known.actions.reward_range())
        scale = values * float(known.actions.feature_sizes().max())
    elif known.actions.one_hot:
        return False
    else:
        # The default λ is about 5·sd(y)/√episodes, and sd(y) about a reward's size.
        penalty, scale = 5 / math.sqrt(episodes), 4.0 * known.horizon
    return bool(penalty < smallest_penalty(scale, _FLOAT32_EPS))
