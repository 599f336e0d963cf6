"""The round protocol: all that the regret loop knows of a bandit learner."""

from typing import Any, NamedTuple, Self

from jsparserl.common.pytree import Array, Pytree
from jsparserl.core.bandit.model import Context, Contexts
from jsparserl.regressors.solvers.design import Regression


class BanditNeeds(NamedTuple):
    """What a bandit agent asks of the loop, before anything is compiled.

    Attributes:
        commit_after: None for an `update` after every round. A number N1 for a single `commit`
            after N1 rounds, or none if N1 is 0 or at least N. `act` must then ignore its key, and
            on finitely many contexts the cost does not grow with N.
        float64: whether float32 would give a wrong answer.
        whole_round: whether `update` gets the round's `Pull`, with its context, arm and
            probability, in place of the arm's features.
    """

    commit_after: int | None = None
    float64: bool = False
    whole_round: bool = False


class BanditAgent(Pytree):
    """A bandit learner: pure functions, written for one seed.

    Attributes that are floats or arrays are traced, so that runs which differ only in them share
    a compilation. All other attributes are compile-time constants.

    `known` has `num_arms`, `dim` and `noise`. A `context` has `features` [K, d], `available` [K]
    and, among finitely many, its `number`. `commit`'s `data` is a weighted regression, whose matrix
    X has a row for each round, or for each arm of each context. `data.weights` is a row's share of
    the N1 rounds, `data.sums` its total reward over N1, `data.design.predict(w)` is Xw, and
    `data.design.correlate(r)` is Xᵀr.

    The built-in agents know the distribution of contexts and the noise's standard deviation σ,
    which on data is that of all the rewards. Their defaults use these terms:

    - Standard columns are centred and scaled to unit variance, with an intercept. A column that is
      mostly constant is scaled by less, so that no entry exceeds 4. Gaussian contexts get no
      intercept.
    - Rewards are measured from the mean of those earned so far, which is renewed in rounds 1, 2, 4,
      …. So an arm that was never played is expected to pay that mean.
    - The rewards' size is the most that their root mean square about that origin has been. In a
      penalty, σ counts as at least a tenth of the size, and on data it is divided by √K.

    An agent that learns in every round keeps a matrix of about d × min(d, N) for each seed, or one
    of p × p for each arm with its own weights. It gets float32 only on Gaussian contexts, for up to
    4,096 rounds, and with no tiny penalty.

    `record=` offers "theta", and on finitely many contexts the last policy's "gap" and its "policy"
    [C, K]. Learners add the "weights" for your own columns, their errors, and the "intercepts" that
    no constant column can hold. The Lasso agents add their "support".
    """

    def prepare(self, known: Contexts, episodes: int) -> Self:
        """Runs once on the host: checks the bandit, and returns a copy with defaults worked out."""
        return self

    def needs(self, known: Contexts, episodes: int) -> BanditNeeds:
        """By default `update` follows every round."""
        return BanditNeeds()

    def view(self, context: Context) -> Context:
        """The context as `act`, `update` and `commit` get it, perhaps with other features."""
        return context

    def init(self, key: Array, known: Contexts) -> Any:
        """The first state: any pytree."""
        raise NotImplementedError(f"{type(self).__name__} must define init")

    def act(self, key: Array, state: Any, context: Context) -> Array:
        """The probability of playing each arm, [K]: 0 where `context.available` is false."""
        raise NotImplementedError(f"{type(self).__name__} must define act")

    def update(self, key: Array, state: Any, features: Any, reward: Array) -> Any:
        """The state, in the same shapes, after the arm with these features [d] paid `reward`."""
        return state

    def commit(self, key: Array, state: Any, data: Regression) -> Any:
        """The state after the first `commit_after` rounds, given all of them."""
        return state

    def report(self, state: Any) -> dict[str, Array]:
        """Diagnostics of the last state, for `record=`. "unconverged" counts failed fits."""
        return {}
