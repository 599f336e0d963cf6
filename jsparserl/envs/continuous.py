"""A sparse linear MDP with continuous states, whose Q* is known."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import bits, checks
from jsparserl.common.cosine import cos_of_turns
from jsparserl.common.functions import Function
from jsparserl.common.pytree import Array
from jsparserl.core.environment import Known
from jsparserl.core.simulator import Simulator
from jsparserl.features.functions import PairFeatures

_HIGHEST_FREQUENCY = 32  # in turns for each unit of x
_NODES = 2**17  # of the midpoint rule, on [−1, 1]


class Waves(NamedTuple):
    """The functions cos(2π·(frequency·x + phase)), with a phase for each action."""

    frequencies: Array  # [k]
    phases: Array  # [A, k]

    def __call__(self, x: Array, action: Array) -> Array:
        return cos_of_turns(jnp.asarray(self.frequencies) * x + jnp.asarray(self.phases)[action])


class Model(NamedTuple):
    """All that is hidden from the learner: two linear functions of the active features."""

    active: Waves
    reward: Array  # the mean reward's weights
    rightward: Array  # and those of the probability that the next state is positive
    noise: Array


def continuous_sparse(
    actions: int = 8,
    dim: int = 512,
    sparsity: int = 4,
    horizon: int = 4,
    *,
    signal: float = 1.0,
    noise: float = 0.1,
    seed: int = 0,
) -> Simulator:
    """A sparse linear MDP on the states x in [−1, 1].

    Feature 0 is 1, feature 1 is sin(πx/2), and each other is cos(ω_k·x + b_{k,a}), with ω_k uniform
    on [0, 64π]. The next state is uniform on [0, 1] with probability ½ + (signal/2)·mean(σ_k·φ_k)
    over s − 1 random active features with signs σ_k, and otherwise on [−1, 0). The mean reward is
    0.5 + 0.4·φ₁ + 0.1·φ_j, where j is the first of those. The first state is uniform.

    Args:
        actions: A.
        dim: d. A seed gives the same dynamics and rewards at every d.
        sparsity: s, with feature 0. Feature 1 comes on top, so Q* has s + 1 nonzero weights.
        horizon: H.
        signal: in [0, 1]; how much the active features move the next state.
        noise: the standard deviation of the rewards' Gaussian noise.
        seed: picks the instance.

    Returns:
        A `Simulator` with `optimal_q`, `optimal_value` and `support`.
    """
    settings: dict[str, Any] = dict(locals())
    num_actions = checks.count("actions", actions, most=2**16)
    sparsity = checks.count("sparsity", sparsity, least=2)
    dim, horizon = checks.count("dim", dim, least=sparsity + 1), checks.count("horizon", horizon)
    signal = checks.number("signal", signal, least=0, most=1)
    checks.fits_memory("the features' phases", 32.0 * dim * num_actions)

    def waves(count: int, stream: int) -> Waves:
        drawn = np.asarray(bits.uniforms(seed, (1 + num_actions, count), stream))
        return Waves(_HIGHEST_FREQUENCY * drawn[0], drawn[1:])

    features, hidden = waves(dim, 0), waves(sparsity - 1, 1)
    places = 2 + np.argsort(bits.uniforms(seed, (dim - 2,), 2), kind="stable")[: sparsity - 1]
    active = np.array([0, 1, *places])
    features.frequencies[active] = 0, 0.25, *hidden.frequencies
    features.phases[:, active] = np.hstack([np.tile([0, -0.25], (num_actions, 1)), hidden.phases])
    model = Model(
        Waves(features.frequencies[active], features.phases[:, active]),
        np.array([0.5, 0.4, 0.1, *np.zeros(sparsity - 2)]),
        np.array([0.5, 0, *bits.signs(seed, (sparsity - 1,), 3) * signal / (2 * (sparsity - 1))]),
        np.asarray(checks.number("noise", noise, least=0)),
    )
    weights, value = _solve(model, horizon)
    reset = Function(jax.tree_util.Partial(_reset))
    pairs = PairFeatures(Function(features), np.array([0.0, 1.0]), reset, num_actions, dim)
    return Simulator(
        Known(pairs, horizon),
        reset,
        Function(jax.tree_util.Partial(_step, model)),
        pairs.uniform(),
        Function(jax.tree_util.Partial(_optimal_q, model.active, weights)),
        np.asarray(value),
        np.isin(np.arange(dim), active),
    ).named_by_call("continuous_sparse", **settings)


def _reset(key: Array) -> Array:
    return 2 * bits.uniforms(key, ()) - 1


def _step(model: Model, key: Array, x: Array, action: Array) -> tuple[Array, Array, bool]:
    active, (side, place, noise) = model.active(x, action), bits.uniforms(key, (3,))
    normal = 2**0.5 * jax.lax.erf_inv(2 * noise - 1)
    following = jnp.where(side < jnp.sum(active * model.rightward), place, -place)
    return following, jnp.sum(active * model.reward) + model.noise * normal, False


def _optimal_q(active: Waves, weights: Array, stage: Array, x: Array) -> Array:
    features = cos_of_turns(jnp.asarray(active.frequencies)[None] * x + active.phases)
    return jnp.sum(features * jnp.asarray(weights)[stage][None], axis=1)


def _solve(model: Model, horizon: int) -> tuple[np.ndarray, float]:
    """Q*'s weights on the active features [H, s + 1], and V*.

    Q*_h = r + m⁻ + p·(m⁺ − m⁻), where m⁺ and m⁻ are the means of V*_{h+1} over the two halves.
    """
    x, (frequencies, phases) = (np.arange(_NODES) + 0.5) * 2 / _NODES - 1, model.active
    angles, offsets = 2 * np.pi * np.outer(frequencies, x), 2 * np.pi * np.asarray(phases)
    basis = np.vstack([np.cos(angles), np.sin(angles)])
    weights, left, right = np.zeros((horizon, len(frequencies))), 0.0, 0.0
    for stage in reversed(range(horizon)):
        weights[stage] = model.reward + (right - left) * model.rightward
        weights[stage, 0] += left
        mixes = np.hstack([np.cos(offsets), -np.sin(offsets)]) * np.tile(weights[stage], 2)
        best = np.full(_NODES, -np.inf)
        for some in np.array_split(mixes, -(-len(mixes) // 64)):
            best = np.maximum(best, (some @ basis).max(axis=0))
        left, right = best.reshape(2, -1).mean(axis=1)
    return weights, (left + right) / 2
