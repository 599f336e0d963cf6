"""Fitting on logs, against scikit-learn and closed forms."""

import dataclasses
import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.linear_model import Lasso

import jsparserl as jsr
from benchmarks import offline_chain as chain
from jsparserl.cli import main
from jsparserl.offline import CoverageWarning, evaluate, fitted_q, from_arrays, load, load_fit


def linear_log(seed):
    """x0 is ±1 and pays. It is moved by x2, and by x1 with the action's sign."""
    random = np.random.default_rng(seed)
    x, actions = random.uniform(-1, 1, (100, 11, 100)), random.integers(2, size=(100, 10))
    x[:, 1:, 0] += (x[:, :-1, 2] + (2 * actions - 1) * x[:, :-1, 1]) / 2
    x[..., 0] = np.sign(x[..., 0])
    rewards = 1 + x[:, :-1, 0] + random.normal(0, 0.5, actions.shape)
    now, then = (part.reshape(1000, -1) for part in (x[:, :-1], x[:, 1:]))
    return from_arrays(now, actions.ravel(), rewards.ravel(), then, episodes=np.arange(1000) // 10)


def best(states):
    return np.eye(2)[1 * (states[:, 1] > 0)]


@pytest.fixture(scope="module")
def log():
    """1,000 transitions with 100 columns. All the tests share its shapes."""
    return linear_log(0)


def plain_iteration(log, fit, discount, steps):
    """The weights [steps, A, p] and intercepts of each step, the last first."""
    values, found = np.zeros(len(log.rewards)), []
    for _ in range(steps):
        targets = log.rewards + discount * np.where(log.terminated, 0, values)
        fits = [fit(log.states[log.actions == a], targets[log.actions == a]) for a in (0, 1)]
        found.insert(0, [np.array(part) for part in zip(*fits, strict=True)])
        values = (log.next_states @ found[0][0].T + found[0][1][None]).max(axis=1)
    return [np.array(part) for part in zip(*found, strict=True)]


def lasso(lam, size):
    def fit(X, y):
        model = Lasso(lam / 2 * size / len(y), tol=1e-8).fit(X, y)
        return model.coef_, model.intercept_

    return fit


def test_the_lasso_on_working_sets_is_scikit_learns_on_all_columns(log):
    ends = np.arange(len(log.rewards)) % 7 == 0
    log = dataclasses.replace(
        log, terminated=ends, states=log.states + 5, next_states=log.next_states + 5
    )
    weights, intercepts = plain_iteration(log, lasso(0.07, len(ends)), 0.8, 40)
    fit = fitted_q(log, 0.8, lam=0.07)
    np.testing.assert_allclose(fit.weights, weights[:1], atol=3e-3)
    np.testing.assert_allclose(fit.intercepts, intercepts[:1], atol=0.03)
    assert len(fit.selected) > 3  # noise too, which only the check of all columns finds


def test_a_refit_is_least_squares_on_the_support_of_the_lasso_on_all_columns(log):
    def fit(X, y):
        kept, coef = lasso(0.03, len(log.rewards))(X, y)[0] != 0, np.zeros(X.shape[1])
        *coef[kept], intercept = np.linalg.lstsq(np.column_stack([X[:, kept], 1 + 0 * y]), y)[0]
        return coef, intercept

    found = fitted_q(log, horizon=1, regressor=jsr.regressors.Lasso(0.03, refit=True))
    np.testing.assert_allclose(found.weights, plain_iteration(log, fit, 1, 1)[0], atol=1e-6)


def test_the_noisy_chain_is_solved_from_800_transitions():
    fits = (fitted_q(chain.independent_log(seed), 0.9, resamples=0) for seed in range(4))
    assert np.mean([chain.worth(fit) for fit in fits]) > 5


@pytest.mark.slow
def test_an_iteration_settles_although_the_solvers_tolerance_keeps_it_trembling():
    assert fitted_q(chain.independent_log(4, basis=np.eye(20)), 0.9).settings["converged"]


@pytest.mark.slow
@pytest.mark.parametrize("lam", [0.12, 0.005])  # the second needs every column
def test_each_stage_of_a_horizon_is_scikit_learns(log, lam):
    weights, _ = plain_iteration(log, lasso(lam, len(log.rewards)), 1, 3)
    np.testing.assert_allclose(fitted_q(log, horizon=3, lam=lam).weights, weights, atol=2e-3)


def test_the_default_finds_the_features_in_any_units_and_cross_validation_agrees(log):
    fit, scales = fitted_q(log, 0.8), 10.0 ** (np.arange(100) % 9 - 4)[None]
    assert set(fit.selected[:3]) == {"x0", "x1", "x2"} and len(fit.selected) < 8
    assert np.mean(fit.act(log.states) == (log.states[:, 1] > 0)) > 0.9
    states, following = ((x + 1000) * scales for x in (log.states, log.next_states))
    other = fitted_q(from_arrays(states, log.actions, 50 * log.rewards, following), 0.8)
    np.testing.assert_allclose(other.q_values(states) / 50, fit.q_values(log.states), atol=1e-3)
    tuned = fitted_q(log, 0.8, lam="cv")
    assert 0.3 < tuned.settings["cv_multiple"] < 1.5
    assert set(tuned.selected[:3]) == {"x0", "x1", "x2"}


def test_a_users_regressor_gives_least_squares_iteration(log):
    def least_squares(X, y, weights):
        return jnp.linalg.solve((X.T * weights[None]) @ X, X.T @ (weights * y))

    def plain(X, y):
        coef = np.linalg.lstsq(np.column_stack([X, np.ones(len(y))]), y)[0]
        return coef[:-1], coef[-1]

    log = from_arrays(log.states[:, :4], log.actions, log.rewards, log.next_states[:, :4])
    fit = fitted_q(log, horizon=3, regressor=least_squares)
    weights, intercepts = plain_iteration(log, plain, 1, 3)
    np.testing.assert_allclose(fit.weights, weights, atol=1e-8)
    np.testing.assert_allclose(fit.intercepts, intercepts, atol=1e-8)


def test_pessimism_avoids_an_action_that_was_lucky_a_few_times(log, tmp_path):
    actions = np.arange(len(log.rewards)) < 2
    rewards = np.where(actions, 0.3, log.states[:, 50] - log.states[:, 50].mean())
    states, following = (np.delete(x, 50, axis=1) for x in (log.states, log.next_states))
    log = from_arrays(states, np.where(actions, "rare", "usual"), rewards, following)
    bold, cautious = (fitted_q(log, 0.8, pessimism=c, min_propensity=0) for c in (0, 1))
    assert set(bold.act(states)) == {"rare"} and set(cautious.act(states)) == {"usual"}
    assert set(fitted_q(log, 0.8).act(states)) == {"usual"}  # two rows are no evidence
    cautious.save(tmp_path / "fit.nc")
    assert (load_fit(tmp_path / "fit.nc").q_values(states) == cautious.q_values(states)).all()


def test_evaluation_is_near_the_truth_with_the_spread_that_new_logs_have(log):
    value, truth = evaluate(log, best, 0.8), (1 + 0.8 / 4) / (1 - 0.8)
    low, high = value.interval()
    assert low < truth < high
    means = [evaluate(linear_log(seed), best, 0.8).mean for seed in range(1, 16)]
    assert np.mean(means) == pytest.approx(truth, rel=0.03)
    assert 0.65 < value.resampled.std() / np.std(means) < 1.5
    assert evaluate(log, best, 0.8, start=np.eye(1, 100)).mean > high


def test_a_constant_in_the_rewards_changes_nothing_else(log):
    richer = dataclasses.replace(log, rewards=log.rewards + 1e6)
    plain, shifted = (evaluate(x, best, 0.8) for x in (log, richer))
    np.testing.assert_allclose(np.subtract(shifted.interval(), 5e6), plain.interval(), atol=1e-4)
    plain, shifted = (fitted_q(x, 0.8, resamples=0).q_values(log.states) for x in (log, richer))
    np.testing.assert_allclose(shifted - 5e6, plain, atol=1e-4)


@pytest.mark.parametrize("logged", ["the opposite", "one action"])
def test_evaluation_warns_of_choices_that_the_log_lacks(log, logged):
    actions = 1 * (log.states[:, 1] < 0) * (logged == "the opposite")
    log = from_arrays(log.states, actions, log.rewards, log.next_states, episodes=log.episodes)
    with pytest.warns(CoverageWarning, match="hardly covers"):
        assert evaluate(log, best, 0.8).uncovered > 0.4


def test_evaluation_warns_of_starts_far_from_the_log(log):
    with pytest.warns(CoverageWarning, match="hardly covers 100%"):
        evaluate(log, best, 0.8, start=log.states[:100] + 5)


def test_evaluation_warns_where_the_logged_actions_follow_a_column_that_q_ignores(log):
    log = dataclasses.replace(log, actions=1 * (log.states[:, 50] > 0))
    with pytest.warns(CoverageWarning, match="hardly covers"):
        assert "hardly shows" in repr(evaluate(log, "uniform", 0.8))


def test_columns_with_an_arrays_default_names_are_still_found_by_name(log):
    fit, frame = fitted_q(log, 0.8), log.to_frame()
    backward = frame[frame.columns[::-1]]
    means = [evaluate(x, fit).mean for x in (log, load(backward))]
    assert means[0] == pytest.approx(means[1], rel=2e-3)
    np.testing.assert_array_equal(fit.act(backward.rename(columns=str.upper)), fit.act(log.states))


def test_columns_that_count_from_1_are_not_taken_for_an_arrays(log):
    fit, names = fitted_q(log, 0.8), [f"X{j + 1}" for j in range(100)]
    renamed = from_arrays(log.states, log.actions, log.rewards, log.next_states, names=names)
    with pytest.raises(ValueError, match="count from 1"):
        fit.act(pd.DataFrame(log.states, columns=names))
    with pytest.raises(ValueError, match="count from 1"):
        evaluate(renamed, fit)


def test_a_policy_with_more_actions_needs_labels_that_start_at_0(log):
    with pytest.raises(ValueError, match=r"must be probabilities \[n, A\]"):
        evaluate(
            dataclasses.replace(log, labels=log.labels + 1), lambda x: 0 * x[:, :4] + 0.25, 0.8
        )


def test_evaluation_says_when_every_state_counts_as_a_start(log):
    with pytest.warns(UserWarning, match="a mean over all the logged states"):
        evaluate(dataclasses.replace(log, episodes=np.arange(1000)), "uniform", 0.8)


def test_an_ending_on_the_clock_needs_a_horizon_which_then_gives_the_mean_return():
    random, steps = np.random.default_rng(0), np.tile(np.arange(3), 300)
    frame = pd.DataFrame({"episode": np.arange(900) // 3, "step": steps, "x": random.random(900)})
    frame = frame.assign(action=0, reward=(steps == 2) * (random.random(900) < 0.8))
    log = load(frame, terminated=True)
    with pytest.warns(UserWarning, match="step 3 terminates there.*`horizon`"):
        evaluate(log, "uniform", 0.9)
    for horizon in 3, 5:
        value = evaluate(log, "uniform", horizon=horizon)
        assert value.mean == pytest.approx(frame.reward.sum() / 300, abs=0.005)


@pytest.fixture
def frame(log):
    """The log with a text column in place of x1, and actions with names."""
    frame = log.to_frame().assign(action=np.array(["wait", "treat"])[log.actions])
    for name in ("x1", "next_x1"):
        frame[name] = pd.cut(frame[name], 3, labels=["low", "mid", "high"]).astype(str)
    return frame


def test_a_fit_finds_columns_and_categories_by_name(frame):
    fit = fitted_q(load(frame), 0.8)
    expected = fit.q_values(load(frame).states)
    shuffled = frame[frame.columns[::-1]].rename(columns=str.upper)
    np.testing.assert_allclose(fit.q_values(shuffled), expected)
    np.testing.assert_allclose(fit.q_values(shuffled.iloc[3]), expected[3:4])
    assert set(fit.act(frame[frame.x1 == "high"])) == {"treat"}  # one category alone
    means = [evaluate(load(x), fit).mean for x in (frame, shuffled)]
    assert means[0] == pytest.approx(means[1], rel=2e-3)
    unseen = frame.replace({"mid": "medium"})
    with pytest.raises(ValueError, match="column 'x1': 'medium' is not among"):
        fit.act(unseen)
    with pytest.raises(ValueError, match="never saw the category x1=medium"):
        evaluate(load(unseen), fit)


def test_the_commands_give_pythons_numbers(frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame.rename(columns={"action": "dose"}).to_csv("log.csv", sep=";", decimal=",")

    def command(line):
        return CliRunner().invoke(main, line.split(), catch_exceptions=False)

    fit = fitted_q(load(frame), 0.8)
    text = command("fit log.csv --action dose --discount 0.8").stdout
    assert "x1=high" in text and text.endswith("whether it is better than what was done.\n")
    text = command("fit log.csv --action dose --discount 0.8 --lam 0.04 --out raw.nc").stdout
    assert text.endswith("so it is better than what was done.\n")
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    np.testing.assert_allclose(load_fit("fit.nc").weights, fit.weights, atol=1e-8)
    printed = json.loads(command("evaluate log.csv --action dose --json").stdout)
    assert printed["interval"] == pytest.approx(evaluate(load(frame), fit).interval())
    assert "refit" in printed["own log"] and printed["difference"]["mean"] > 0
    assert "would overwrite the log" in command("fit log.csv --out log.csv").stderr
    assert "give a `discount`" in command("fit log.csv --action dose").stderr


def test_a_fit_of_version_1_opens():
    fit = load_fit(Path(__file__).parent / "fixtures" / "fit_v1.nc")
    rows = pd.DataFrame({"ward": ["north", "south"], "age": [40, 70]})
    assert fit.act(rows, stage=1).tolist() == ["wait", "treat"]
    np.testing.assert_allclose(fit.q_values(rows), [[-0.4816, 0.373], [1.6979, 0.3792]], atol=1e-4)


def test_a_fit_of_version_2_opens():
    fit = load_fit(Path(__file__).parent / "fixtures" / "fit_v2.nc")
    rows = pd.DataFrame({"age": [8, 50, 50, 50], "severity": [1.5, 1.5, 0, 1.5], "noise": 0})
    assert fit.act(rows.assign(eligible=[1, 1, 1, 0])).tolist() == ["wait", "treat", "wait", "wait"]
    np.testing.assert_allclose(
        fit.q_values(rows.assign(eligible=1))[1:3], [[2.3869, 1.0683], [0.0724, 1.0543]], atol=1e-4
    )
    assert fit.survival["severity"] == 1


def test_a_tables_log_ends_where_nothing_can_be_earned_and_gives_the_optimum():
    # From 0, action 1 leads to 1, where action 0 pays. Everything else leads to 2, for good.
    transitions, rewards = np.eye(3)[[[2, 1], [2, 1], [2, 2]]], [[0.2, 0], [1, 0], [0, 0]]
    mdp = jsr.envs.from_arrays(transitions, rewards, 3, initial=[1, 0, 0])
    log = jsr.offline.collect(mdp, 600)
    assert (log.terminated == log.next_states[:, 2]).all() and not log.states[:, 2].any()
    assert len(log.first_rows) == 600 and log.states[log.first_rows, 0].all()
    fit = fitted_q(log, 0.8)
    assert jsr.policy_value(mdp, jsr.offline.as_policy(fit, mdp)) == pytest.approx(1)
    assert evaluate(log, fit).mean == pytest.approx(0.8, rel=1e-3)


def test_a_tables_log_says_which_actions_its_states_lack():
    # Half of the states are costly and have one action. The others' actions must not lend it Q.
    random, poor = np.random.default_rng(0), np.arange(30) % 2 == 0
    moves, rewards = np.eye(30)[random.integers(30, size=(30, 3))], -random.random((30, 3))
    available = ~poor[:, None] | (np.arange(3) == 0)[None]
    options = {"available": available, "initial": np.full(30, 1 / 30)}
    mdp = jsr.envs.from_arrays(moves, rewards - 2 * poor[:, None], 2, **options)
    log = jsr.offline.collect(mdp, 2000)
    np.testing.assert_array_equal(log.available, available[log.states.argmax(axis=1)])
    np.testing.assert_array_equal(log.next_available, available[log.next_states.argmax(axis=1)])
    value = evaluate(log, "uniform", horizon=2)
    low, high = value.interval()
    assert low < jsr.policy_value(mdp, mdp.exploratory) < high < low + 0.3
    value = evaluate(log, "uniform", horizon=2, start=np.eye(30)[poor])
    true = jsr.policy_value(mdp.replace(initial=poor / poor.sum()), mdp.exploratory)
    assert value.mean == pytest.approx(float(true), abs=0.01)
    with pytest.raises(ValueError, match="does not show which actions start 0 has"):
        evaluate(log, "uniform", horizon=2, start=np.ones(30))


def test_a_bandits_log_says_which_arms_were_offered(log):
    offered = np.column_stack([np.ones(len(log.states), bool), log.states[:, 0] > 0])
    played = jsr.offline.collect(jsr.envs.from_rewards(log.states, 1.0 * offered, offered), 100)
    np.testing.assert_array_equal(played.available[:, 1], played.states[:, 0] > 0)


def test_a_bandits_log_has_one_step_episodes_and_finds_the_best_arm(log):
    rows, labels = log.states, 1 * (log.states[:, 1] > 0)
    played = jsr.offline.collect(jsr.envs.from_labels(rows, labels), 1000)
    assert played.terminated.all() and len(played.first_rows) == 1000
    np.testing.assert_array_equal(played.rewards, played.actions == (played.states[:, 1] > 0))
    assert np.mean(fitted_q(played, 0.8).act(rows) == labels) > 0.95
    arms = jsr.offline.collect(jsr.envs.linear_bandit(np.eye(2), [1, 3], noise=0.5), 1000)
    assert arms.names == ["x0[0]", "x1[0]", "x0[1]", "x1[1]"]
    assert np.std(arms.rewards - 2 * arms.actions) == pytest.approx(0.5, rel=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"discount": 1}, "below 1"),
        ({"discount": 1.2}, "at most 1"),
        ({"horizon": 0}, "at least 1"),
        ({"discount": 0.5, "lam": -1}, "at least 0"),
        ({"discount": 0.5, "lam": "cv", "regressor": "ridge"}, "'cv' for the Lasso"),
        ({"discount": 0.5, "policy": lambda x: x[:, 0]}, r"probabilities \[n, A\]"),
        ({"discount": 0.5, "policy": lambda x: x[:, :2] ** 2}, "must sum to 1"),
        ({"discount": 0.5, "start": np.zeros((2, 3))}, r"must be \[n, 100\]"),
    ],
)
def test_bad_arguments_are_named(log, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(log, **{"policy": "uniform"} | options)
