"""The hard instance of Section 3, corrected so that it is an MDP."""

import dataclasses
from typing import Any

import numpy as np

from jsparserl.common import bits, checks
from jsparserl.common.arrays import real_array
from jsparserl.common.pytree import Array, is_traced, namespace
from jsparserl.common.tables import call_text
from jsparserl.core.dynamics import LinearDynamics
from jsparserl.core.environment import Known
from jsparserl.core.model import MDP
from jsparserl.envs.arrays import checked_horizon
from jsparserl.features.action_sets import cube, fixed, product, sparse_signs, units
from jsparserl.features.structured.blocks import Layout
from jsparserl.features.structured.sets import StructuredFeatures
from jsparserl.theory.hard_layout import (
    GOOD,
    START,
    STATES,
    checked_shift,
    checked_sizes,
    through_gate,
)

# Rows of ψ. The columns are x0, xi, xu, xg and xb.
_THETA_ROW = np.array([[0.0, 0, 0, 1, -1]])
_GATE_ROW = np.array([[0.0, 1, -1, 0, 0]])
_STATE_ROWS = np.array(
    [
        [0, 0, 1, 0, 0],
        [0, 1 / 8, 1 / 8, 1 / 4, 1 / 2],
        [0, 0, 0, 1 / 2, 1 / 2],
        [0, 0, 0, 1, 0],
        [0, 0, 0, 0, 1],
    ]
)


def hard(
    gates: int = 64,
    sparsity: int = 4,
    horizon: int = 6,
    eps: float | None = None,
    alternative: Any = False,
    seed: Any = 0,
    *,
    gate: Array | int | None = None,
    support: Any = None,
    signs: Any = None,
    gated: bool = True,
) -> MDP:
    """M_k: of d gates, only gate k leads to the state in which θ is cheap to measure.

    The states are x0, xi, xu, xg and xb, the reward is 1 in xg, and the 2d + 4 features are
    [z (d − 1) | g (d) | the state, one-hot]. They do not depend on k or θ.

    - x0 plays g = eⱼ, and goes to xi if j = k and to xu otherwise.
    - xu plays z with s − 1 signs, and goes to xg or xb with probability ½ ± z·θ.
    - xi plays z in {±½} and g in {±⅛}: xg ¼ + z·θ, xb ½ − z·θ, xi ⅛ + g_k, xu ⅛ − g_k.

    The exploratory policy plays gate k with probability ½, and is otherwise uniform.

    Args:
        gates: d.
        sparsity: s. θ has s − 1 nonzeros, and ψ has s + 5 nonzero rows.
        eps: the size of θ's nonzeros; 1/(8s) by default, and at most 1/(2(s − 1)).
        alternative: True, or z̃[d − 1] itself, for θ + 2ε·z̃. z̃ has s − 1 signs off θ's support.
            It needs d ≥ 2s − 1 and ε ≤ 1/(6(s − 1)).
        seed: an integer or a key, which may be traced. It draws whatever is not given.
        gate: k, from 0.
        support: the places of θ's nonzeros.
        signs: their signs.
        gated: False for M_0, in which every gate leads to xu and the exploratory policy is uniform.

    >>> hard(gates=1000, sparsity=2, horizon=3).sizes()["actions"]
    'structured, up to 2^1999'
    """
    shift_given = np.ndim(alternative) > 0
    shifted = shift_given or checks.flag("alternative", alternative)
    gates, sparsity, eps = checked_sizes(gates, sparsity, eps, shifted)
    horizon, gated = checked_horizon(horizon), checks.flag("gated", gated)
    checks.fits_memory("this MDP", 1000 * gates)
    if gate is not None and not gated:
        raise ValueError("M_0 has no gate: leave out gate, or gated=False")
    settings = {
        "gates": gates, "sparsity": sparsity, "horizon": horizon, "eps": eps,
        "alternative": shifted or None, "seed": seed,
        "gate": gate, "support": support, "signs": signs, "gated": None if gated else False,
    }  # fmt: skip

    xp, size, nonzeros = namespace(seed, gate), gates - 1, sparsity - 1
    if gate is None:
        gate = (bits.random_bits(seed, (1,), stream=0)[0] % np.uint32(gates)).astype(np.int32)
    elif not is_traced(gate):
        gate = checks.count("gate", gate, least=0, most=gates - 1)
    places = (
        _subset(seed, size, nonzeros, 1) if support is None else _places(support, size, nonzeros)
    )
    theta = eps * (_random_signs(seed, nonzeros, 2) if signs is None else _signs(signs, nonzeros))
    if shift_given:
        extra, shift = checked_shift("alternative", alternative, places, size)
    elif shifted:
        extra, shift = _subset(seed, size, nonzeros, 3, places), _random_signs(seed, nonzeros, 4)
    if shifted:
        places, theta = xp.concatenate([places, extra]), xp.concatenate([theta, 2 * eps * shift])

    known = Known(_actions(gates, nonzeros), horizon)
    active = xp.concatenate([places, xp.reshape(size + gate, 1), size + gates + np.array(STATES)])
    rows = xp.concatenate([theta[:, None] * _THETA_ROW, gated * _GATE_ROW, _STATE_ROWS])
    dynamics = LinearDynamics(active.astype(np.int32), rows, known.dim)
    psi, initial = dynamics.psi(), np.eye(len(STATES))[START]
    mdp = MDP(known, dynamics, initial, through_gate(known, gate, gated), psi, xp.any(psi, axis=1))
    return mdp.named_by_call("hard", **settings)


@dataclasses.dataclass(frozen=True)
class _Family:
    """Equal families share a compilation, and can be sent to a worker."""

    gates: int
    sparsity: int
    horizon: int
    eps: float
    alternative: bool

    def __call__(self, key: Array) -> MDP:
        return hard(**vars(self), seed=key)

    def __repr__(self) -> str:
        return call_text("hard_family", vars(self))


def hard_family(
    gates: int = 64,
    sparsity: int = 4,
    horizon: int = 6,
    eps: float | None = None,
    alternative: bool = False,
) -> _Family:
    """`hard` as a function of a key, so that each seed of `estimate_regret` has its own k and θ."""
    alternative = checks.flag("alternative", alternative)
    gates, sparsity, eps = checked_sizes(gates, sparsity, eps, alternative)
    return _Family(gates, sparsity, checked_horizon(horizon), eps, alternative)


def _actions(gates: int, nonzeros: int) -> StructuredFeatures:
    no_z, no_g = fixed(np.zeros(gates - 1)), fixed(np.zeros(gates))
    choices = [
        (no_z, units(gates)),
        (cube(gates - 1, 1 / 2), cube(gates, 1 / 8)),
        (sparse_signs(gates - 1, nonzeros), no_g),
        (no_z, no_g),
        (no_z, no_g),
    ]
    one_hot = np.eye(len(STATES))
    sets = [product(*choices[state], fixed(one_hot[state])) for state in STATES]
    return StructuredFeatures(Layout.of(sets), one_hot[GOOD], None)


def _subset(seed: Any, size: int, count: int, stream: int, avoid: Array | None = None) -> Array:
    xp = namespace(seed)
    ranks = bits.random_bits(seed, (size,), stream) >> np.uint32(1)
    if avoid is not None:
        ranks = xp.where(xp.isin(xp.arange(size), avoid), np.uint32(2**31), ranks)
    return xp.argsort(ranks, stable=True)[:count]


def _random_signs(seed: Any, count: int, stream: int) -> Array:
    return bits.signs(seed, (count,), stream).astype(float)


def _places(support: Any, size: int, count: int) -> np.ndarray:
    places = np.array(
        [checks.count("support", x, least=0, most=size - 1) for x in np.ravel(support)]
    )
    if len(places) != count or len(set(places)) != count:
        raise ValueError(f"support must be sparsity − 1 = {count} different places, got {support}")
    return places


def _signs(signs: Any, count: int) -> np.ndarray:
    values = np.ravel(real_array("signs", signs))
    if len(values) != count or (np.abs(values) != 1).any():
        raise ValueError(f"signs must be sparsity − 1 = {count} values of ±1, got {signs}")
    return values
