"""Fitted Q-iteration on a log, as one compiled loop of Bellman steps.

V is max Q to learn a policy, and the policy's mean of Q to evaluate one. A horizon takes H steps,
and a discount alone repeats the step until V settles.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array, Node, static
from jsparserl.core.bellman import Backup, bellman_step, fixed_point
from jsparserl.core.data.transitions import Transitions
from jsparserl.features.functions import StateFeatures
from jsparserl.regressors.base import Fitted, Regressor

TOLERANCE = 1e-3  # the distance from the fixed point, as a share of the values' size


class Task(Node):
    """What to learn. V is needed at m states: each row's next one, and then the `starts`."""

    batch: Transitions  # n rows on k columns
    starts: Array  # [s, k]
    bounds: Array  # [stages, 2]: the least and the most that V can be
    rules: Array | None  # [stages or 1, m, A + 1], in proportion to a policy's probabilities
    penalties: Array  # [m, A]: taken off Q
    discount: Array
    tolerance: Array
    max_steps: Array
    horizon: int | None = static()
    steps: float = static()  # as for `Backup.of`

    def value(self, stage: Array | int, states: slice, q: Array) -> Array:
        """V at some of the m states. A rule's last entry is for actions that the log lacks."""
        if self.rules is None:
            return jnp.max(q - self.penalties[states], axis=1)
        rule = self.rules[stage % len(self.rules), states].astype(q.dtype)
        worst = self.bounds[stage % len(self.bounds), 0]
        return (jnp.sum(rule[:, :-1] * q, axis=1) + rule[:, -1] * worst) / rule.sum(axis=1)


class Outcome(NamedTuple):
    """Where the iteration ended. There are H stages, or only the last step."""

    weights: Array  # [stages, A·(1 + k)], each action's intercept first
    converged: Array  # [stages]
    shrunk: Array  # the same before any refit, which the optimality conditions are for
    noise: Array  # [stages]: the level that the default λ was given, or 0
    targets: Array  # [stages, n]
    values: Array  # [s], at the first stage
    steps: Array
    settled: Array


@jax.jit
def iterate(task: Task, regressor: Regressor, guess: Array) -> Outcome:
    """Runs it. Without a horizon, Q starts from the weights `guess`."""
    batch, (rows, columns) = task.batch, task.batch.states.shape
    features = StateFeatures.of_columns(columns, task.penalties.shape[1])
    backup = Backup.of(features, batch, regressor, tuple(task.bounds[0]), steps=task.steps)

    def summary(backup: Backup, following: Fitted, value: Any, fit: Fitted) -> tuple[Any, ...]:
        next_values = jnp.clip(value(backup.next_q(following)), *backup.bounds)
        targets = batch.rewards + batch.discounts * next_values  # type: ignore[operator]
        noise = getattr(fit.notes, "level", jnp.zeros(()))
        return fit.weights, fit.converged, fit.solution.coef, noise, targets

    def back_up(following: Fitted, stage: Array) -> tuple[Fitted, Any]:
        bounds = jnp.pad(task.bounds, ((0, 1), (0, 0)))[stage + 1]  # nothing follows stage H
        own, value = (
            backup._replace(bounds=tuple(bounds)),
            partial(task.value, stage + 1, slice(rows)),
        )
        fit = bellman_step(own, following, stage, value)
        return fit, summary(own, following, value, fit)

    if task.horizon:
        first, stages = jax.lax.scan(back_up, backup.zero, jnp.arange(task.horizon), reverse=True)
        steps, settled = jnp.int32(task.horizon), jnp.bool_(True)
    else:
        value, start = partial(task.value, 0, slice(rows)), backup.zero._replace(weights=guess)
        limits = {"tolerance": task.tolerance, "max_steps": task.max_steps}
        first, previous, steps, settled = fixed_point(backup, start, task.discount, value, **limits)
        stages = jax.tree.map(lambda leaf: leaf[None], summary(backup, previous, value, first))
    weights = first.weights.reshape(-1, 1 + columns)
    q = task.starts @ weights[:, 1:].T + weights[None, :, 0]
    values = jnp.clip(task.value(0, slice(rows, None), q), *task.bounds[0])
    return Outcome._make((*stages, values, steps, settled))
