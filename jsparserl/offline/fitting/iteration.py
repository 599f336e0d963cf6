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
from jsparserl.offline.fitting.ridge import SharedRidge
from jsparserl.regressors.base import Fitted, Regressor

TOLERANCE = 1e-3  # the distance from the fixed point, as a share of the values' size


class Task(Node):
    """What to learn from n rows."""

    batch: Transitions
    stages: Array | None  # [n]: each row's own, if a stage learns only from its own rows
    bounds: Array  # [stages, 2]: the least and the most that V can be
    # At each row's next state: in proportion to a policy's probabilities, or else what to take off
    # Q before its maximum. A rule's last entry is for actions that the log lacks.
    rules: Array | None  # [stages or 1, n, A + 1]
    penalties: Array  # [n, A]
    discount: Array
    tolerance: Array
    max_steps: Array
    horizon: int | None = static()
    steps: float = static()  # as for `Backup.of`

    def value(self, stage: Array | int, q: Array) -> Array:
        """V[n] at the next states, which are at this stage."""
        if self.rules is None:
            return jnp.max(q - self.penalties, axis=1)
        rule = self.rules[stage % len(self.rules)].astype(q.dtype)
        worst = self.bounds[stage % len(self.bounds), 0]
        return (jnp.sum(rule[:, :-1] * q, axis=1) + rule[:, -1] * worst) / rule.sum(axis=1)


class Outcome(NamedTuple):
    """Where the iteration ended. There are H stages, or only the last step."""

    weights: Array  # [stages, A·(1 + k)], each action's intercept first
    converged: Array  # [stages]
    shrunk: Array  # the same before any refit, which the optimality conditions are for
    noise: Array  # [stages]: the level that the default λ was given, or 0
    targets: Array  # [stages, n]
    steps: Array
    settled: Array


@jax.jit
def iterate(task: Task, regressor: Regressor | SharedRidge, guess: Array) -> Outcome:
    """Runs it. Without a horizon, Q starts from the weights `guess`."""

    def backup_at(stage: Array | int) -> Backup:
        batch, bounds = task.batch, tuple(task.bounds[0])
        if task.stages is not None:
            batch = batch.replace(counts=batch.weights() * (task.stages == stage))
        if isinstance(regressor, SharedRidge):
            return regressor.backup(batch, bounds)
        features = StateFeatures.of_columns(batch.states.shape[1], task.penalties.shape[1])
        return Backup.of(features, batch, regressor, bounds, steps=task.steps)

    def summary(backup: Backup, following: Fitted, value: Any, fit: Fitted) -> tuple[Any, ...]:
        next_values = jnp.clip(value(backup.next_q(following)), *backup.bounds)
        targets = task.batch.rewards + task.batch.discounts * next_values  # type: ignore[operator]
        noise = getattr(fit.notes, "level", jnp.zeros(()))
        shrunk = getattr(fit.solution, "coef", fit.weights)
        return fit.weights, fit.converged, shrunk, noise, targets

    def back_up(following: Fitted, stage: Array) -> tuple[Fitted, Any]:
        own = backup
        if task.stages is not None:  # on other rows, the solver has nothing to start from
            own = backup_at(stage)
            following = own.zero._replace(weights=following.weights)
        bounds = jnp.pad(task.bounds, ((0, 1), (0, 0)))[stage + 1]  # nothing follows stage H
        own, value = own._replace(bounds=tuple(bounds)), partial(task.value, stage + 1)
        fit = bellman_step(own, following, stage, value)
        return fit, summary(own, following, value, fit)

    backup = backup_at(0)
    if task.horizon:
        stages = jax.lax.scan(back_up, backup.zero, jnp.arange(task.horizon), reverse=True)[1]
        return Outcome._make((*stages, jnp.int32(task.horizon), jnp.bool_(True)))
    value, start = partial(task.value, 0), backup.zero._replace(weights=guess)
    limits = {"tolerance": task.tolerance, "max_steps": task.max_steps}
    fit, previous, steps, settled = fixed_point(backup, start, task.discount, value, **limits)
    stages = jax.tree.map(lambda leaf: leaf[None], summary(backup, previous, value, fit))
    return Outcome._make((*stages, steps, settled))
