"""The random sparse family."""

import math
from typing import Any

import numpy as np

from jsparserl.common import bits, checks
from jsparserl.common.pytree import Array, is_traced, namespace
from jsparserl.core.dynamics import LinearDynamics
from jsparserl.core.model import MDP
from jsparserl.envs.arrays import from_arrays


def random_sparse(
    states: int = 16,
    actions: int = 128,
    dim: int = 512,
    sparsity: int = 5,
    horizon: int = 4,
    signal: float = 1.0,
    seed: Any = 0,
    *,
    correlation: float = 0.0,
    misspecification: float = 0.0,
    feature_seed: Any = None,
    linear_rewards: bool = False,
) -> MDP:
    """A sparse linear MDP with random sign features, of which feature 0 is constant.

    The lower half of the states is poor and the upper half rich. Each of `sparsity` − 1 active
    features k has a sign σ and a random distribution on each half. A step picks an active k, and
    draws from its rich distribution with probability (1 + signal·σ·φₖ)/2. The reward is 0.8 in a
    rich state, plus 0.2 for the upper half of the actions. The first state and the exploratory
    policy are uniform.

    Args:
        states: S.
        actions: A.
        dim: d, the number of features.
        sparsity: s, the number of active features.
        horizon: H, the steps in an episode.
        signal: in [0, 1]; how much the active features matter.
        seed: an integer or a key, which may be traced.
        correlation: in [0, 1], between any two of the sign features.
        misspecification: the probability that a step ignores the features and goes to a state
            drawn once for each (x, a). It bounds the total variation from the linear model.
        feature_seed: fixes the features, so that a family of instances shares one table.
        linear_rewards: makes the last two features +1 in a rich state and for a paying action,
            and −1 elsewhere. The same rewards are then linear in them and the constant, as
            `with_unknown_rewards` needs, and the support has `sparsity` + 2 features.
    """
    states, actions = checks.count("states", states, least=2), checks.count("actions", actions)
    dim = checks.count("dim", dim, least=2)
    sparsity = checks.count("sparsity", sparsity, least=2)
    reserved = 2 * checks.flag("linear_rewards", linear_rewards)
    if sparsity > dim - reserved:
        less = " less the 2 features of linear_rewards" * linear_rewards
        raise ValueError(f"sparsity ({sparsity}) cannot exceed dim ({dim}){less}")
    signal = signal if is_traced(signal) else checks.number("signal", signal, least=0, most=1)
    correlation = checks.number("correlation", correlation, least=0, most=1)
    misspecification = checks.number("misspecification", misspecification, least=0, most=1)
    checks.fits_memory("this MDP", 32 * states * actions * (dim + states))

    shape = (states, actions, dim)
    features = _features(seed if feature_seed is None else feature_seed, shape, correlation)
    psi = _psi(seed, states, dim, sparsity, signal, reserved)
    rich, paying = np.arange(states) >= states // 2, np.arange(actions) >= actions // 2
    support = (psi != 0).any(axis=1) | (np.arange(dim) >= dim - reserved)
    if linear_rewards:
        signs = 2 * np.stack(np.broadcast_arrays(rich[:, None], paying[None]), axis=-1) - 1
        features = namespace(features).concatenate([features[..., :-2], signs.astype(np.int8)], -1)
    shared: dict[str, Any] = {
        "rewards": 0.8 * rich[:, None] + 0.2 * paying[None],
        "horizon": horizon,
        "features": features,
        "initial": np.full(states, 1 / states),
        "support": support,
    }
    mdp = from_arrays(psi=psi, **shared)
    if misspecification:
        strays = bits.random_bits(seed, (states, actions, 1), stream=6) % states
        stray = strays == np.arange(states)[None, None]
        transitions = (1 - misspecification) * mdp.transitions + misspecification * stray
        mdp = from_arrays(transitions, **shared)
    settings = {
        "states": states, "actions": actions, "dim": dim, "sparsity": sparsity,
        "horizon": mdp.horizon, "signal": signal, "seed": seed,
        "correlation": correlation or None, "misspecification": misspecification or None,
        "feature_seed": feature_seed, "linear_rewards": linear_rewards or None,
    }  # fmt: skip
    return mdp.named_by_call("random_sparse", **settings)


def _features(seed: Any, shape: tuple[int, int, int], correlation: float) -> Array:
    xp, signs = namespace(seed), bits.signs(seed, shape, stream=0)
    if correlation:
        # Two features are correlated when both copy their row's common sign.
        copies = bits.uniforms(seed, shape, stream=1) < math.sqrt(correlation)
        signs = xp.where(copies, bits.signs(seed, (*shape[:2], 1), stream=2), signs)
    return xp.where(np.arange(shape[2])[None, None] == 0, np.int8(1), signs)


def _psi(
    seed: Any, states: int, dim: int, sparsity: int, signal: Array | float, reserved: int
) -> Array:
    """The last `reserved` features are never active."""
    xp, others = namespace(seed, signal), sparsity - 1
    ranks = bits.random_bits(seed, (dim - 1,), stream=3)[: dim - 1 - reserved]
    active = 1 + xp.argsort(ranks, stable=True)[:others]
    mass = -xp.log(bits.uniforms(seed, (others, states), stream=4))  # normalised: flat Dirichlet
    is_rich = (np.arange(states) >= states // 2)[None]
    rich, poor = (
        half / half.sum(axis=1, keepdims=True) for half in (mass * is_rich, mass * ~is_rich)
    )
    tilts = signal * bits.signs(seed, (others, 1), stream=5).astype(float) * (rich - poor)
    rows = xp.concatenate([(rich + poor).sum(axis=0, keepdims=True), tilts]) / (2 * others)
    places = xp.concatenate([xp.zeros(1, active.dtype), active])
    return LinearDynamics(places, rows, dim).psi()
