"""The noisy chain, after Kolter and Ng (2009): five useful features among many of pure noise."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import bits, checks
from jsparserl.common.functions import Function
from jsparserl.common.pytree import Array
from jsparserl.core.environment import Known
from jsparserl.core.simulator import Simulator
from jsparserl.features import maps
from jsparserl.features.functions import StateFeatures

_STATES, _SUCCESS = 20, 0.9
_CENTRES = np.linspace(0, 20, 5)


class ChainState(NamedTuple):
    """A visit to a place on the chain."""

    position: Array  # 0 to 19
    tag: Array  # random bits, from which this visit's noise features are made


def noisy_chain(horizon: int = 20, noise_features: int = 1000) -> Simulator:
    """A chain of 20 states, whose two ends pay 1 for each step that starts there.

    Action 0 moves left and action 1 right. A move is reversed with probability 0.1, the walls hold,
    and the start is uniform. The state features are five bumps exp(−(x − c)²/50), divided by their
    sum, and then standard normal numbers that are drawn afresh at every visit.

    Args:
        horizon: H.
        noise_features: how many of those.

    Returns:
        A `Simulator` with `optimal_q` and `optimal_value`. A state has a `.position`.
    """
    horizon = checks.count("horizon", horizon, most=10**6)
    count = checks.count("noise_features", noise_features, least=0, most=10**7)
    bumps = maps.feature_map(jax.tree_util.Partial(_bumps), (f"bump {c:g}" for c in _CENTRES))
    features = maps.join(bumps, *[maps.irrelevant(count)] if count else [])

    places = np.arange(_STATES)
    q, values = np.zeros((horizon, _STATES, 2)), np.zeros(_STATES)
    for stage in reversed(range(horizon)):
        moved = values[np.clip(places[:, None] + [-1, 1], 0, _STATES - 1)]
        q[stage] = _pays(places)[:, None] + _SUCCESS * moved + (1 - _SUCCESS) * moved[:, ::-1]
        values = q[stage].max(axis=1)

    reset = Function(jax.tree_util.Partial(_reset))
    names = tuple(features.names or ())
    actions = StateFeatures(Function(features), np.array([0.0, 1]), reset, 2, 1 + len(names), names)
    return Simulator(
        Known(actions, horizon),
        reset,
        Function(jax.tree_util.Partial(_step)),
        actions.uniform(),
        Function(jax.tree_util.Partial(_optimal_q, q)),
        np.asarray(values.mean()),
    ).named_by_call("noisy_chain", horizon=horizon, noise_features=count)


def _pays(position: Any) -> Any:
    return 1.0 * ((position == 0) | (position == _STATES - 1))


def _reset(key: Array) -> ChainState:
    random = bits.random_bits(key, (2,))
    return ChainState((random[0] % _STATES).astype(jnp.int32), random[1])


def _step(key: Array, state: ChainState, action: Array) -> tuple[ChainState, Array, bool]:
    random = bits.random_bits(key, (2,))
    rightward = (action == 1) == (random[0] < np.uint32(_SUCCESS * 2**32))
    position = jnp.clip(state.position + jnp.where(rightward, 1, -1), 0, _STATES - 1)
    return ChainState(position, random[1]), _pays(state.position), False


def _bumps(state: ChainState) -> Array:
    heights = jnp.exp(-((state.position - _CENTRES) ** 2) / 50)
    return heights / heights.sum()


def _optimal_q(q: Array, stage: Array, state: ChainState) -> Array:
    return jnp.asarray(q)[stage, state.position]
