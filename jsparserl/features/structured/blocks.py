"""Where the parts of structured action sets lie, and their rows as a design matrix."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common.pytree import Array, Node, matmul, static
from jsparserl.features.action_sets import ActionSet
from jsparserl.features.constant_weights import constant_weights
from jsparserl.features.structured.factor import Factor
from jsparserl.regressors.solvers.design import Design


class Block(NamedTuple):
    """A part with all the states that have it, so that they share one piece of the program."""

    factor: Factor
    scale: float
    start: int  # among the features
    rows: tuple[int, ...]  # for each state, its place among the block's states, or −1
    rule_start: int
    word_start: int

    @property
    def span(self) -> slice:
        """Its features."""
        return slice(self.start, self.start + self.factor.size)

    @property
    def states(self) -> np.ndarray:
        """The states that have it."""
        return np.flatnonzero(self.held)

    @property
    def held(self) -> np.ndarray:
        """Whether each state has it, [S]."""
        return np.array(self.rows) >= 0

    @property
    def rule_size(self) -> int:
        """The length of one state's rule."""
        return math.prod(self.factor.rule_shape)

    @property
    def rule_end(self) -> int:
        """Where its states' rules end in a whole rule."""
        return self.rule_start + len(self.states) * self.rule_size

    def rules(self, rule: Array) -> Array:
        """Its share of a whole rule, with a row for each of its states."""
        return rule[self.rule_start : self.rule_end].reshape(-1, self.rule_size)

    def words(self, actions: Array) -> Array:
        """Its share of whole actions."""
        return actions[..., self.word_start : self.word_start + self.factor.width]

    def holds(self, states: Array) -> Array:
        """Whether traced states have it."""
        return jnp.asarray(self.held)[states]

    def spread(self, values: Array) -> Array:
        """A value for each of its states as one for every state, 0 for the others."""
        return jnp.where(self.held, values[np.maximum(self.rows, 0)], 0)


class Layout(Node):
    """Every state's action set. A rule and an action are the blocks' own, joined end to end."""

    columns: Array  # [c]: the features that are a nonzero constant in some state
    constants: Array  # [S, c]
    constant: Array  # [d]: the weights with φᵀc = 1, or zeros
    blocks: tuple[Block, ...] = static()
    dim: int = static()

    @classmethod
    def of(cls, sets: Sequence[ActionSet]) -> "Layout":
        """From one action set for each state."""
        blocks, rule_start, word_start = [], 0, 0
        parts = dict.fromkeys(part for item in sets for part in item.parts)
        for part in parts:
            held = np.array([part in item.parts for item in sets])
            rows = tuple(np.where(held, np.cumsum(held) - 1, -1).tolist())
            blocks.append(Block(*part, rows, rule_start, word_start))
            rule_start, word_start = blocks[-1].rule_end, word_start + part.factor.width
        constants = np.stack([item.constant for item in sets])
        columns = np.flatnonzero(constants.any(axis=0)).astype(np.int32)
        fixed, constant = np.any(constants, axis=0), np.zeros(sets[0].dim)
        for block in blocks:
            fixed[block.span] = False
        if fixed.any():
            constant[fixed] = constant_weights(constants[:, fixed], np.ones(len(sets), bool))
        return cls(columns, constants[:, columns], constant, tuple(blocks), sets[0].dim)

    @property
    def width(self) -> int:
        """The words of an action."""
        return sum(block.factor.width for block in self.blocks)

    def blocks_of(self, state: int) -> list[Block]:
        """One state's blocks, in the order of its features."""
        held = (block for block in self.blocks if block.rows[state] >= 0)
        return sorted(held, key=lambda block: block.start)

    def count(self, state: int) -> int:
        """The number of a state's actions."""
        return math.prod(block.factor.count for block in self.blocks_of(state))

    def constant_score(self, weights: Array) -> Array:
        """What the constant features add to φᵀw in each state, [S]."""
        return (self.constants * weights[self.columns][None]).sum(axis=1)


class StructuredRows(Design):
    """φ(state, action) for a list of transitions, without ever writing it out."""

    layout: Layout
    constants: Array  # [rows, c]
    parts: tuple[Design, ...]  # one for each block, unscaled

    @classmethod
    def of(cls, layout: Layout, states: Array, actions: Array) -> "StructuredRows":
        """From states [rows] and actions [rows, width]."""
        parts = (b.factor.design(b.words(actions), b.holds(states)) for b in layout.blocks)
        return cls(layout, jnp.asarray(layout.constants)[states], tuple(parts))

    @property
    def dim(self) -> int:
        return self.layout.dim

    # The solver calls these in many places: under jit each is traced once.
    @jax.jit
    def correlate(self, residual: Array) -> Array:
        sums = [block.scale * part.correlate(residual) for block, part in self._blocks()]
        return self._placed(sums, matmul(residual, self.constants))

    @jax.jit
    def mean_squares(self, weights: Array) -> Array:
        sums = [block.scale**2 * part.mean_squares(weights) for block, part in self._blocks()]
        return self._placed(sums, matmul(weights, self.constants**2))

    @jax.jit
    def predict(self, coef: Array) -> Array:
        fitted = matmul(self.constants, coef[self.layout.columns])
        return fitted + sum(b.scale * part.predict(coef[b.span]) for b, part in self._blocks())

    def columns(self, indices: Array) -> Array:
        matches = indices[:, None] == self.layout.columns[None]
        chosen = matmul(matches.astype(self.constants.dtype), self.constants.T)
        for block, part in self._blocks():
            local = jnp.clip(indices - block.start, 0, block.factor.size - 1)
            inside = (local == indices - block.start)[:, None]
            chosen += jnp.where(inside, block.scale * part.columns(local), 0)
        return chosen

    def _blocks(self) -> Iterator[tuple[Block, Design]]:
        return zip(self.layout.blocks, self.parts, strict=True)

    def _placed(self, by_block: list[Array], constant: Array) -> Array:
        total = sum(
            jnp.pad(sums, (block.start, self.dim - block.span.stop))
            for block, sums in zip(self.layout.blocks, by_block, strict=True)
        )
        return jnp.asarray(total).at[self.layout.columns].add(constant)
