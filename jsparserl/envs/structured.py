"""An MDP whose actions are too many to list, from a user's action sets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jsparserl.common import checks
from jsparserl.common.arrays import shaped
from jsparserl.common.pytree import Array, is_traced
from jsparserl.core.dynamics import LinearDynamics
from jsparserl.core.environment import Known
from jsparserl.core.model import MDP
from jsparserl.envs.arrays import checked_horizon, checked_initial
from jsparserl.features.action_sets import ActionSet
from jsparserl.features.structured.blocks import Layout
from jsparserl.features.structured.sets import StructuredFeatures

_ROUNDING = 1e-6  # rows cannot be rescaled one by one, so ψ itself must be this exact


def from_action_sets(
    action_sets: Sequence[ActionSet],
    psi: ArrayLike,
    rewards: ArrayLike,
    horizon: int,
    initial: ArrayLike | None = None,
    *,
    reward_weights: ArrayLike | None = None,
    exploratory: Any = None,
) -> MDP:
    """Builds a linear MDP, and checks that φᵀψ is a distribution for every one of its actions.

    The tolerance is 1e-6. Of traced arrays only the shapes can be checked.

    A policy is a dict from states to rules, or a list of H such dicts, and is uniform wherever it
    is silent. `jsparserl.policies` returns the same as a flat array. The rule over a set is:

    - `cube`: each coordinate's mean sign, [n].
    - `units`: their probabilities, [n].
    - `sparse_signs`: [2, n], each coordinate's chance of being nonzero, and its mean sign if it is.
      The chances sum to the number of nonzeros, and are 0, 1 or one common value.
    - `product`: a list with a rule, or None, for each part that is not `fixed`. If there is just
      one such part, its rule alone.

    An action is a short row of integers. `mdp.known.actions.feature(state, action)` gives its
    features, and `mdp.known.actions.action(state, features)` makes one for `step`.

    The parts of a product are played independently, and so are a cube's signs, so a mixture such as
    ε-greedy has no rule. Compilation grows with the number of different parts, and not with their
    sizes.

    Args:
        action_sets: for each state, its feature vectors, from `jsparserl.action_sets`.
        psi: ψ[d, S], with P(x′ | x, a) = φ(x, a)ᵀψ[:, x′].
        rewards: r[S].
        horizon: H, the steps in an episode.
        initial: the first state's distribution [S]; state 0 if left out.
        reward_weights: ρ[d], which adds φᵀρ to the reward.
        exploratory: a dict from states to rules, or a list of H dicts; uniform elsewhere.

    >>> from jsparserl import action_sets as sets
    >>> from_action_sets(
    ...     [sets.product(sets.cube(2), sets.fixed([1]))] * 2,
    ...     psi=[[0.25, -0.25], [0, 0], [0.5, 0.5]], rewards=[0, 1], horizon=3,
    ... )
    <custom MDP: states 2, actions structured, up to 4, features 3, horizon 3>
    """
    horizon, layout = checked_horizon(horizon), _layout(action_sets)
    states, dim = len(action_sets), layout.dim
    psi = shaped("psi", psi, "[d, S]", (dim, states))
    if reward_weights is not None:
        reward_weights = shaped("reward_weights", reward_weights, "[d]", (dim,))
    rewards = shaped("rewards", rewards, "[S]", (states,))
    actions = StructuredFeatures(layout, rewards, reward_weights)
    support = (psi != 0).any(axis=1)
    if not is_traced(psi):
        _check_transitions(actions, psi)
    active = np.arange(dim) if is_traced(psi) else np.flatnonzero(support)
    return MDP(
        Known(actions, horizon),
        LinearDynamics(active.astype(np.int32), psi[active], dim),
        checked_initial(initial, states),
        actions.checked({} if exploratory is None else exploratory, horizon, "exploratory"),
        psi,
        support,
    )


def _layout(sets: Any) -> Layout:
    if not isinstance(sets, Sequence) or not all(isinstance(item, ActionSet) for item in sets):
        raise ValueError(
            "action_sets must be a list with a jsparserl.action_sets set for each state"
        )
    for state, item in enumerate(sets):
        if item.dim != sets[0].dim:
            raise ValueError(
                f"state {state} has {item.dim} features and state 0 has {sets[0].dim}: "
                "pad the shorter with fixed(zeros)"
            )
    if not any(item.parts for item in sets):
        raise ValueError("no state has a choice of actions: use envs.from_arrays for a plain chain")
    return Layout.of(sets)


def _check_transitions(actions: StructuredFeatures, psi: Array) -> None:
    """Each probability and their sum are linear in φ, so their extremes have closed forms."""
    lowest = np.stack([-actions.highest(-column) for column in psi.T], axis=1)
    if lowest.min() < -_ROUNDING:
        state, following = checks.first_place(lowest < -_ROUNDING)
        raise ValueError(
            f"some action of state {state} leads to state {following} with a negative "
            f"probability: features @ psi falls to {lowest[state, following]:g}"
        )
    for sign in (1, -1):
        sums = sign * actions.highest(sign * psi.sum(axis=1))
        if (wrong := np.abs(sums - 1) > _ROUNDING).any():
            state = int(np.argmax(wrong))
            raise ValueError(
                f"features @ psi must sum to 1, but for some action of state {state} it sums to "
                f"{sums[state]:.8g}"
            )
