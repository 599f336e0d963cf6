"""The phase protocol: all that the regret loop knows of a learner."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

from jsparserl.common.pytree import Array, Pytree
from jsparserl.core.environment import Known
from jsparserl.features.base import Policy

Oracles = Mapping[str, Any]


class Needs(NamedTuple):
    """What an agent asks of the loop, before anything is compiled.

    "episodes" gives `states[F, R, H + 1]`, `actions[F, R, H]`, `rewards[F, R, H]` and
    `played[F, R]`, which is false for padding, for F folds of R episodes each. Of a table's
    "counts", `data.fold(0).dense()` is [S, A, S], and `data.fold(0).total(values)` sums
    `values[x′]` for each pair, [S·A], with the rewards added where they are unknown. A simulator's
    data have `.states`, `.actions`, `.rewards`, `.next_states` and `.terminated`, and `.counts` of
    0 mark padding.

    Attributes:
        phases: the most phases. The last one runs until episode N, and no update follows it.
        data: "counts" if the order of transitions does not matter: `update` gets `Counts` for a
            tabular MDP, at a cost that need not grow with the phase, and otherwise
            `Transitions`. "episodes" gives `Episodes`, and None nothing.
        longest: the most episodes in any phase but the last; N if None.
        folds: the independent, equal parts that a phase's episodes are cut into.
        unused_folds: how many of the last folds the agent ignores. They are not drawn, but
            count in the regret.
        float64: whether float32 would give a wrong answer.
        memory: bytes for each seed that `plan` and `update` use beyond the state and the data.
        kept: where the data are a list, `update` gets only the first so many episodes of a phase.
            It is one number, or one for each phase.
        cumulative: whether `update` gets the "counts" of all the phases so far, as one fold.
    """

    phases: int
    data: Literal["counts", "episodes"] | None = "counts"
    longest: int | None = None
    folds: int = 1
    unused_folds: int = 0
    float64: bool = False
    memory: int = 0
    kept: Any = None
    cumulative: bool = False


class Until(NamedTuple):
    """In place of a phase's length: it ends with the first episode that reaches `state`.

    Such a phase is a search. It costs the same whatever its length, and `update` gets a `Stop`
    in place of transitions. The last phase cannot be one. After a first phase that is a search,
    the agent's state may change its shapes.

    Attributes:
        most: the episodes after which the search is given up.
        openings: if given, episode n starts with action `openings[n]`, and follows the policy
            from its second step on. The search ends when they run out. With structured actions,
            the first state's choice must be one among unit vectors.
    """

    state: Array | int
    most: Array | int
    openings: Array | None = None


class Stop(NamedTuple):
    """How a search ended.

    `.reached` says whether it found the state, and `.episodes` how long it took. The episode that
    ends a search is drawn from its exact distribution.
    """

    state: Array | int  # what it looked for
    reached: Array
    episodes: Array  # with the one that reached the state


class Agent(Pytree):
    """A learner: three pure functions, written for one seed.

    Attributes that are floats or arrays are traced, so that runs which differ only in them share
    a compilation. All other attributes are compile-time constants.

    `known` is all that it may see of the environment:

    - `horizon`, `num_states`, `num_actions` and `dim`, and for a table `features[S, A, d]` and
      `available[S, A]`.
    - `rewards_known`, and `rewards[S, A]`, which is an error to read where they are unknown.
    - `value_range(steps)`: bounds on the return of so many steps.
    - `actions.uniform()`, `.score(weights)`, `.best(score)` and `.greedy(score)`: the uniform rule,
      φᵀw, and the maximum and the maximisers of the score plus the known reward. They work on
      structured actions too. An unknown reward counts as 0 here, so put your estimate of it in the
      score.
    - `actions.reward_bounds`, where rewards are unknown: the `lowest` and `highest` mean, and the
      largest standard `deviation`.

    A policy is probabilities [S, A] or [H, S, A] for a table. For a simulator it is a function
    (stage, state) that returns probabilities [A] or an action.
    """

    why_tabular = ""  # if it needs tabular actions, the reason that `prepare` gives for refusing

    @property
    def oracles(self) -> tuple[str, ...]:
        """What it asks to be told: any of "exploratory", "support", "sparsity" and "c_min"."""
        return ()

    def prepare(self, known: Known, oracles: Oracles, episodes: int) -> Self:
        """Runs once on the host: checks the MDP, and returns a copy with defaults worked out.

        For a family of MDPs, `known` is one member and `oracles` is empty.
        """
        if self.why_tabular:
            known.require_tabular(type(self).__name__, self.why_tabular)
        return self

    def needs(self, known: Known, episodes: int) -> Needs:
        """By default every episode is a phase, and is handed to `update`."""
        return Needs(phases=episodes, data="episodes", longest=1)

    def init(self, key: Array, known: Known, oracles: Oracles, episodes: Array) -> Any:
        """The first state: any pytree. Keep `known` in it if the other functions need it."""
        raise NotImplementedError(f"{type(self).__name__} must define init")

    def plan(self, key: Array, state: Any) -> tuple[Policy, Array | int | Until]:
        """The next phase's policy, and its number of episodes (traced or 0 too) or an `Until`."""
        raise NotImplementedError(f"{type(self).__name__} must define plan")

    def update(self, key: Array, state: Any, data: Any) -> Any:
        """The state after a phase. With more than two phases it must keep its shapes."""
        return state

    def report(self, state: Any) -> dict[str, Array]:
        """Diagnostics of the last state, for `record=`. "unconverged" counts failed fits."""
        return {}
