"""Features that a function computes, for states that cannot be listed.

A score is the weights w themselves, and so is the value function max over a of φ(x, a)ᵀw. A policy
is a callable pytree (stage, state) -> probabilities [A].
"""

import abc
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import ties
from jsparserl.common.arrays import distribution, real_array
from jsparserl.common.chunks import map_in_chunks
from jsparserl.common.functions import Function
from jsparserl.common.products import CHUNK, product, sparse_product, sum_over_used
from jsparserl.common.pytree import Array, Node, static
from jsparserl.features.base import Features, NextQ, Policy
from jsparserl.features.columns import chosen_entries
from jsparserl.regressors.rows import CentredRows, Rows
from jsparserl.regressors.solvers.centred import Centred

_FEW = 64  # so few features are always computed in full
_AT_ONCE = 2**20  # entries
_SMALL_GRAM = 2**21  # entries
_STORED_ACTIONS = 8


class Greedy(Node):
    """The greedy policy for weights [d] or [H, d], before `checked` gives it the features."""

    weights: Array


class FunctionFeatures(Features):
    """φ(x, a) for finitely many actions, from a function. Rewards are never known."""

    function: Function
    stated_range: Array  # [2]: bounds on the mean rewards, or NaN
    example: Function  # key -> a state, of which only the shapes are read
    num_actions: int = static()
    width: int = static()  # the length of a `row`
    given_names: tuple[str, ...] = static(default=())  # of the function's entries
    available: Function | None = None  # state -> bool [A]
    # From what a user holds, such as an observation, to a state; None if they hold the columns.
    view: Callable[[Any], Any] | None = static(default=None)

    @property
    def rewards_known(self) -> bool:
        return False

    @property
    def num_states(self) -> int:
        """There is no such number."""
        raise ValueError("a simulator's states cannot be counted, so it has no num_states")

    def table(self, user: str, reason: str = "") -> Any:
        raise ValueError(
            f"{user} needs a tabular MDP, and cannot be used on a simulator, whose states "
            "cannot be listed. LassoFQI, RidgeFQI, FQI, AnytimeLassoFQI, LSVIUCB and RLSVI "
            "run on both."
        )

    @abc.abstractmethod
    def row(self, state: Any, action: Array) -> Array:
        """What the weights that apply to this action multiply, [width]."""

    @abc.abstractmethod
    def _rows(self, entries: Any, state: Any) -> Array:
        """`entries(state, action)` for all actions, [A, k]; or [1, k] if they have the same."""

    @abc.abstractmethod
    def design(self, fold: Any, regressor: Any = None) -> Centred:
        """The features of a fold's rows."""

    def _computed(self, size: int, *arguments: Any) -> Array:
        values = jnp.asarray(self.function(*arguments), float)
        if values.shape != (size,):
            raise ValueError(
                f"the features now have shape {list(values.shape)}, and had {[size]} when the "
                "simulator was built. Build it again."
            )
        return values

    def allowed(self, state: Any) -> jax.Array:
        """The available actions, [A]. Where none is, the episode is over, and all will do."""
        if self.available is None:
            return jnp.ones(self.num_actions, bool)
        legal = jnp.asarray(self.available(state), bool)
        return legal | ~legal.any()

    def has_action(self, state: Any) -> Array:
        return jnp.bool_(True) if self.available is None else jnp.any(self.available(state))

    def masked(self, q: Array, state: Any) -> Any:
        """Q[A], with −∞ for the unavailable actions."""
        return q if self.available is None else jnp.where(self.allowed(state), q, -jnp.inf)

    def rule(self, answer: Any, state: Any) -> Array:
        """A policy's answer, an action or probabilities, as `restricted` probabilities [A]."""
        answer = jnp.asarray(answer)
        if answer.shape == () and not jnp.issubdtype(answer.dtype, jnp.floating):
            answer = jnp.arange(self.num_actions) == answer
        if answer.shape != (self.num_actions,):
            raise ValueError(
                f"a policy (stage, state) must return {self.num_actions} probabilities or an "
                f"action's number, but gave {answer.dtype} of shape {list(answer.shape)}"
            )
        return self.restricted(answer.astype(float), state)

    def restricted(self, rule: Array, state: Any) -> Array:
        """Probabilities [A], given that the action is available. Their sum stays as it was."""
        if self.available is None:
            return rule
        kept = jnp.where(self.allowed(state), rule, 0)
        return kept * (rule.sum() / kept.sum())

    def feature(self, state: Any, action: Array) -> Array:
        """φ(state, action), [d]."""
        groups = self.dim // self.width
        row = jnp.asarray(self.row(state, action))
        return jnp.outer(jnp.arange(groups) == action % groups, row).reshape(-1)

    def q_values(self, weights: Array, state: Any) -> jax.Array:
        """φ(state, a)ᵀw for every action, [A], and −∞ for those that are unavailable."""
        return self.masked(self._products(weights, state), state)

    def _products(self, weights: Array, state: Any) -> jax.Array:
        weights = jnp.reshape(weights, (-1, self.width))
        if not self._computes_columns_apart(state):
            return jnp.sum(self._rows(self.row, state) * weights, axis=1)

        def term(chosen: Array, weights: Array) -> Array:
            rows = self._rows(lambda *pair: chosen_entries(self.row, chosen, *pair)[0], state)
            return jnp.sum(rows * weights, axis=1)

        return sum_over_used(weights, term, jnp.zeros(self.num_actions))

    def q_table(self, weights: Array, states: Any) -> jax.Array:
        """`q_values` of n states, [n, A]. It holds the features of only a few states at once."""
        first = jax.tree.map(lambda leaf: leaf[0], states)
        entries = self.num_actions * (CHUNK if self._computes_columns_apart(first) else self.width)
        entries = max(entries, sum(map(np.size, jax.tree.leaves(first))))
        return map_in_chunks(lambda x: self.q_values(weights, x), states, _AT_ONCE // entries)

    def _computes_columns_apart(self, state: Any) -> bool:
        work = []

        def probe(chosen: Array, state: Any, action: Array) -> None:
            work.append(chosen_entries(self.row, chosen, state, action)[1])

        if self.width > _FEW:
            jax.eval_shape(probe, np.arange(CHUNK), state, np.int32(0))
        return bool(work) and work[0] <= _FEW

    def score(self, weights: Array, fitted: Array | None = None) -> Array:
        return weights

    def best(self, score: Array) -> Array:
        return score

    def for_steps(self, fold: Any, regressor: Any, steps: float) -> tuple[Rows, NextQ]:
        """Gram matrices cost about as much as 32 columns' worth of steps that read every row."""
        rows = CentredRows(self.design(fold, regressor), fold.weights().astype(float))
        is_small = self.dim * self.width <= max(_SMALL_GRAM, rows.design.rows.size)
        pays = steps == math.inf or (steps > 1 and self.width <= 32 * steps and is_small)
        if not pays:
            return rows, lambda fit: self.q_table(fit.weights, fold.next_states)
        rows = rows if regressor.reads_rows else rows.with_moments()
        stored = self._stored_q(fold.next_states, regressor.selects)
        if self.available is None:
            return rows, stored
        legal = jax.vmap(self.allowed)(fold.next_states)
        return rows, lambda fit: jnp.where(legal, stored(fit), -jnp.inf)

    def _stored_q(self, states: Any, sparse: bool) -> NextQ:
        """Q at these states, from their stored features unless many actions make those large."""
        if self.num_actions > _STORED_ACTIONS and self.dim == self.width:
            return lambda fit: self.q_table(fit.weights, states)
        rows = jax.vmap(lambda state: self._rows(self.row, state))(states)
        stored = rows.T.reshape(self.width, -1) if sparse else rows.reshape(-1, self.width)

        def next_q(fit: Any) -> Array:
            weights = fit.weights.reshape(-1, self.width)
            if sparse:
                return sparse_product(weights, stored).reshape(self.num_actions, -1).T
            return product(weights, stored, True).T.reshape(-1, self.num_actions)

        return next_q

    def greedy(self, score: Array, slack: Array | float = 0.0) -> Greedy:
        return Greedy(score)

    def uniform(self) -> Policy:
        return self._constant_policy(np.full(self.num_actions, 1 / self.num_actions))

    def _constant_policy(self, probabilities: Array) -> Policy:
        if self.available is None:
            return jax.tree_util.Partial(_fixed, probabilities)
        return jax.tree_util.Partial(FunctionFeatures._fixed_if_available, self, probabilities)

    def _fixed_if_available(self, probabilities: Array, stage: Array, state: Any) -> Array:
        return self.restricted(probabilities, state)

    def mixed(self, share: Array, one: Policy, other: Policy) -> Policy:
        policies = self._callable(one), self._callable(other)
        return jax.tree_util.Partial(_mixed, self, jnp.asarray(share, float), *policies)

    def reward_range(self) -> tuple[Array, Array]:
        return self.stated_range[0], self.stated_range[1]

    def having_seen(self, data: Any) -> Self:
        stated, seen = self.stated_range, jnp.stack(data.reward_range())
        return self.replace(stated_range=jnp.where(jnp.isnan(stated), seen, stated))

    def constant_weights(self) -> Array:
        return np.zeros(self.dim)  # the design finds the constant in the data

    def checked(self, policy: Any, horizon: int, name: str = "policy") -> Policy:
        """A policy as a callable pytree, or a ValueError."""
        shapes = (self.dim,), (horizon, self.dim)
        if isinstance(policy, Greedy) and np.shape(policy.weights) not in shapes:
            raise ValueError(
                f"weights must have shape [d] = {[self.dim]} or [H, d] = {[horizon, self.dim]}, "
                f"got {list(np.shape(policy.weights))}"
            )
        if callable(policy) or isinstance(policy, Greedy):
            return self._callable(policy)
        if (table := real_array(name, policy)).shape != (self.num_actions,):
            raise ValueError(
                f"on a simulator, {name} must be a function (stage, state) -> probabilities [A], "
                f"or {self.num_actions} fixed probabilities; got shape {list(table.shape)}. "
                "jsparserl.policies.greedy(env, weights) makes one from weights."
            )
        return self._constant_policy(distribution(name, table))

    def as_policy(self, rules: Greedy) -> Policy:
        return self._callable(rules)

    def _callable(self, policy: Any) -> Policy:
        if isinstance(policy, Greedy):
            return jax.tree_util.Partial(_greedy, self, policy.weights)
        return Function.of(policy)

    def _design(self, fold: Any, member: Array, choose_constant: Any) -> Centred:
        counts = fold.weights()
        pairs, counted = (fold.states, fold.actions), member & (counts > 0)[None]
        firsts = jnp.where(counted.any(axis=1), jnp.argmax(counted, axis=1), jnp.argmax(counts > 0))
        references = jax.vmap(self.row)(*jax.tree.map(lambda leaf: leaf[firsts], pairs))
        rows = jax.vmap(self.row)(*pairs)
        shares = (counts / jnp.where(counts.sum() > 0, counts.sum(), 1)).astype(rows.dtype)
        return Centred.of(rows, references, member.astype(rows.dtype), shares, choose_constant)

    def __str__(self) -> str:
        return str(self.num_actions)


class PairFeatures(FunctionFeatures):
    """The function is (state, action) -> φ[d]."""

    @property
    def dim(self) -> int:
        return self.width

    @property
    def names(self) -> tuple[str, ...]:
        """One for each weight."""
        return self.given_names or tuple(f"feature {j}" for j in range(self.width))

    def row(self, state: Any, action: Array) -> Array:
        return self._computed(self.width, state, action)

    def _rows(self, entries: Any, state: Any) -> Array:
        return jax.vmap(entries, (None, 0))(state, jnp.arange(self.num_actions, dtype=jnp.int32))

    def design(self, fold: Any, regressor: Any = None) -> Centred:
        """A regressor with a default penalty gets a constant column as a free intercept."""

        def choose_constant(constant: Array) -> Array:
            return constant * (regressor is not None and regressor.ignores_units(constant))

        return self._design(fold, jnp.ones((1, len(fold.actions)), bool), choose_constant)


class StateFeatures(FunctionFeatures):
    """The function is state -> [p]. Each action has an intercept, and then p weights."""

    @classmethod
    def of_columns(cls, columns: int, num_actions: int) -> Self:
        """For states that are their own features, as in a log."""
        itself = Function(jax.tree_util.Partial(same))
        return cls(itself, np.full(2, np.nan), itself, num_actions, columns + 1)

    @property
    def dim(self) -> int:
        return self.num_actions * self.width

    @property
    def column_names(self) -> tuple[str, ...]:
        """One for each of the function's p entries."""
        return self.given_names or tuple(f"feature {j}" for j in range(self.width - 1))

    @property
    def names(self) -> tuple[str, ...]:
        """One for each weight."""
        row = ("intercept", *self.column_names)
        return tuple(f"{name} | action {a}" for a in range(self.num_actions) for name in row)

    def columns(self, state: Any) -> Array:
        """The function's values, [p]."""
        return self._computed(self.width - 1, state)

    def row(self, state: Any, action: Array) -> Array:
        return jnp.concatenate([jnp.ones(1), self.columns(state)])

    def _rows(self, entries: Any, state: Any) -> Array:
        return entries(state, jnp.int32(0))[None]

    def design(self, fold: Any, regressor: Any = None) -> Centred:
        member = jnp.arange(self.num_actions)[:, None] == fold.actions[None]
        return self._design(fold, member, lambda _: jnp.eye(1, self.width)[0])


def same(state: Any) -> Any:
    """The state itself."""
    return state


def _fixed(probabilities: Array, stage: Array, state: Any) -> Array:
    return probabilities


def _mixed(
    features: FunctionFeatures, share: Array, one: Policy, other: Policy, stage: Array, state: Any
) -> Array:
    first, second = (features.rule(policy(stage, state), state) for policy in (one, other))
    return share * first + (1 - share) * second


def _greedy(features: FunctionFeatures, weights: Array, stage: Array, state: Any) -> Array:
    q = features.q_values(weights if weights.ndim == 1 else jnp.asarray(weights)[stage], state)
    return uniform_over_best(q)


def uniform_over_best(q: Array) -> Array:
    """Equal probabilities for the actions whose value is the largest to within rounding."""
    tied = ties.is_tied(q.max() - q, jnp.abs(q.max()) + jnp.abs(q)) & (q > -jnp.inf)
    return ties.uniform_over(tied.astype(q.dtype))
