"""Bandits on labelled rows and on tables of rewards."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.datasets import load_digits

import jsparserl as jsr
from jsparserl.agents import BanditAgent, LinUCB, ThresholdedLasso, Uniform
from jsparserl.cli import main
from jsparserl.envs import from_labels, from_rewards
from jsparserl.studies.catalog import environment_factory
from tests.bandit_draws import draws

X = np.array([[1.0, 2.0], [3.0, -1.0], [0.0, 5.0]])
REWARDS = np.array([[1.0, 4.0, 100.0], [-2.0, np.nan, -6.0], [7.0, 7.0, 1.0]])
OFFERED = np.array([[1, 1, 0], [1, 0, 1], [1, 1, 1]], bool)
TABLE = from_rewards(X, REWARDS, OFFERED)


@pytest.fixture(scope="module")
def digits():
    pixels, labels = load_digits(return_X_y=True)
    return from_labels(pixels / 16, labels)


def test_lin_ucb_makes_about_350_mistakes_on_digits(digits):
    assert jsr.estimate_regret(digits, LinUCB(bonus=1), 1500, 4).mean == pytest.approx(350, abs=30)
    assert jsr.estimate_regret(digits, Uniform(), 1500, 4).mean == pytest.approx(1350)


@pytest.mark.slow
def test_thresholded_lasso_learns_digits(digits):
    result = jsr.estimate_regret(digits, ThresholdedLasso(), 1500, 2, record="weights")
    assert result.mean < 800
    assert result.records["weights"].shape == (2, 640)
    assert not result.unconverged.any()


def test_x_is_kept_once(digits):
    assert digits.dim == 640
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(digits)) < 1.25 * 1797 * 64 * 8


def test_a_round_shows_a_row_in_each_arms_block_and_pays_from_the_table():
    (seed,) = draws(TABLE, 900, 1)[1]
    rows = [X.tolist().index(arms[0, :2].tolist()) for arms in seed.arms]
    np.testing.assert_allclose(np.bincount(rows), 300, atol=45)
    np.testing.assert_array_equal(seed.arms, [np.kron(np.eye(3), X[row]) for row in rows])
    np.testing.assert_array_equal(seed.available, OFFERED[rows])
    np.testing.assert_array_equal(seed.means[seed.available], REWARDS[rows][OFFERED[rows]])
    assert not seed.noise.any()

    result = jsr.estimate_regret(TABLE, Uniform(), 900, 1)
    assert result.mean == pytest.approx(np.array([1.5, 2, 2])[rows].sum())
    assert result.optimal_value == pytest.approx((4 - 2 + 7) / 3)


def test_minus_infinity_and_text_labels_give_the_same_arms():
    same = from_rewards(pd.DataFrame(X), np.where(OFFERED, REWARDS, -np.inf))
    jax.tree.map(np.testing.assert_array_equal, same, TABLE)
    labelled = from_labels(X, pd.Series(["pear", "apple", "fig"], index=[5, 3, 4]))
    np.testing.assert_array_equal(labelled.rewards, np.eye(3)[[2, 0, 1]])


def test_playing_an_unavailable_arm_is_an_error():
    class Last(BanditAgent):
        def init(self, key, known):
            return 0.0

        def act(self, key, state, context):
            return np.eye(3)[2]

    with pytest.raises(ValueError, match="not a distribution"):
        jsr.estimate_regret(TABLE, Last(), 50, 1)
    with pytest.raises(ValueError, match="rules out"):
        jsr.check_agent(Last(), TABLE)


@pytest.mark.parametrize(
    ("build", "arguments", "message"),
    [
        (from_labels, (X, [0, 1]), "a label for each row"),
        (from_labels, (X, np.eye(3)), "a label for each row"),
        (from_labels, (X, ["a", None, "b"]), r"y\[1\] is missing"),
        (from_labels, (X, [0, 1, np.nan]), r"y\[2\] is missing"),
        (from_labels, (X, [0.5, 1, 2]), "use from_rewards"),
        (from_labels, (X[:, 0], [0, 1, 2]), r"X must have shape \[n, p\]"),
        (from_labels, (REWARDS, [0, 1, 2]), r"X\[1, 1\]"),
        (from_labels, ([["a"], ["b"]], [0, 1]), "X must hold real numbers"),
        (from_rewards, (X, REWARDS), r"rewards\[1, 1\]"),
        (from_rewards, (X, REWARDS[:2]), "rewards must have shape"),
        (from_rewards, (X, REWARDS, OFFERED[:, :2]), "available must have shape"),
        (from_rewards, (X, REWARDS, OFFERED / 2), "true or false"),
        (from_rewards, (X, REWARDS, OFFERED & [False, True, False]), "row 1 has no available"),
    ],
)
def test_bad_data_is_refused(build, arguments, message):
    with pytest.raises(ValueError, match=message):
        build(*arguments)


@pytest.fixture
def fruit(tmp_path):
    path = tmp_path / "fruit.csv"
    path.write_text("id;Mass;skin;Kind\n7;1,5;red;apple\n8;0,25;dark;fig\n9;2;red;apple\n")
    return path


def test_a_file_of_labelled_rows(fruit):
    load = environment_factory(fruit.name, fruit.parent)
    bandit = load(label="kind", ignore="id")
    np.testing.assert_array_equal(bandit.known.rows, [[1.5, 0, 1], [0.25, 1, 0], [2, 0, 1]])
    np.testing.assert_array_equal(bandit.rewards, np.eye(2)[[0, 1, 0]])
    with pytest.raises(ValueError, match="name the column of classes as `label`"):
        load()
    fruit.write_text("mass,label\n1,apple\n,fig\n")
    with pytest.raises(ValueError, match="row 3, column 'mass'"):
        load()


def test_the_commands_and_a_study_take_that_file(fruit):
    def command(*words):
        options = ["-e", "label=kind", "-e", "ignore=id", "--json"]
        outcome = CliRunner().invoke(main, [*words, *options])
        assert outcome.exit_code == 0, outcome.output
        return json.loads(outcome.stdout)

    facts = command("inspect", str(fruit))
    assert (facts["optimal_value"], facts["uniform_value"]) == (1, 0.5)
    sizes = ["--episodes", "40", "--num-seeds", "2"]
    mean = command("run", "--env", str(fruit), "--agent", "lin-ts", *sizes)["mean"]
    assert mean < 10

    environment = {"name": str(fruit), "label": "kind", "ignore": "id"}
    study = jsr.sweep(environment=environment, agents=["lin-ts"], episodes=40, num_seeds=2)
    with pytest.warns(match="too few seeds"):
        assert 0 < study.summary()["mean"].item() < 10
