"""What LSVI keeps of a table's steps. `StoredSteps` has the same methods, for a simulator."""

from typing import Any, Self

from jsparserl.agents.rivals import online_ridge as ridge
from jsparserl.agents.rivals import value_iteration as vi
from jsparserl.agents.rivals.online_ridge import DenseRidge, DiagonalRidge, LinearModel, Totals
from jsparserl.common.pytree import Array, Node
from jsparserl.core.environment import Known
from jsparserl.features.base import Policy
from jsparserl.features.units import ColumnUnits


class TableSteps(Node):
    """A fit whose cost is free of the data's length. `learner` is the `LSVI`, with its settings."""

    known: Known
    fitted: LinearModel
    totals: Any  # counts [S, S·A] and earnings [S·A]; None where steps join the fit one by one

    schedule, large = "episode", False  # the default, and `value_iteration`'s option

    @staticmethod
    def prepare(learner: Any, known: Known, episodes: int) -> Any:
        """Refuses a run that cannot be kept, and returns the learner with any sizes set."""
        why = "it clips each one's value before it takes the maximum"
        known.require_tabular(type(learner).__name__, why)
        if TableSteps.columns(known) is not None:
            ridge.check_matrices(learner, known.dim, 3)
        return learner

    @staticmethod
    def memory(learner: Any, known: Known) -> int:
        """One seed's working bytes for d×d matrices, or 0 if Λ is diagonal."""
        refit = 8 * known.dim * (4 * known.dim + 2 * known.available.size)
        dense = 16 * known.dim**2 if learner.lengths is None else refit
        return 0 if TableSteps.columns(known) is None else dense

    @staticmethod
    def reward_noise(known: Known) -> float:
        """sd(r′), as far as it is known beforehand."""
        return float(vi.UnitRewards.of(known).noise)

    @staticmethod
    def columns(known: Known) -> Any:
        """φ as [d, n], or None if each (x, a) has its own indicator."""
        return getattr(known.actions.design(None), "transposed", None)

    @classmethod
    def empty(cls, learner: Any, known: Known) -> Self:
        """Before any data."""
        rewards, units = vi.UnitRewards.of(known, linear=not learner.standard), None
        totals = vi.no_counts(known), vi.no_earnings(known)
        if (columns := cls.columns(known)) is None:
            diagonal = DiagonalRidge.fit(*totals, learner.ridge)
            return cls(known, LinearModel(rewards, None, None, diagonal), None)
        if learner.standard:
            units = ColumnUnits.of(columns.T, known.available.reshape(-1).astype(float))
            columns = units.standard(columns.T).T
        fit = DenseRidge.empty(columns, known.num_states, known.rewards_known, learner.ridge)
        model = LinearModel(rewards, units, columns, fit)
        return cls(known, model, None if learner.lengths is None else totals)

    def including(self, learner: Any, data: Any, before: Array) -> Self:
        """With the data of a phase that began after so many episodes."""
        (rewards, _, columns, fit), totals = self.fitted, self.totals

        def added(counts: Any, earned: Any) -> tuple[Any, Any]:
            return vi.counted(counts, data), vi.earned(earned, data, rewards)

        if isinstance(fit, DiagonalRidge):
            fit = DiagonalRidge.fit(*added(fit.counts, fit.earned), learner.ridge)
        elif totals is None:
            steps = data.replace(rewards=rewards.scaled(data.rewards)).fold(0)
            rows = columns.T[steps.states * self.known.num_actions + steps.actions]
            fit = fit.updated(columns, rows, steps.next_states, steps.rewards)
        else:
            totals = added(*totals)
            fit = DenseRidge.fit(columns, Totals.of(columns, *totals), learner.ridge)
        return self.replace(fitted=self.fitted._replace(fit=fit), totals=totals)

    def model(self, learner: Any) -> LinearModel:
        """The fit to all the steps."""
        return self.fitted

    def policy(self, greedy: vi.Greedy, model: LinearModel, weights: Array, bonus: Any) -> Policy:
        """Greedy in every state, for weights [H, d] and the scales [H] of any bonus."""
        return greedy.policy

    def values(self, greedy: vi.Greedy, model: LinearModel) -> dict[str, Array]:
        """What can be reported of V."""
        return {"values": model.rewards.restore(greedy.values)}
