"""The problems of the scorecard. They come in groups of one shape, which share compilations.

The defaults were chosen on those marked `chosen_on`, and are judged on the others.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats
from sklearn import datasets

from jsparserl import envs, features


class Problem(NamedTuple):
    """An environment, and how long it is played."""

    name: str
    chosen_on: bool
    build: Callable[[], Any]
    episodes: int


def odd_units(columns: np.ndarray, seed: int) -> np.ndarray:
    """Each column with a scale between 0.01 and 100, and an origin of a few times that."""
    rng, size = np.random.default_rng(seed), columns.shape[-1]
    return (columns + rng.uniform(-5, 5, size)) * 10 ** rng.uniform(-2, 2, size)


def raw_contexts() -> Any:
    """Finitely many contexts in odd units, with little noise."""
    bandit = envs.contextual_bandit(32, arms=8, dim=15, sparsity=3, seed=1)
    raw = odd_units(bandit.features, 1)
    theta = bandit.theta * bandit.features.std(axis=(0, 1)) / raw.std(axis=(0, 1))
    return envs.contextual_bandit(raw, theta, noise=0.1)


def like_wine(rows: np.ndarray, labels: np.ndarray) -> Any:
    """Labelled rows at the size of the wine data, filled up with columns of noise."""
    rng = np.random.default_rng(0)
    chosen = np.resize(rng.permutation(len(rows)), 178)
    junk = odd_units(rng.normal(size=(178, 13 - rows.shape[1])), 2)
    return envs.from_labels(np.c_[rows[chosen], junk], labels[chosen])


def diabetes() -> Any:
    """Which third of the patients' progressions a patient falls in."""
    rows, progress = datasets.load_diabetes(return_X_y=True, scaled=False)
    return like_wine(rows, np.digitize(progress, np.quantile(progress, [1 / 3, 2 / 3])))


def clicks() -> Any:
    """Sparse flags, of which two make a click on one arm likely. Other clicks are rare."""
    rng = np.random.default_rng(0)
    flags = rng.random((178, 13)) < 0.12
    return envs.from_rewards(flags, rng.random((178, 3)) < 0.01 + 0.8 * flags[:, :3] * [1, 1, 0])


def plain_arms(means: Any, noise: float) -> Any:
    """Arms that share nothing."""
    return envs.linear_bandit(np.eye(len(means)), means, noise=noise)


BANDITS = [
    Problem("plain arms, low noise", True, lambda: plain_arms(np.linspace(1, 3, 8), 0.1), 1000),
    Problem("plain arms, costs", False, lambda: plain_arms(-np.geomspace(50, 90, 8), 20), 1000),
    Problem("contexts", True, lambda: envs.contextual_bandit(32, arms=8, dim=15, sparsity=3), 1000),
    Problem("contexts in odd units", False, raw_contexts, 1000),
    Problem("Gaussian, low noise", True, lambda: envs.gaussian_bandit(5, 32, 5, noise=0.05), 1000),
    Problem(
        "Gaussian, short arms",
        False,
        lambda: envs.gaussian_bandit(5, 32, 5, 0.3, 1, noise=0.2),
        1000,
    ),
    Problem("iris", True, lambda: like_wine(*datasets.load_iris(return_X_y=True)), 1000),
    Problem("rare clicks", True, clicks, 1000),
    Problem("wine", False, lambda: envs.from_labels(*datasets.load_wine(return_X_y=True)), 1000),
    Problem("diabetes", False, diabetes, 1000),
]


def stock_table(demand: float, shortage: float) -> Any:
    """Order 0 to 3 items for a shelf of 10. Orders, stock and unmet Poisson demand all cost."""
    stock, order, wanted = np.ogrid[:11, :4, :30]
    shelf, chance = np.minimum(stock + order, 10), stats.poisson.pmf(wanted, demand)
    left = np.maximum(shelf - wanted, 0)
    costs = (chance * (order + 0.5 * left + shortage * (left - shelf + wanted))).sum(axis=2)
    moves = (chance[..., None] * (left[..., None] == np.arange(11))).sum(axis=2)
    powers = shelf ** np.arange(1.0, 4.0)
    return envs.from_arrays(
        moves, -costs, 20, np.dstack([powers, 0 * shelf + order]), np.eye(11)[0]
    )


def stock_simulator() -> Any:
    """The same kind of problem, with costs to learn from the raw stock and its square."""

    def step(key: Any, stock: Any, order: Any) -> Any:
        shelf = jnp.minimum(stock + 2 * order, 20)
        wanted = jax.random.randint(key, (), 0, 5)
        left = jnp.maximum(shelf - wanted, 0)
        return left, -(2 * order + 0.5 * left + 6 * (left - shelf + wanted)), False

    return envs.from_functions(
        lambda key: jnp.int32(5),
        step,
        state_features=lambda stock: jnp.stack([stock, stock**2]),
        num_actions=4,
        horizon=20,
    )


def centring() -> Any:
    """Step left or right to stay near 0, for rewards near 100, with one huge junk feature."""

    def step(key: Any, x: Any, action: Any) -> Any:
        x = (x + 0.4 * action - 0.2 + 0.05 * jax.random.normal(key)).clip(-1, 1)
        return x, 101 - abs(x), False

    bumps = features.rbf(-1, 1, sizes=6)
    return envs.from_functions(
        lambda key: jax.random.uniform(key, minval=-1),
        step,
        state_features=lambda x: jnp.append(bumps(x), 1000 * jnp.sin(1e4 * x)),
        num_actions=2,
        horizon=5,
    )


def cart_pole() -> Any:
    """With 16 bumps, at the corners of the box in which the pole is up."""
    corner = np.array([2.4, 3.0, 0.21, 3.5])
    bumps = features.rbf(-corner, corner, sizes=2)
    return envs.from_gymnax("CartPole-v1", state_features=bumps, horizon=60)


def mountain_car() -> Any:
    """With exploring starts: from the valley, uniform play all but never reaches the goal."""
    bumps = features.rbf([-1.2, -0.07], [0.6, 0.07], sizes=4)
    starts = {"position": (-1.2, 0.5), "velocity": (-0.07, 0.07)}
    return envs.from_gymnax("MountainCar-v0", state_features=bumps, horizon=60, starts=starts)


def sparse_table(signal: float, seed: int, odd: bool) -> Any:
    """The paper's setting: 4 of 64 features matter."""
    mdp = envs.random_sparse(8, 32, 64, 4, 4, signal=signal, seed=seed)
    columns = odd_units(mdp.features, 3) if odd else mdp.features
    return envs.from_arrays(mdp.transitions, mdp.rewards, 4, columns, mdp.initial)


def unknown(scale: float, origin: float, noise: float, slip: float) -> Any:
    """A short chain whose rewards must be learned."""
    mdp = envs.chain(3, 5, slip)
    mdp = envs.from_arrays(mdp.transitions, scale * mdp.rewards + origin, 5, initial=mdp.initial)
    return envs.with_unknown_rewards(mdp, noise)


def plain_table(mdp: Any) -> Any:
    """In the one form that all tables of its size share."""
    return envs.from_arrays(mdp.transitions, mdp.rewards, mdp.horizon, initial=mdp.initial)


TABLES = [
    Problem("river swim", True, lambda: plain_table(envs.river_swim(6, 20)), 2000),
    Problem("chain", False, lambda: plain_table(envs.chain(6, 20, 0.2)), 2000),
    Problem("stock", True, lambda: stock_table(2.0, 6.0), 2000),
    Problem("stock, dear shortages", False, lambda: stock_table(2.5, 25.0), 2000),
    Problem("sparse", True, lambda: sparse_table(1.0, 0, odd=False), 2000),
    Problem("sparse in odd units", False, lambda: sparse_table(0.5, 1, odd=True), 2000),
    Problem("noisy rewards", True, lambda: unknown(1, 0, 1.0, 0.1), 2000),
    Problem("unknown costs, low noise", False, lambda: unknown(30, -100, 0.3, 0.2), 2000),
    Problem("CliffWalking", True, lambda: envs.from_gymnasium("CliffWalking-v1", 20), 2000),
    Problem("FrozenLake", False, lambda: envs.from_gymnasium("FrozenLake-v1", 30), 2000),
]
SIMULATORS = [
    Problem("centring", True, centring, 200),
    Problem("CartPole", True, cart_pole, 100),
    Problem("stock simulator", False, stock_simulator, 200),
    Problem("MountainCar", False, mountain_car, 100),
]
