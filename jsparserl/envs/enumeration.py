"""A structured MDP with its actions enumerated."""

import numpy as np

from jsparserl.common import checks
from jsparserl.common.pytree import Array, namespace
from jsparserl.core.guards import require_mdp
from jsparserl.core.model import MDP
from jsparserl.envs.arrays import from_arrays
from jsparserl.envs.unknown_rewards import with_rewards_hidden_as_in
from jsparserl.features.action_sets import count_text
from jsparserl.features.structured.blocks import Layout
from jsparserl.features.structured.sets import StructuredFeatures

_MAX_ACTIONS = 2**22  # actions in one state


def to_table(mdp: MDP) -> MDP:
    """The same MDP with its actions enumerated, for agents that need a table.

    A state's actions are ordered with the last part of its set varying fastest. An MDP that is
    tabular already comes back as it is, and one that is too large is refused.

    Args:
        mdp: a small MDP, such as `hard` with up to 8 gates.
    """
    actions = require_mdp(mdp).actions
    if not isinstance(actions, StructuredFeatures):
        return mdp
    layout, states = actions.layout, mdp.num_states
    counts = [layout.count(state) for state in range(states)]
    if (most := max(counts)) > _MAX_ACTIONS:
        raise ValueError(
            f"state {counts.index(most)} has {count_text(most)} actions, and a table holds at "
            f"most {_MAX_ACTIONS:,}"
        )
    checks.fits_memory("this MDP as a table", 40 * states * most * (mdp.dim + states))
    features = np.zeros((states, most, mdp.dim))
    for state, count in enumerate(counts):
        features[state, :count] = enumerated_features(layout, state)
    rewards = actions.state_rewards
    if actions.reward_weights is not None:
        rewards = rewards[:, None] + (features * actions.reward_weights[None, None]).sum(axis=-1)
    table = from_arrays(
        rewards=rewards,
        horizon=mdp.horizon,
        features=features,
        initial=mdp.initial,
        psi=mdp.psi,
        support=None if mdp.known.rewards_known else mdp.support,  # with the rewards' features
        available=np.arange(most)[None] < np.array(counts)[:, None],
        exploratory=enumerated_policy(layout, mdp.exploratory),
    )
    return with_rewards_hidden_as_in(mdp, table).named(mdp.name)


def enumerated_features(layout: Layout, state: int) -> np.ndarray:
    """The features of all of a state's actions, with the last part's choice varying fastest."""
    features = np.zeros((1, layout.dim))
    features[0, layout.columns] = layout.constants[state]
    for block in layout.blocks_of(state):
        choices = np.tile(block.scale * block.factor.vectors(), (len(features), 1))
        features = np.repeat(features, block.factor.count, axis=0)
        features[:, block.span] = choices
    return features


def enumerated_policy(layout: Layout, policy: Array) -> Array:
    """A policy as probabilities [S, A] or [H, S, A], in the order of `enumerated_features`."""
    xp, rows = namespace(policy), []
    if policy.ndim == 2:
        return xp.stack([enumerated_policy(layout, rule) for rule in policy])
    for state in range(len(layout.constants)):
        row = xp.ones(1)
        for block in layout.blocks_of(state):
            own = block.factor.probabilities(block.rules(policy)[block.rows[state]])
            row = xp.outer(row, own).reshape(-1)
        rows.append(row)
    most = max(map(len, rows))
    return xp.stack([xp.pad(row, (0, most - len(row))) for row in rows])
