"""The states, features and limits of Section 3's instance, for all that builds or measures it."""

from typing import Any, cast

import numpy as np

from jsparserl.common import checks
from jsparserl.common.arrays import real_array
from jsparserl.common.pytree import Array, is_traced, namespace
from jsparserl.core.environment import Known
from jsparserl.features.base import Policy
from jsparserl.features.structured.sets import StructuredFeatures
from jsparserl.features.structured.sparse_sets import SparseSigns, Units

STATES = START, INFORMATIVE, UNINFORMATIVE, GOOD, BAD = range(5)
MAX_GATES = 2**22


def checked_sizes(gates: Any, sparsity: Any, eps: Any, alternative: bool) -> tuple[int, int, float]:
    """d, s and ε, with ε = 1/(8s) by default, or the reason why no such instance exists."""
    gates = checks.count("gates", gates, least=2, most=MAX_GATES)
    sparsity = checks.count("sparsity", sparsity, least=2)
    if gates < sparsity:
        raise ValueError(
            f"θ has sparsity − 1 = {sparsity - 1} nonzeros among gates − 1 = {gates - 1} "
            "features, so gates must be at least sparsity"
        )
    if alternative and gates < 2 * sparsity - 1:
        raise ValueError(
            f"an alternative puts {sparsity - 1} more signs off θ's support, so gates must be at "
            f"least 2·sparsity − 1 = {2 * sparsity - 1}, got {gates}"
        )
    eps = 1 / (8 * sparsity) if eps is None else checks.number("eps", eps, least=0, strict=True)
    multiple = 6 if alternative else 2
    if eps * multiple * (sparsity - 1) > 1 + 1e-12:
        raise ValueError(
            f"eps must be at most 1/({multiple}·(sparsity − 1)) = "
            f"{1 / (multiple * (sparsity - 1)):g}{' in an alternative' * alternative}, or some "
            f"transition probabilities would be negative; got {eps:g}"
        )
    return gates, sparsity, eps


def checked_shift(name: str, z_tilde: Any, support: Array, size: int) -> tuple[Array, Array]:
    """The places and signs of a user's z̃."""
    if is_traced(support, z_tilde):
        raise ValueError("a given z̃ must be checked against θ's support, so neither can be traced")
    z_tilde = real_array(name, z_tilde)
    places = np.flatnonzero(z_tilde)
    if z_tilde.shape != (size,) or not np.array_equal(abs(z_tilde[places]), np.ones(len(support))):
        raise ValueError(
            f"{name} must be z̃: {size} entries, of which {len(support)} are ±1 and the rest 0"
        )
    if shared := sorted(set(places.tolist()) & set(support.tolist())):
        raise ValueError(f"z̃ must lie off θ's support, but both have feature {shared[0]}")
    return places, z_tilde[places]


def gates_of(known: Known, user: str) -> int:
    """The number of gates, or a ValueError if `known` is not laid out as the hard instance."""
    gates, odd = divmod(known.dim - 4, 2)
    fits = known.num_states == len(STATES) and gates >= 2 and not odd
    if fits and isinstance(known.actions, StructuredFeatures):
        blocks_of = known.actions.layout.blocks_of
        opening, second = ([b.factor for b in blocks_of(x)] for x in (START, UNINFORMATIVE))
        fits = opening == [Units(gates)] and list(map(type, second)) == [SparseSigns]
    elif fits:
        fits = known.num_actions == 2 ** (2 * gates - 1)
        if not is_traced(known.available):
            fits = fits and bool(known.available.sum(axis=1)[START] == gates)
    if not fits:
        raise ValueError(f"{user} is for envs.hard or its table, and this MDP is neither")
    return gates


def z_choices(known: Known) -> SparseSigns | Array:
    """The uninformative state's set of z: a factor, or in a table its vectors [A, d − 1]."""
    gates = gates_of(known, "the lower bound's proof")
    if isinstance(known.actions, StructuredFeatures):
        return cast(SparseSigns, known.actions.layout.blocks_of(UNINFORMATIVE)[0].factor)
    return known.features[UNINFORMATIVE, :, : gates - 1]


def through_gate(known: Known, gate: Array | int, found: Array | bool = True) -> Policy:
    """Plays `gate` with probability ½ and is otherwise uniform; all uniform unless `found`."""
    gates, xp = gates_of(known, "this policy"), namespace(known, gate, found)
    numbers = xp.arange(known.num_actions if known.is_tabular else gates)
    chances = xp.where(numbers == gate, 0.5, 0.5 / (gates - 1))
    opening = xp.where(found, chances, 1 / gates) * (numbers < gates)
    if known.is_tabular:
        return xp.where(
            (np.array(STATES) == START)[:, None], opening[None], known.actions.uniform()
        )
    return known.actions.checked({START: opening}, known.horizon)
