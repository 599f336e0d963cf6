"""A linear MDP in which every feature matters."""

from typing import Any

import numpy as np

from jsparserl.common import bits, checks
from jsparserl.common.pytree import Array, namespace
from jsparserl.core.model import MDP
from jsparserl.envs.arrays import from_arrays


def low_rank(
    states: int = 20, actions: int = 8, dim: int = 6, horizon: int = 5, seed: Any = 0
) -> MDP:
    """A dense linear MDP, whose transition table has rank `dim` at most.

    φ(x, a) is a random distribution over `dim` hidden causes, and ψ gives each cause a random
    distribution over the next state. The reward is uniform on (0, 1) for each state and the same
    for all its actions, so only the dynamics tell actions apart. The first state is uniform.

    Args:
        states: S.
        actions: A.
        dim: d, the number of features.
        horizon: H, the steps in an episode.
        seed: an integer or a key, which may be traced.
    """
    states, actions = checks.count("states", states), checks.count("actions", actions)
    dim = checks.count("dim", dim)
    checks.fits_memory("this MDP", 40 * states * (actions * (dim + states) + dim))
    mdp = from_arrays(
        psi=_distributions(seed, (dim, states), stream=0),
        features=_distributions(seed, (states, actions, dim), stream=1),
        rewards=bits.uniforms(seed, (states,), stream=2),
        horizon=horizon,
        initial=np.full(states, 1 / states),
    )
    sizes = {"states": states, "actions": actions, "dim": dim, "horizon": mdp.horizon}
    return mdp.named_by_call("low_rank", **sizes, seed=seed)


def _distributions(seed: Any, shape: tuple[int, ...], stream: int) -> Array:
    # Fourth powers of exponentials: flat Dirichlet rows would make all actions nearly alike.
    mass = namespace(seed).log(bits.uniforms(seed, shape, stream)) ** 4
    return mass / mass.sum(axis=-1, keepdims=True)
