"""Maximising σ_min over the policies of a tabular MDP, with a certificate.

σ_min is not smooth, so L-BFGS minimises (1/p)·log tr Σ⁻ᵖ for a growing power p. For any Z ⪰ 0 of
trace 1 and every policy, σ_min(Σ^π) ≤ ⟨Z, Σ^π⟩, whose maximum is the optimal value under the
reward φᵀZφ/H. Z ∝ Σ^(−p−1) makes that bound tight as the iterates converge.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jsparserl.common.pytree import Array, matmul
from jsparserl.core.model import MDP
from jsparserl.core.planning import optimum, state_occupancy
from jsparserl.theory.covariances import pair_occupancy

_STEPS_PER_ROUND = 20
_ROUNDS_PER_POWER = 15
_MOST_ROUNDS = 400
_OPTIMISER = optax.lbfgs(memory_size=20)


class Problem(NamedTuple):
    """Σ^π = Σ μ^π(x, a)·φφᵀ. The MDP's own features and rewards are not read."""

    mdp: MDP
    rows: Array | None  # [S·A, d], which span; None for indicators
    pairs: Array | None  # [d]: the pairs x·A + a that have an indicator


class Bracket(NamedTuple):
    """The best policy's σ_min lies between `lower`, which `policy` attains, and `upper`."""

    policy: Array  # [H, S, A]
    lower: Array | float
    upper: Array | float


def maximise(problem: Problem, tolerance: float) -> Bracket:
    """Climbs until upper ≤ (1 + tolerance)·lower, or the steps run out. Call it in float64."""
    problem = jax.device_put(problem)
    available = np.asarray(problem.mdp.available)
    roots = np.tile(available.astype(float), (problem.mdp.horizon, 1, 1))
    blank = jax.tree.map(
        lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(_OPTIMISER.init, roots)
    )
    blank = optax.tree.set(blank, value=np.asarray(np.inf))
    best, power, state, rounds = Bracket(roots, -np.inf, np.inf), 1.0, blank, 0
    for _ in range(_MOST_ROUNDS):
        found, smooth, balanced = jax.device_get(_assess(problem, roots, power))
        upper = np.fmin(best.upper, found.upper)
        best = (found if found.lower > best.lower else best)._replace(upper=upper)
        if best.upper <= (1 + tolerance) * best.lower or not found.lower > 0:
            break
        # Once smoothing explains most of the gap, only a higher power can close it.
        sharpen = found.upper - smooth <= (smooth - found.lower) / 2
        if sharpen or state is blank or rounds == _ROUNDS_PER_POWER:
            power, roots, state, rounds = power * (3 if sharpen else 1), balanced, blank, 0
        # As NumPy the state loses its weak types, so that one compilation serves every round.
        roots, state = jax.device_get(_climb(problem, roots, state, power))
        rounds += 1
    return best._replace(upper=max(best.upper, best.lower))


def _policy(problem: Problem, roots: Array) -> Array:
    """Squares reach the boundary of the simplex, where a softmax stalls."""
    squares = roots**2 * problem.mdp.available[None]
    return squares / squares.sum(axis=-1, keepdims=True)


def _moment(problem: Problem, policy: Array) -> Array:
    """Σ^π, or its diagonal for indicators."""
    weights = pair_occupancy(problem.mdp, policy).reshape(-1)
    if problem.rows is None:
        return weights[problem.pairs]
    return matmul(problem.rows.T * weights[None], problem.rows)


@jax.jit
def _climb(problem: Problem, roots: Array, state: Any, power: Array) -> tuple[Array, Any]:
    def loss(roots: Array) -> Array:
        moment = _moment(problem, _policy(problem, roots))
        values = moment if problem.rows is None else jnp.linalg.eigvalsh(moment)
        logs = jnp.log(jnp.maximum(values, jnp.finfo(values.dtype).tiny))
        return jax.nn.logsumexp(-power * logs) / power

    def step(_: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
        roots, state = carry
        value, slope = optax.value_and_grad_from_state(loss)(roots, state=state)
        updates, state = _OPTIMISER.update(
            slope, state, roots, value=value, grad=slope, value_fn=loss
        )
        return optax.apply_updates(roots, updates), state

    return jax.lax.fori_loop(0, _STEPS_PER_ROUND, step, (roots, state))


@jax.jit
def _assess(problem: Problem, roots: Array, power: Array) -> tuple[Bracket, Array, Array]:
    """The bracket, ⟨Z, Σ⟩, and roots of the same policy that suit a fresh start."""
    mdp, policy = problem.mdp, _policy(problem, roots)
    moment = _moment(problem, policy)
    values, vectors = (moment, None) if problem.rows is None else jnp.linalg.eigh(moment)
    shares = jax.nn.softmax(-(power + 1) * jnp.log(values))
    if problem.rows is None or vectors is None:
        gains = jnp.zeros(mdp.rewards.size).at[problem.pairs].set(shares)
    else:
        gains = matmul(matmul(problem.rows, vectors) ** 2, shares)
    known = mdp.known.replace(actions=mdp.actions.replace(rewards=gains.reshape(mdp.rewards.shape)))
    upper = optimum(mdp.replace(known=known, hidden_rewards=None)).value / mdp.horizon
    # Roots of occupancies give rare states as large a step as common ones.
    visits = jnp.maximum(state_occupancy(mdp, policy), 1e-100)
    balanced = jnp.sqrt(visits[..., None] * policy)
    return Bracket(policy, values.min(), upper), jnp.sum(shares * values), balanced
