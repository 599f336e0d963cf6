"""Features that say nothing about the dynamics, for any tabular MDP."""

from typing import Any

import numpy as np

from jsparserl.common import bits, checks
from jsparserl.common.pytree import namespace
from jsparserl.core.guards import require_mdp
from jsparserl.core.model import MDP
from jsparserl.envs.arrays import from_arrays
from jsparserl.envs.unknown_rewards import with_rewards_hidden_as_in
from jsparserl.theory.covariances import has_own_indicators

_FIRST_STREAM = 1000  # past those that generators use, since they often get the same seed


def with_irrelevant_features(mdp: MDP, count: int, seed: Any = 0, *, scale: float = 1.0) -> MDP:
    """The same MDP with `count` more features, each an independent ±`scale` for every (x, a).

    They come after the MDP's own, and their rows of ψ are 0. The support is the MDP's, or all of
    its own features if it names none.

    Args:
        mdp: a tabular MDP.
        count: the features to add.
        seed: an integer or a key, which may be traced.
        scale: their size.

    Returns:
        An MDP with features [S, A, d + count].
    """
    require_mdp(mdp).known.require_tabular("with_irrelevant_features")
    count = checks.count("count", count, least=0)
    scale = checks.number("scale", scale, least=0, strict=True)
    states, actions, dim = mdp.num_states, mdp.num_actions, mdp.dim
    checks.fits_memory("this MDP", 40 * states * (actions + 1) * (dim + count))

    xp = namespace(mdp, seed)
    noise = scale * bits.signs(seed, (states, actions, count), _FIRST_STREAM + dim).astype(float)
    known = from_arrays(
        mdp.outcomes.probabilities,
        mdp.rewards,
        mdp.horizon,
        xp.concatenate([mdp.features, noise], axis=-1),
        available=mdp.available,
        successors=mdp.outcomes.successors,
    ).known

    psi, support = mdp.psi, mdp.support
    if psi is None and has_own_indicators(mdp):
        psi = (mdp.transitions * mdp.available[..., None]).reshape(dim, states)
    if support is None:
        support = np.ones(dim, bool) if psi is None else (psi != 0).any(axis=1)
    wider = mdp.replace(
        known=known,
        hidden_rewards=None,
        psi=None if psi is None else xp.pad(psi, ((0, count), (0, 0))),
        support=xp.pad(support, (0, count)),
    )
    wider = with_rewards_hidden_as_in(mdp, wider)
    shown = f", seed={seed!s}" if np.isscalar(seed) else ""
    return wider.named(f"with_irrelevant_features({mdp.name}, {count}{shown}, scale={scale})")
