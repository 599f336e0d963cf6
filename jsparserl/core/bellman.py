"""The Bellman step, and the two loops around it: a scan for a horizon, and one for a discount.

Tables, simulators and logs all learn by this step, and policies are evaluated by it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array
from jsparserl.core.data.base import Batch
from jsparserl.core.environment import Known
from jsparserl.core.units import Units
from jsparserl.features.base import Features, Policy
from jsparserl.features.origins import Origins
from jsparserl.regressors.base import Fitted, Regress, Regressor

Value = Callable[[Array], Array]  # from Q[m, A] to V[m]


def best_value(q: Array) -> Array:
    """The value of acting greedily."""
    return q.max(axis=-1)


def bellman_step(
    backup: "Backup", following: Fitted, stage: Array | int = 0, value: Value = best_value
) -> Fitted:
    """From the next stage's Q to this stage's: lines 11 to 15 of the paper's Algorithm 1.

    Structured actions are too many to list, so there `value` sees only the best one's Q.

    Args:
        backup: a batch of transitions with its regressor, from `jsparserl.backup`.
        following: the next stage's fit, or `backup.zero` where nothing follows.
        stage: counted from 0. It matters only for a λ that differs between stages.
        value: a function from Q[m, A] at the next states to V[m]. By default the maximum; a
            policy's mean evaluates that policy. An unavailable action's Q is −∞.

    Returns:
        The fit, with `.weights[d]` and `.converged`.
    """
    next_q = backup.next_q(following)  # Q_{h+1}(x′, a) = r(x′, a) + φ(x′, a)ᵀw_{h+1}
    next_values = value(next_q)  # V_{h+1}(x′) = max over a of Q_{h+1}(x′, a)
    chex.assert_shape(next_values, next_q.shape[:-1])
    targets = backup.batch.targets(jnp.clip(next_values, *backup.bounds))  # y = r + γ·Π V(x′)
    return backup.regress.fit(targets, following, stage)  # w_h = argmin (y − φᵀw)² + λ‖w‖₁


class Backup(NamedTuple):
    """All that Bellman steps on one batch share."""

    batch: Batch
    regress: Regress
    next_q: Callable[[Fitted], Array]  # [m, A], at the batch's next states
    bounds: tuple[Array | float, Array | float]  # the least and the most that V can be

    @classmethod
    def of(
        cls,
        features: Features,
        batch: Batch,
        regressor: Regressor,
        bounds: tuple[Array | float, Array | float],
        *,
        steps: float = 1,
        origin: Array | float = 0.0,
    ) -> Self:
        """Does that work for one fold and a prepared regressor.

        Args:
            steps: about how many will follow. Many are worth Gram matrices and stored features.
            origin: what is taken off every Q.
        """
        batch = batch.aligned(features)
        rows, next_q = features.for_steps(batch, regressor, steps)
        return cls(batch, regressor.on(rows), lambda fit: next_q(fit) - origin, bounds)

    @property
    def zero(self) -> Fitted:
        """The fit whose weights are all 0."""
        return self.regress.zero


class FittedQ(NamedTuple):
    """What the backward pass learned. Stage h is row h − 1."""

    weights: Array  # [H, d]
    values: Array  # [H, S]: max over actions of r + φᵀw. In a simulator, the weights stand for it.
    policy: Policy  # greedy, uniform over ties
    converged: Array  # [H]
    support: Array  # [H, d]: the features that were fitted, whatever a change of units adds

    @classmethod
    def nothing(cls, known: Known) -> "FittedQ":
        """The fit whose weights are all 0."""
        zeros = jnp.zeros((known.horizon, known.dim))
        return jax.vmap(partial(cls.of, known.actions))(zeros, None, jnp.ones(len(zeros), bool))

    @classmethod
    def of(cls, features: Features, weights: Array, fitted: Any, converged: Array) -> "FittedQ":
        """One stage of it."""
        score = features.score(weights, fitted)
        return cls(weights, features.best(score), features.greedy(score), converged, weights != 0)

    def report(self, known: Known) -> dict[str, Array]:
        """What `record=` can keep of it."""
        return {
            "weights": self.weights,
            "support": self.support,
            "unconverged": jnp.sum(~self.converged),
        } | ({"values": self.values} if known.is_finite else {})


def backward_pass(
    known: Known, data: Batch, regressor: Regressor, origins: Origins | None = None
) -> FittedQ:
    """A Bellman step for each of h = H…1, on the h-th fold or on the only one.

    With known rewards, stage H's targets are all 0. So are its weights, and it reads no fold.
    """
    if origins is not None:
        moved = known.replace(actions=origins.moved(known.actions))
        return origins.restore(backward_pass(moved, data, regressor))

    known = known.replace(actions=known.actions.having_seen(data))  # for the rewards' range
    features, horizon, units = known.actions, known.horizon, Units.of(known, regressor, data)
    regressed = horizon - features.rewards_known  # the number of stages
    if not regressed:  # there may be no data
        return FittedQ.nothing(known)

    def backup_on(fold: Array | int, steps: int = 1) -> Backup:
        options: dict[str, Any] = {"steps": steps, "origin": units.origin}
        return Backup.of(features, data.fold(fold), regressor, units.bounds, **options)

    first = backup_on(0, regressed if data.num_folds == 1 else 1)

    def back_up(following: Fitted, stage: Array) -> tuple[Fitted, FittedQ]:
        def step() -> Fitted:
            backup = first if data.num_folds == 1 else backup_on(stage)
            backup = backup._replace(bounds=units.bounds_at(horizon - 1 - stage))
            return bellman_step(backup, following, stage)

        # Stage H is in the scan even if it has no step, so that the policy is never copied.
        fit = jax.lax.cond(stage < regressed, step, lambda: following)
        return fit, FittedQ.of(features, fit.weights, fit.solution.fitted, fit.converged)

    learned = jax.lax.scan(back_up, first.zero, jnp.arange(horizon), reverse=True)[1]
    return learned._replace(
        weights=learned.weights + units.added_weights, values=learned.values + units.added_values
    )


class FixedPoint(NamedTuple):
    """Where the discounted iteration ended."""

    fit: Fitted
    previous: Fitted  # the one that its targets came from
    steps: Array
    settled: Array


def fixed_point(
    backup: Backup,
    start: Fitted,
    discount: Array | float,
    value: Value = best_value,
    *,
    tolerance: Array | float = 1e-3,
    max_steps: Array | int = 1000,
) -> FixedPoint:
    """Repeats the Bellman step until V settles (Ernst, Geurts and Wehenkel, 2005).

    Args:
        backup: of `Transitions` whose discounts are `discount`, or 0 at an ending.
        start: `backup.zero`, perhaps with other weights.
        discount: γ.
        value: as for `bellman_step`.
        tolerance: the distance from the fixed point, as a share of the values' size.
        max_steps: after which it gives up.
    """
    batch: Any = backup.batch
    shares, reach = batch.weights() / jnp.maximum(batch.weights().sum(), 1), 1 / (1 - discount)

    def size(values: Array) -> Array:
        return jnp.sqrt(jnp.sum(shares * jnp.where(shares > 0, values, 0) ** 2))

    def next_values(fit: Fitted) -> Array:  # XLA computes them once, for this and for the step
        return jnp.where(batch.terminated, 0, jnp.clip(value(backup.next_q(fit)), *backup.bounds))

    # A constant added to all rewards must not loosen the rule.
    spread = size(batch.rewards - jnp.sum(shares * jnp.where(shares > 0, batch.rewards, 0)))

    def repeat(carry: Any) -> Any:
        (fit, _, steps, _), before, earlier = carry
        values = next_values(fit)
        change = size(values - before)
        allowed = tolerance * jnp.clip(reach * spread, 1e-3 * size(values), size(values))
        # The solver's own tolerance can keep V trembling. Then it must not drift for `reach` steps.
        is_due = steps % jnp.ceil(reach) == 0
        is_still = is_due & (jnp.maximum(change, size(values - earlier)) <= allowed)
        settled = (steps > 0) & (is_still | (discount * reach * change <= allowed))
        reached = FixedPoint(bellman_step(backup, fit, 0, value), fit, steps + 1, settled)
        return reached, values, jnp.where(is_due, values, earlier)

    zeros = jnp.zeros(shares.shape)
    return jax.lax.while_loop(
        lambda carry: ~carry[0].settled & (carry[0].steps < max_steps),
        repeat,
        (FixedPoint(start, start, jnp.int32(0), jnp.bool_(False)), zeros, zeros),
    )[0]
