"""What an agent may ask to be told about the hidden part of an MDP."""

from collections.abc import Iterable
from typing import Any

from jsparserl.common import checks
from jsparserl.common.pytree import Array, is_traced
from jsparserl.core.model import MDP
from jsparserl.theory import covariances, linear_fit, restricted


def active_set(mdp: MDP) -> Array | None:
    """The support that the MDP states, or else the one that Definition 2.1 identifies, if any."""
    if mdp.support is not None or not mdp.known.is_finite:
        return mdp.support
    if covariances.has_own_indicators(mdp):
        return mdp.available.reshape(-1)
    if is_traced(mdp):
        return None
    fit = linear_fit.linearity(mdp)
    return fit.support if fit.identifiable else None


def _support(mdp: MDP) -> Array:
    if mdp.support is None and not mdp.known.is_finite:
        raise ValueError("it must be told the active features, and this simulator does not say")
    if (support := active_set(mdp)) is None:
        cause = (
            "in a family they cannot be worked out"
            if is_traced(mdp)
            else "its transitions do not identify them (see theory.linearity)"
        )
        raise ValueError(
            f"this MDP does not say which features are active, and {cause}: give psi or support"
        )
    return support


def _c_min(mdp: MDP) -> float:
    """A certified lower value. With no known s it is the one that holds for every s."""
    if is_traced(mdp) or not mdp.known.is_finite:
        raise ValueError(
            "c_min is certified on the host, so a family of MDPs or a simulator has no such "
            "oracle: give the agent a number"
        )
    support = active_set(mdp)
    if support is None:
        lower = float(covariances.sigma_min(mdp, mdp.exploratory))
    else:
        lower = restricted.policy_bracket(mdp, mdp.exploratory, max(1, int(support.sum()))).lower
    if lower <= 0:
        raise ValueError(
            "the certified lower value of the exploratory policy's restricted eigenvalue is 0, so "
            "the theorem gives no N1. Pass c_min= or a number of episodes, or use "
            "explore_episodes='remark-a2', which needs no c_min."
        )
    return lower


_ORACLES = {
    "exploratory": lambda mdp: mdp.exploratory,
    "support": _support,
    "sparsity": lambda mdp: _support(mdp).sum(),
    "c_min": _c_min,
}


def consult(mdp: Any, names: Iterable[str]) -> dict[str, Any]:
    """The named oracles' answers about an MDP or a simulator."""
    return {name: _ORACLES[checks.choice("oracle", name, _ORACLES)](mdp) for name in names}
