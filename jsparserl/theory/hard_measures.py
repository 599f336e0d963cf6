"""What one visit to the uninformative state measures, exactly, under a policy's second rule."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common.pytree import Array, matmul
from jsparserl.core.environment import Known
from jsparserl.core.model import MDP
from jsparserl.features.base import Policy
from jsparserl.features.structured.sets import StructuredFeatures
from jsparserl.features.structured.sparse_sets import SparseSigns
from jsparserl.theory.hard_layout import GOOD, UNINFORMATIVE, gates_of, z_choices


def theta_of(mdp: MDP) -> Array:
    """θ, [d − 1]."""
    gates = gates_of(mdp.known, "the lower bound's proof")
    if mdp.psi is None:
        raise ValueError("the lower bound's proof reads θ from psi, which this MDP lacks")
    return mdp.psi[: gates - 1, GOOD]


def _choice(known: Known, policy: Policy) -> tuple[SparseSigns | Array, Array]:
    """The uninformative state's set of z, and the rule over it."""
    choices = z_choices(known)
    if known.horizon < 2:
        raise ValueError("with H = 1 no action is taken in the uninformative state")
    rule = known.per_stage(policy)[1]
    if isinstance(known.actions, StructuredFeatures):
        (block,) = known.actions.layout.blocks_of(UNINFORMATIVE)
        return choices, block.rules(rule)[block.rows[UNINFORMATIVE]]
    return jnp.asarray(choices), rule[UNINFORMATIVE]


def squares(known: Known, policy: Policy) -> Array:
    """E zⱼ², [d − 1]."""
    choices, rule = _choice(known, policy)
    return rule[: choices.size] if isinstance(choices, SparseSigns) else matmul(rule, choices**2)


def products(known: Known, policy: Policy, places: Array) -> Array:
    """E zᵢzⱼ for i and j among `places`."""
    choices, rule = _choice(known, policy)
    if not isinstance(choices, SparseSigns):
        return matmul(choices[:, places].T * rule[None], choices[:, places])
    diagonal, vector, weight = choices.covariance(rule)
    mean, vector = (jnp.asarray(x)[places] for x in (choices.mean(rule), vector))
    return jnp.diag(diagonal[places]) + weight * jnp.outer(vector, vector) + jnp.outer(mean, mean)


def divergence(mdp: MDP, policy: Policy, places: Array, signs: Array) -> Array:
    """E kl(½ + z·θ ‖ ½ + z·θ̃), where z̃ has these signs in these places."""
    (choices, rule), theta = _choice(mdp.known, policy), theta_of(mdp)
    eps = jnp.abs(theta).max()
    if not isinstance(choices, SparseSigns):
        chances, along, across = rule, matmul(choices, theta), matmul(choices[:, places], signs)
    else:
        (support,) = jnp.nonzero(theta, size=choices.k)
        chances = _overlaps(choices, rule, support, jnp.sign(theta[support]), places, signs)
        overlaps = jnp.arange(-choices.k, choices.k + 1)
        along, across = eps * overlaps[:, None], overlaps[None]
    good, shift = 1 / 2 + along, 2 * eps * across
    each = -good * jnp.log1p(shift / good) - (1 - good) * jnp.log1p(-shift / (1 - good))
    return jnp.sum(jnp.where(chances > 0, chances * each, 0))


def _overlaps(
    factor: SparseSigns,
    rule: Array,
    support: Array,
    theta_signs: Array,
    places: Array,
    signs: Array,
) -> Array:
    """The joint law of z·sign(θ) and z·z̃, each from −k to k, one coordinate at a time."""
    forced, pool, free_places, mean_signs = factor.split(rule)
    k, coordinates = factor.k, jnp.concatenate([support, places])
    used = jnp.arange(k + 1)[:, None, None]  # the pool's places that are filled already

    def add(carry: Any, item: Any) -> tuple[Any, None]:
        (law, rivals), (index, sign, of_theta) = carry, item
        from_pool = jnp.clip((free_places - used) / jnp.maximum(rivals, 1), 0, 1)
        chosen = jnp.where(pool[index], from_pool, forced[index])
        moved = jnp.where(pool[index], jnp.roll(law * chosen, 1, axis=0), law * chosen)
        law = law * (1 - chosen)
        for step in (1, -1):
            shifted = jnp.where(of_theta, jnp.roll(moved, step, 1), jnp.roll(moved, step, 2))
            law += shifted * (1 + step * sign * mean_signs[index]) / 2
        return (law, rivals - pool[index]), None

    start = jnp.zeros((k + 1, 2 * k + 1, 2 * k + 1)).at[0, k, k].set(1), pool.sum()
    items = coordinates, jnp.concatenate([theta_signs, signs]), np.arange(2 * k) < k
    return jax.lax.scan(add, start, items)[0][0].sum(axis=0)
