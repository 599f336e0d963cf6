"""Fitted Q-iteration on a log (Ernst, Geurts and Wehenkel, 2005), as one compiled loop.

Each step regresses y = r + γ·clip(V(x′)) on the state, for each action. V is max Q to learn a
policy, and the policy's mean of Q to evaluate one. A horizon takes H steps, and a discount alone
repeats the step until V settles.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array, Node, static
from jsparserl.offline.regressions import General, Refit, Rows, Sparse

TOLERANCE = 1e-3  # the distance from the fixed point, as a share of the values' size

Method = Sparse | Refit | General


class Backup(Node):
    """How targets are made. V is needed at m states: each row's next one, and then any others."""

    rewards: Array  # [blocks, size]
    discounts: Array  # [blocks, size]: γ, and 0 where the episode terminated
    states: Array  # [m, k]
    bounds: Array  # [stages, 2]: the least and the most that V can be
    rules: Array | None  # [stages or 1, m, A + 1], in proportion to a policy's probabilities
    penalties: Array  # [m, A]: taken off Q
    discount: Array
    tolerance: Array
    max_steps: Array
    horizon: int | None = static()

    def values(self, coef: Array, intercepts: Array, stage: Array) -> Array:
        """V[m]. A rule's last entry is for actions that the log lacks, which count as the worst."""
        q = self.states @ coef.T + intercepts[None] - self.penalties
        lowest, highest = self.bounds[stage]
        if self.rules is None:
            return jnp.clip(q.max(axis=1), lowest, highest)
        rule = self.rules[stage % len(self.rules)].astype(q.dtype)
        total = jnp.sum(rule[:, :-1] * q, axis=1) + rule[:, -1] * lowest
        return jnp.clip(total / rule.sum(axis=1), lowest, highest)


class Stage(NamedTuple):
    """One fitted Q."""

    coef: Array  # [A, k]
    intercepts: Array  # [A]
    targets: Array  # [blocks, size]
    lam: Array
    converged: Array
    shrunk: Array  # [A, k]: the weights before any refit, which the optimality conditions are for


class Outcome(NamedTuple):
    """Where the iteration ended."""

    stages: Stage  # stacked: H of them, or the last one
    values: Array  # [m], at the first stage
    steps: Array
    settled: Array


@jax.jit
def iterate(rows: Rows, backup: Backup, method: Method, guess: jax.Array) -> Outcome:
    """Runs it. Without a horizon, V starts from `guess[m]`."""
    (regress, cold), centres = method.on(rows), rows.centres()

    def back_up(carry: Any, stage: Array) -> tuple[Any, Stage]:
        following, warm = carry
        following = following[: rows.counts.size].reshape(rows.counts.shape)
        targets = backup.rewards + backup.discounts * following
        means = rows.mean(targets)
        centred = targets - (rows.owners @ means)[:, None]
        coef, lam, converged, warm, shrunk = regress(centred, stage, warm)
        intercepts = means - jnp.sum(coef * centres, axis=1)
        values = backup.values(coef, intercepts, stage)
        shrunk = coef if shrunk is None else shrunk
        return (values, warm), Stage(coef, intercepts, targets, lam, converged, shrunk)

    if backup.horizon:
        start, numbers = (jnp.zeros_like(guess), cold), jnp.arange(backup.horizon)
        (values, _), stages = jax.lax.scan(back_up, start, numbers, reverse=True)
        return Outcome(stages, values, jnp.array(backup.horizon), jnp.array(True))

    def size(values: Array) -> Array:
        values = values.ravel()[: rows.counts.size].reshape(rows.counts.shape)
        return jnp.sqrt(rows.total(values**2).sum())

    # A constant added to all rewards must not loosen the rule.
    spread = size(backup.rewards - rows.total(backup.rewards).sum())

    reach = 1 / (1 - backup.discount)

    def repeat(state: Any) -> Any:
        before, earlier, _, steps, _ = state
        after, stage = back_up(before, jnp.array(0))
        values, change = after[0], size(after[0] - before[0])
        allowed = backup.tolerance * jnp.clip(reach * spread, 1e-3 * size(values), size(values))
        # The solver's own tolerance can keep V trembling. Then it must not drift for `reach` steps.
        is_due = (steps + 1) % jnp.ceil(reach) == 0
        is_still = is_due & (jnp.maximum(change, size(values - earlier)) <= allowed)
        settled = is_still | (backup.discount * reach * change <= allowed)
        return after, jnp.where(is_due, values, earlier), stage, steps + 1, settled

    blank = Stage(centres, centres[:, 0], backup.rewards, jnp.zeros(()), jnp.array(True), centres)
    (values, _), _, stage, steps, settled = jax.lax.while_loop(
        lambda state: ~state[4] & (state[3] < backup.max_steps),
        repeat,
        ((guess, cold), guess, blank, jnp.array(0), jnp.array(False)),
    )
    return Outcome(jax.tree.map(lambda leaf: leaf[None], stage), values, steps, settled)
