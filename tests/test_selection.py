"""State selection, on transitions whose sufficient state is known by construction."""

import numpy as np
import pytest

from jsparserl.features.selection import select_state

EPISODES, STEPS, WIDTH = 64, 32, 60


def transitions(reward, move=None, observe=None, ends=None, seed=0, persistence=0.9):
    """Every column drifts by itself, except as `move` and `observe` overwrite it in place."""
    rng = np.random.default_rng(seed)
    x, rows = rng.normal(size=(EPISODES, WIDTH)), []
    if observe:
        observe(x, rng)
    for _ in range(STEPS):
        a = rng.integers(3, size=EPISODES)
        y = persistence * x + (1 - persistence**2) ** 0.5 * rng.normal(size=x.shape)
        if move:
            move(x, a, y, rng)
        if observe:
            observe(y, rng)
        r = reward(x, a) + 0.1 * rng.normal(size=EPISODES)
        rows.append((x, a, r, y, ends(x) if ends else np.zeros(EPISODES, bool)))
        x = y
    # Episodes are interleaved, as vector environments write them.
    data = [np.concatenate(part) for part in zip(*rows, strict=True)]
    return [*data, np.ones(EPISODES * STEPS), np.tile(np.arange(EPISODES), STEPS)]


def kept(data, **options):
    selection = select_state(*data, num_actions=3, **options)
    return set(selection.columns.tolist()) - {-1}


def chain(x, a, y, rng):
    y[:, 0] = 0.7 * x[:, 0] + 0.5 * np.abs(x[:, 1]) + 0.3 * rng.normal(size=len(x))
    y[:, 1] = 0.7 * x[:, 1] + 0.5 * x[:, 2] * (a - 1) + 0.3 * rng.normal(size=len(x))


def correlates(x, rng):
    x[:, 5] = x[:, 0] + x[:, 1] + 0.3 * rng.normal(size=len(x))
    x[:, 6] = x[:, 0] + 0.2 * rng.normal(size=len(x))


def lagged(x, a, y, rng):
    y[:, 7] = x[:, 0]


def flags(x, rng):
    x[:, :2] = rng.integers(2, size=(len(x), 2))
    x[:, 2] = 3.7


def skewed(x, rng):
    x[:, :30] = np.exp(1.5 * rng.normal(size=(len(x), 30)))


CASES = {
    "heavy tails": ({"reward": lambda x, a: x[:, 0] + x[:, 1] * a, "observe": skewed}, {0, 1}),
    "nothing": ({"reward": lambda x, a: a}, set()),
    "a curve": ({"reward": lambda x, a: np.cos(2 * x[:, 3])}, {3}),
    "with the action": ({"reward": lambda x, a: x[:, 4] * (a - 1)}, {4}),
    "with a column": ({"reward": lambda x, a: x[:, 0] * (1 + x[:, 9])}, {0, 9}),
    "only a product": ({"reward": lambda x, a: x[:, 8] * x[:, 9]}, {8, 9}),
    "either flag": ({"reward": lambda x, a: x[:, 0] != x[:, 1], "observe": flags}, {0, 1}),
    "a chain": ({"reward": lambda x, a: x[:, 0], "move": chain}, {0, 1, 2}),
    "the ending": ({"reward": lambda x, a: a, "ends": lambda x: x[:, 5] > 1}, {5}),
    "correlates": (
        {"reward": lambda x, a: x[:, 0] + x[:, 1], "observe": correlates, "move": lagged},
        {0, 1},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_it_keeps_the_sufficient_state_and_nothing_else(case):
    settings, expected = CASES[case]
    found = [kept(transitions(**settings, seed=seed)) for seed in range(3)]
    assert found == [expected] * 3


@pytest.mark.parametrize("persistence", [0.9, 0.99, 1.0])
def test_drifting_columns_do_not_explain_a_drifting_reward(persistence):
    wrong = 0
    for seed in range(10):
        data = transitions(lambda x, a: x[:, 0], seed=seed, persistence=persistence)
        data[0][:, 0] = data[3][:, 0] = 0  # the cause is hidden, so the residual drifts too
        wrong += len(kept(data))
    assert wrong <= 1


def test_units_padding_and_last_next_states_do_not_matter():
    data = transitions(lambda x, a: x[:, 0], move=chain, ends=lambda x: x[:, 0] > 2.5)
    units = 10.0 ** np.linspace(-20, 20, WIDTH)
    data[0], data[3], data[2] = (data[0] + 50) * units, (data[3] + 50) * units, data[2] * 1e-9
    data[3][data[4]] = np.nan
    padding = data[6] >= 48
    data[5][padding], data[0][padding], data[2][padding] = 0, np.nan, np.inf
    assert kept(data) == {0, 1, 2}
    data[5][:] = 0
    assert kept(data) == set()


def test_a_learner_keeps_what_the_action_moves_but_no_copy_of_it():
    def move(x, a, y, rng):
        y[:, 0] = 0.9 * x[:, 0] + 0.3 * (a - 1) + 0.2 * x[:, 2]
        y[:, 1] = 0.9 * x[:, 1] + 0.3 * x[:, 0]
        y[:, 6] = y[:, 0] + 0.1 * rng.normal(size=len(x))

    data = transitions(lambda x, a: 0 * a, move=move)
    assert kept(data) == set()
    assert kept(data, controlled=True) == {0, 1, 2}


def test_it_says_when_more_columns_matter_than_it_can_hold():
    few, many = (transitions(lambda x, a, k=k: x[:, :k].sum(axis=1)) for k in (12, 14))
    full, over = (select_state(*data, num_actions=3) for data in (few, many))
    assert set(full.columns.tolist()) == set(range(12)) and not full.overflow
    assert set(over.columns.tolist()) < set(range(14)) and over.overflow
