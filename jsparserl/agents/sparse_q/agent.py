"""The learner for raw observations: select a state, build a basis on it, plan, and play."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.agents.protocol import Agent, Needs, Oracles
from jsparserl.agents.sparse_q.memory import Memory
from jsparserl.agents.sparse_q.planning import FADING, QFunction, refit
from jsparserl.common import checks, tuning
from jsparserl.common.pytree import Array, matmul
from jsparserl.core.environment import Known
from jsparserl.features.automatic import Basis
from jsparserl.features.base import Policy
from jsparserl.features.functions import StateFeatures, uniform_over_best
from jsparserl.features.selection import select_state

_GROWTH = 1.25  # of the episodes so far, from one refit to the next
_REACH = 10, 67  # bounds on 1/(1 − γ) by default. Over more steps, the basis's errors add up.
_FIRST_STEPS = 200
_CHANCE = 0.05  # of a uniform action: optimism cannot foresee a reward above all those seen
_MEMORY = 4096, 32_768  # the least and the most by default


class SparseQState(NamedTuple):
    """What the learner carries."""

    known: Known
    memory: Memory
    q: QFunction
    overflow: Array
    phase: Array


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class SparseQ(Agent):
    """Learns from a simulator's raw columns. It goes beyond the paper, and has no theorem.

    Whenever the number of episodes has grown by a quarter, it takes three steps.

    1. Select the columns that form a sufficient state, by a group Lasso.
    2. Cover the states that it has seen, in those columns, with Gaussian bumps.
    3. Run discounted fitted Q-iteration on the bumps, and play by the result.

    It explores by a Q that is as high as it can be wherever there are no data, by a softmax while
    rewards are noisy or all the same, and by a few random actions. It plays uniformly until some
    column stands out. Its last policy, for up to a fifth of the episodes, is greedy for a Q
    without optimism.

    Step 1 starts from the columns that predict the reward, the ending or the next available
    actions, and follows their next values until nothing is new:

    - A column is a group of terms: a cubic, and its products with each action and each kept column.
      The penalty is the correlation that luck could reach among so many columns. A column stays
      only while a least-squares refit needs it, which removes mere correlates.
    - Series that drift agree by chance more often than their length suggests, so each test counts
      its effective samples, from both series' variances at every scale of time.
    - A search over pairs finds two columns that act only through their product.
    - Up to half of the slots may go to columns that the action moves, directly or through others,
      because in mountain car nothing else varies until the goal is found.

    In step 2, each centre is the standardised state farthest from those before it, and its width
    follows that distance. There is at most one bump for every four transitions. Step 3 goes on from
    the last Q for up to 1.5/(1 − γ) Bellman steps. Its ridge regression has a part that all actions
    share, and a ridge that grows with the noise that the last fit left.

    Random actions start at 5% of the steps, and they and the softmax fade as the data grow. The
    memory favours endings and unusual rewards, and makes a late refit cost the same as an early
    one. `record="selected"` keeps a flag for each column.

    Args:
        discount: γ, below 1. By default 1/(1 − γ) is H/3, kept from 10 to 67, and at most H.
        columns: in place of step 1, the names or places of the columns to use, or "all".
        max_columns: the most that it selects. A run warns if more matter.
        basis_size: the most bumps.
        memory: how many transitions it keeps, as a weighted sample of all. By default about 40
            for each episode, from 4,096 to 32,768.
    """

    discount: Any = None
    columns: Any = None
    max_columns: int = 12
    basis_size: int = 256
    memory: Any = None
    phase_lengths = np.zeros(0, int)  # not a parameter: `prepare` sets it

    def __post_init__(self) -> None:
        self._set(
            max_columns=checks.count("max_columns", self.max_columns, most=64),
            basis_size=checks.count("basis_size", self.basis_size, most=4096),
        )
        if self.discount is not None:
            self._set(discount=checks.number("discount", self.discount, least=0, most=0.9999))
        if self.memory is not None:
            self._set(memory=checks.count("memory", self.memory, least=16, most=2**24))
        if self.columns is not None:
            named = np.ravel(np.array(self.columns, object)).tolist()
            if not named:
                raise ValueError("columns must name at least one column, or be None to select them")
            self._set(columns="all" if named == ["all"] else tuple(named))

    def init(self, key: Array, known: Known, oracles: Oracles, episodes: Array) -> SparseQState:
        columns = [-1] * self.max_columns if self.columns is None else self.columns
        memory = Memory.empty(self.memory, _features(known).width - 1, known.num_actions)
        q = QFunction.nothing(jnp.array(columns, jnp.int32), self.basis_size, known.num_actions)
        return SparseQState(known, memory, q, jnp.bool_(False), jnp.int32(0))

    def plan(self, key: Array, state: SparseQState) -> tuple[Policy, Array]:
        fading = jnp.sqrt(jnp.minimum(FADING / jnp.maximum(state.memory.weights.sum(), 1), 1))
        chance = jnp.where(jnp.any(state.q.basis.scales > 0), _CHANCE * fading, 1)
        chance = jnp.where(self._is_last(state.phase), 0, chance)
        policy = jax.tree_util.Partial(_act, state.known.actions, state.q, chance)
        return policy, jnp.asarray(self.phase_lengths)[state.phase]

    def update(self, key: Array, state: SparseQState, data: Any) -> SparseQState:
        features, data = _features(state.known), data.fold(0)
        now, after = (jax.vmap(features.columns)(x) for x in (data.states, data.next_states))
        legal = jax.vmap(features.allowed)(data.next_states)
        steps = now, data.actions, data.rewards, after, data.terminated, legal
        memory, learn = state.memory.including(key, steps, data.counts > 0), SparseQ._learn
        if tuning.for_platform().one_heavy_seed:  # a loop then skips what its seed does not need
            learn = jax.custom_batching.sequential_vmap(learn)
        available = None if features.available is None else memory.legal
        q, overflow = learn(self, memory, state.q, ~self._is_last(state.phase + 1), available)
        return SparseQState(state.known, memory, q, overflow, state.phase + 1)

    def _learn(
        self, memory: Memory, q: QFunction, explores: Array, available: Array | None
    ) -> tuple[QFunction, Array]:
        columns, overflow = q.basis.columns, jnp.bool_(False)
        if self.columns is None:
            columns, _, overflow = select_state(
                memory.states,
                memory.actions,
                memory.rewards,
                memory.next_states,
                memory.terminated,
                memory.weights,
                episodes=0 * memory.actions,  # its rows are in order already
                num_actions=len(q.weights),
                controlled=True,
                start=columns,
                next_available=available,
            )
        basis = Basis.of(memory.states, memory.weights, columns, self.basis_size, additive=False)
        return refit(memory, basis, q, self.discount, explores), overflow

    def report(self, state: SparseQState) -> dict[str, Any]:
        q, width = state.q, state.memory.states.shape[1]
        policy = {name: getattr(q.basis, name) for name in Basis.AXES}
        return {
            "selected": jnp.isin(jnp.arange(width), q.basis.columns),
            "overflow": state.overflow,
            "policy": policy | {"curves": q.weights, "level": q.level, "discount": self.discount},
        }

    def prepare(self, known: Known, oracles: Oracles, episodes: int) -> Self:
        names = _features(known).column_names
        ends = [0, max(2, min(_FIRST_STEPS // known.horizon, episodes // 8))]
        while ends[-1] < episodes:
            ends.append(max(ends[-1] + 2, math.ceil(_GROWTH * ends[-1])))
        memory = min(np.clip(episodes // 25 * 1024, *_MEMORY), max(episodes * known.horizon, 16))
        reach = float(min(known.horizon, np.clip(known.horizon / 3, *_REACH)))
        return self._with(
            discount=1 - 1 / reach if self.discount is None else self.discount,
            columns=self.columns and _places(self.columns, names),
            memory=self.memory or int(memory),
            phase_lengths=np.diff(np.minimum(ends, episodes)),
        )

    def needs(self, known: Known, episodes: int) -> Needs:
        slots = self.max_columns
        terms = slots * (slots + 2 * known.num_actions + 8) // 2
        row = 8 * _features(known).width + 4 * self.basis_size + 3 * terms
        return Needs(
            phases=len(self.phase_lengths),
            longest=int(self.phase_lengths[:-1].max(initial=1)),
            kept=max(64, self.memory // known.horizon),
            memory=8 * (self.memory * row + 3 * known.num_actions * self.basis_size**2),
        )

    def _is_last(self, phase: Array) -> Array:
        return phase >= len(self.phase_lengths) - 1


def _act(features: StateFeatures, q: QFunction, chance: Array, stage: Array, state: Any) -> Array:
    columns = features.columns(state)
    values, is_soft = features.masked(matmul(q.weights, q.basis(columns)), state), q.temperature > 0
    soft = jax.nn.softmax((values - values.max()) / jnp.where(is_soft, q.temperature, 1))
    rule = jnp.where(is_soft, soft, uniform_over_best(values))
    rule = (1 - chance) * rule + chance * features.uniform()(stage, state)
    return jnp.where(jnp.isfinite(columns).all(), rule, jnp.nan)  # which the run reports


def _features(known: Known) -> StateFeatures:
    if not isinstance(known.actions, StateFeatures):
        raise ValueError(
            "SparseQ learns from the columns of a simulator's state: build one with "
            "envs.from_functions or envs.from_gymnax, with state_features or with no features. "
            "For a table, or for features of a state and an action, use LassoFQI."
        )
    return known.actions


def _places(columns: Any, names: tuple[str, ...]) -> tuple[int, ...]:
    def place(column: Any) -> int:
        if isinstance(column, str):
            return names.index(checks.choice("column", column, names))
        return checks.count("a column's place", column, least=0, most=len(names) - 1)

    return tuple(range(len(names)) if columns == "all" else dict.fromkeys(map(place, columns)))
