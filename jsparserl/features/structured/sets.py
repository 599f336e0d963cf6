"""Structured actions and linear dynamics: every question is answered in closed form."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import bits, checks, ties
from jsparserl.common.arrays import real_array
from jsparserl.common.pytree import Array, absolute, matmul, namespace
from jsparserl.features.action_sets import count_text
from jsparserl.features.base import FiniteFeatures
from jsparserl.features.structured import rules as structured_rules
from jsparserl.features.structured.blocks import Layout, StructuredRows
from jsparserl.features.structured.sparse_sets import Units


class Moment(NamedTuple):
    """A d×d matrix in O(d) numbers: diag(diagonal) + Σᵢ weightsᵢ·vectorsᵢ·vectorsᵢᵀ."""

    diagonal: Array  # [d]
    vectors: Array  # [r, d]
    weights: Array  # [r], of either sign

    def dense(self) -> Array:
        """The matrix itself."""
        return jnp.diag(self.diagonal) + matmul(self.vectors.T * self.weights[None], self.vectors)


class StructuredFeatures(FiniteFeatures):
    """An action set for each state, with the reward r(x) + φᵀρ.

    A score is the weights w of φᵀw, a rule is a flat array and an action is a row of uint32s.
    """

    layout: Layout
    state_rewards: Array  # [S]
    reward_weights: Array | None  # ρ, [d]

    rule_axes = 1

    @property
    def num_states(self) -> int:
        return self.state_rewards.shape[-1]

    @property
    def dim(self) -> int:
        return self.layout.dim

    @property
    def num_actions(self) -> int:
        """There are too many to number."""
        return self.table("num_actions")

    def table(self, user: str, reason: str = "") -> Any:
        raise ValueError(
            f"{user} needs tabular actions{reason and f', because {reason}'}, and this MDP's "
            "are structured. jsparserl.envs.to_table enumerates those of a small one."
        )

    def highest(self, weights: Array) -> Array:
        """max φᵀw in each state, without the reward; in NumPy for concrete arguments."""
        total = self.layout.constant_score(weights)
        for block in self.layout.blocks:
            total = total + block.held * (block.scale * block.factor.best(weights[block.span]))
        return total

    def reward_range(self) -> tuple[Array, Array]:
        if self.reward_bounds is not None:
            return self.reward_bounds[:2]
        lowest = highest = self.state_rewards
        if self.reward_weights is not None:
            lowest = lowest - self.highest(-self.reward_weights)
            highest = highest + self.highest(self.reward_weights)
        return lowest.min(), highest.max()

    def constant_weights(self) -> Array:
        return self.layout.constant

    def feature_sizes(self) -> Array:
        scales = np.array([block.scale for block in self.layout.blocks])
        return namespace(self).concatenate([scales, absolute(self.layout.constants).max(axis=0)])

    def score(self, weights: Array, fitted: Array | None = None) -> Array:
        if weights.shape != (self.dim,):
            raise ValueError(f"weights must have d = {self.dim} entries, got {weights.shape}")
        return weights

    def best(self, score: Array) -> Array:
        return self.state_rewards + self.highest(self._with_reward(score))

    def _with_reward(self, score: Array) -> Array:
        return score if self.reward_weights is None else score + self.reward_weights

    def gaps(self, score: Array, slack: Array | float) -> tuple[Any, ...]:
        weights = self._with_reward(score)
        sizes = jnp.abs(score) + jnp.abs(weights - score)
        return tuple(
            block.factor.gaps(
                weights[block.span],
                slack / block.scale + ties.rounding(2 * sizes[block.span].max()),
            )
            for block in self.layout.blocks
        )

    def greedy(self, score: Array, slack: Array | float = 0.0) -> Array:
        pairs = zip(self.layout.blocks, self.gaps(score, slack), strict=True)
        return jnp.concatenate([jnp.tile(b.factor.greedy(own), len(b.states)) for b, own in pairs])

    def uniform(self) -> Array:
        xp, blocks = namespace(self), self.layout.blocks
        return xp.concatenate([xp.tile(b.factor.uniform(xp), len(b.states)) for b in blocks])

    def mean(self, rule: Array, score: Array, rewarded: bool = False) -> Array:
        if rewarded:
            return self.state_rewards + self.mean(rule, self._with_reward(score))
        total = self.layout.constant_score(score)
        for block in self.layout.blocks:
            means = jax.vmap(block.factor.mean)(block.rules(rule))
            total += block.scale * block.spread(jnp.sum(means * score[block.span][None], axis=1))
        return total

    def mean_gap(self, rule: Array, gaps: Any) -> Array:
        parts = (
            block.scale
            * block.spread(jax.vmap(block.factor.mean_gap, (0, None))(block.rules(rule), own))
            for block, own in zip(self.layout.blocks, gaps, strict=True)
        )
        return jnp.asarray(sum(parts))

    def sample(self, key: Array, rule: Array, state: Array) -> Array:
        words = []
        for stream, block in enumerate(self.layout.blocks):
            # A constant row lets episodes share the rule, where a traced one would copy it.
            row = 0 if len(block.states) == 1 else jnp.asarray(np.maximum(block.rows, 0))[state]
            drawn = block.factor.sample(key, stream, block.rules(jnp.asarray(rule)), row)
            words.append(jnp.where(block.holds(state), drawn, 0))
        return jnp.concatenate(words)

    def contains(self, state: Array, action: Array) -> Array:
        """Whether the words stand for one of the state's actions."""
        held = [~b.holds(state) | b.factor.contains(b.words(action)) for b in self.layout.blocks]
        return jnp.stack(held).all()

    def feature(self, state: Array, action: Array) -> Array:
        """φ(state, action), [d]."""
        return self.row(state, action).correlate(jnp.ones(1))

    def action(self, state: int, features: Any) -> Array:
        """The action whose feature vector is `features`, for `step`."""
        state = checks.count("state", state, least=0, most=self.num_states - 1)
        features = real_array("features", features)
        if features.shape != (self.dim,):
            raise ValueError(f"features must have d = {self.dim} entries, got {features.shape}")
        action, nearest = _nearest(self.replace(reward_weights=None), state, features)
        if not np.allclose(nearest, features, rtol=1e-5, atol=0):
            raise ValueError(f"state {state} has no action with these features")
        return action

    def row(self, state: Array, action: Array) -> StructuredRows:
        """One action's features, as a design."""
        return StructuredRows.of(
            self.layout, jnp.asarray(state)[None], self._words(action, ())[None]
        )

    def design(self, fold: Any) -> StructuredRows:
        return StructuredRows.of(
            self.layout, fold.states, self._words(fold.actions, fold.states.shape)
        )

    def _words(self, actions: Any, shape: tuple[int, ...]) -> Array:
        if np.shape(actions) != (*shape, self.layout.width):
            raise ValueError(
                f"a structured action is a row of {self.layout.width} words, as `rollout` and "
                f"`mdp.known.actions.action` give; got shape {list(np.shape(actions))}"
            )
        return jnp.asarray(actions).astype(jnp.uint32)

    def moment(self, rule: Array, occupancy: Array) -> Moment:
        """`second_moment` without its d² entries."""
        layout, occupancy = self.layout, jnp.asarray(occupancy)
        means = jnp.zeros((self.num_states, self.dim)).at[:, layout.columns].set(layout.constants)
        diagonal, vectors, weights = jnp.zeros(self.dim), [], []
        for block in layout.blocks:
            rules, shares = block.rules(rule), block.scale**2 * occupancy[block.states]
            padding = ((0, 0), (block.start, self.dim - block.span.stop))
            own = jnp.pad(block.scale * jax.vmap(block.factor.mean)(rules), padding)
            means = means.at[block.states].add(own)
            covariance = jax.vmap(block.factor.covariance)(rules)
            diagonal = diagonal.at[block.span].add(matmul(shares, covariance.diagonal))
            vectors.append(jnp.pad(covariance.vector, padding))
            weights.append(shares * covariance.weight)
        return Moment(
            diagonal, jnp.concatenate([means, *vectors]), jnp.concatenate([occupancy, *weights])
        )

    def second_moment(self, rule: Array, occupancy: Array) -> Array:
        """Σₓ occupancy(x)·E φφᵀ, [d, d]."""
        checks.fits_memory(f"a {self.dim:,} × {self.dim:,} covariance", 24 * self.dim**2)
        return self.moment(rule, occupancy).dense()

    def numbered(self, entries: Array) -> Array:
        """Actions have numbers in the states whose one choice is among unit vectors."""
        rows = {
            state: block.rules(entries)[block.rows[state]]
            for block in self.layout.blocks
            for state in block.states
            if isinstance(block.factor, Units) and len(self.layout.blocks_of(state)) == 1
        }
        if not rows:
            raise ValueError("no state of this MDP has numbered actions: they must be unit vectors")
        table = jnp.full((self.num_states, max(map(len, rows.values()))), jnp.nan, entries.dtype)
        for state, row in rows.items():
            table = table.at[state, : len(row)].set(row)
        return table

    def is_valid(self, policy: Array) -> Array:
        def one(rule: Array) -> Array:
            valid = [jax.vmap(b.factor.is_valid)(b.rules(rule)) for b in self.layout.blocks]
            return jnp.all(jnp.concatenate(valid))

        return jnp.all(jax.vmap(one)(jnp.atleast_2d(policy)))

    def checked(self, policy: Any, horizon: int, name: str = "policy") -> Array:
        if isinstance(policy, Mapping):
            policy = structured_rules.join(self.layout, policy, name)
        elif isinstance(policy, list | tuple) and all(isinstance(x, Mapping) for x in policy):
            policy = [structured_rules.join(self.layout, rule, name) for rule in policy]
        return structured_rules.checked(self.layout, policy, horizon, name)

    def __str__(self) -> str:
        return (
            f"structured, up to {count_text(max(map(self.layout.count, range(self.num_states))))}"
        )


@jax.jit
def _nearest(actions: StructuredFeatures, state: Array, features: Array) -> tuple[Array, Array]:
    """A factor's vectors have one norm, so each is the only maximiser of its own direction."""
    action = actions.sample(bits.as_key(0), actions.greedy(features), state)
    return action, actions.feature(state, action)
