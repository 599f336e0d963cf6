"""Values and policies from logs whose Q is not linear, against the truth and scikit-learn."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import KFold

import jsparserl as jsr
from benchmarks import offline_coverage
from benchmarks import offline_kinds as kinds
from jsparserl.offline import CoverageWarning, evaluate, fitted_q, from_arrays, load, load_fit
from jsparserl.offline.fitting.ridge import SharedRidge

ROWS, COLUMNS = 2000, 20  # which most of the tests share, with their compilations


def one_step(states, actions, rewards, **options):
    return from_arrays(states, actions, rewards, states, np.ones(len(states), bool), **options)


def normal(seed):
    random = np.random.default_rng(seed)
    return random, random.standard_normal((ROWS, COLUMNS)), random.standard_normal(ROWS)


def treat(states):
    return np.tile([0, 1.0], (len(states), 1))


def holds(value, truth):
    low, high = value.interval()
    return low < truth < high


def test_one_step_estimates_are_those_of_scikit_learn_on_the_true_features():
    kind = kinds.OneStep()
    log = kind.log(0)
    x, treated, y = kind.features(log.states), log.actions == 1, log.rewards
    far, direct, ratios = abs(log.states[:, :1]) > 1, np.zeros(ROWS), np.zeros(ROWS)
    for train, test in KFold(5).split(x):
        own = train[treated[train]]
        direct[test] = LinearRegression().fit(x[own], y[own]).predict(x[test])
        chances = LogisticRegression().fit(far[train], treated[train]).predict_proba(far[test])
        ratios[test] = treated[test] / chances[:, 1]
    robust = direct + ratios * (y - direct)
    error, value = robust.std() / np.sqrt(ROWS), evaluate(log, treat, horizon=1)
    assert value.mean == pytest.approx(robust.mean(), abs=error / 2) and holds(value, -0.7)
    assert value.standard_error == pytest.approx(error, rel=0.1)

    chances = kind.logging(log.states)[range(ROWS), log.actions]
    logged = evaluate(
        dataclasses.replace(log, propensities=chances), treat, horizon=1, basis="linear"
    )
    sampled = np.average(y, weights=treated / chances)
    assert logged.estimates["weighted importance sampling"] == pytest.approx(sampled)
    # A straight line is far off, and the propensities mend it.
    assert logged.estimates["direct"] < -0.95 and holds(logged, -0.7)


def test_a_curved_value_over_many_steps_is_that_of_the_correct_model():
    kind = kinds.Curved()
    log = kind.log(0)
    value, (mean, error) = evaluate(log, kind.policy, 0.8), kinds.correct_model(kind, log)
    assert value.mean == pytest.approx(mean, abs=error)
    assert value.standard_error == pytest.approx(error, rel=0.3)
    assert holds(value, kind.truth(lambda x, _: kind.policy(x)))


def test_the_shared_ridge_is_scikit_learns_on_the_wide_design():
    random, x, y = normal(0)
    x, member = np.column_stack([np.ones(ROWS), x[:, :3]]), np.eye(3)[random.integers(3, size=ROWS)]
    own = (member[:, :, None] * x[:, None]).reshape(ROWS, -1)
    model = Ridge(1).fit(np.column_stack([x[:, 1:] / 50**0.5, own / 700**0.5]), y)
    shared = np.append(model.intercept_, model.coef_[:3] / 50**0.5)
    ridge = SharedRidge.of(np.einsum("na,nj,nk->ajk", member, x, x)[None], np.array([[700.0, 50]]))
    expected = shared[None] + model.coef_[3:].reshape(3, 4) / 700**0.5
    np.testing.assert_allclose(ridge.solve(member.T @ (x * y[:, None])), expected, atol=1e-9)


def test_a_fit_curves_only_where_that_helps_and_names_raw_columns(tmp_path):
    random, x, noise = normal(1)
    actions = random.integers(2, size=ROWS)
    log = one_step(x, actions, actions * (x[:, 3] ** 2 - 1) + noise)
    fit, straight = fitted_q(log, horizon=1), fitted_q(log, horizon=1, basis="linear")
    assert fit.selected[0] == "x3" and fit.survival["x3"] == 1
    assert (
        np.mean(fit.act(x) == (abs(x[:, 3]) > 1))
        > 0.9
        > np.mean(straight.act(x) == (abs(x[:, 3]) > 1))
    )
    values, gaps = max((line.get_data() for line in fit.plot().lines), key=lambda x: np.ptp(x[1]))
    np.testing.assert_allclose(abs(gaps), abs(values**2 - 1), atol=0.5)
    live = fit.basis.heights > 0
    centres = fit.basis.centres[live, 0] / fit.basis.scales[0] + fit.basis.means[0]
    assert (
        np.abs(centres[:, None] - x[None, :, fit.basis.columns[0]]).min() > 1e-9
    )  # no logged cell
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_array_equal(load_fit(tmp_path / "fit.nc").q_values(x), fit.q_values(x))

    fit = fitted_q(one_step(x, actions, actions * x[:, 3] + 0.08 * x[:, 4] + noise), horizon=1)
    assert fit.settings["basis"] == "linear" and {"x3", "x4"} <= set(fit.selected)
    assert fit.survival["x3"] == 1 > fit.survival["x4"] > 0.3


def test_a_fit_is_not_flattered_by_its_own_log(tmp_path):
    means = []
    for seed in range(6):  # nothing pays, and least squares on noise finds about 0.08 in its log
        random, x, noise = normal(seed)
        log = one_step(x, random.integers(2, size=ROWS), noise - noise.mean())
        fit = fitted_q(log, horizon=1, regressor="least-squares")
        means.append(evaluate(log, fit).mean)
    assert abs(np.mean(means)) < 0.03

    fit.save(tmp_path / "fit.nc")
    log.to_frame().sample(frac=1, random_state=0).to_csv(tmp_path / "log.csv")
    fit, fresh = load_fit(tmp_path / "fit.nc"), one_step(normal(9)[1], log.actions, log.rewards)
    assert "refit" in evaluate(load(tmp_path / "log.csv"), fit).settings["own log"]
    assert evaluate(fresh, fit).settings["own log"] is None
    both = one_step(np.vstack([x, fresh.states]), np.tile(log.actions, 2), np.tile(log.rewards, 2))
    value = evaluate(both, fit)
    assert "left out" in value.settings["own log"] and not value.influences[:ROWS].any()
    assert holds(value.difference(evaluate(both, "logged", horizon=1)), 0)


def test_plain_episodes_leave_no_prints_and_are_not_mistaken_for_each_other():
    def clicks(seed):
        random, x, noise = normal(seed)
        return one_step(1.0 * (x > 3), random.integers(2, size=ROWS), noise > 1)

    fit = fitted_q(clicks(0), horizon=1)
    assert not fit.seen.prints.size
    assert [bool(evaluate(clicks(x), fit).settings["own log"]) for x in (0, 1)] == [True, False]


def test_the_difference_from_the_logged_policy_is_paired():
    random, x, noise = normal(2)
    actions = random.integers(2, size=ROWS)
    log = one_step(x, actions, 5 * x[:, 0] + 0.4 * actions + noise)
    value, logged = evaluate(log, treat, horizon=1), evaluate(log, "logged", horizon=1)
    assert logged.mean == pytest.approx(log.rewards.mean())
    gain = value.difference(logged)
    assert holds(gain, 0.2) and gain.interval()[0] > 0
    assert gain.standard_error == pytest.approx(ROWS**-0.5, rel=0.15)  # a fifth of either's own
    with pytest.raises(ValueError, match="the same log"):
        value.difference(evaluate(dataclasses.replace(log, rewards=noise), "logged", horizon=1))


def test_a_drug_never_given_to_children_is_not_prescribed_and_its_value_is_in_doubt(tmp_path):
    random, x, noise = normal(3)
    x[:, 0] = child = random.random(ROWS) < 0.4
    drug = ~child & (random.random(ROWS) < 0.5)
    log = one_step(x, 1 * drug, 0.5 * drug + noise)
    fitted_q(log, horizon=1).save(tmp_path / "fit.nc")
    np.testing.assert_array_equal(load_fit(tmp_path / "fit.nc").act(x), ~child)
    assert fitted_q(log, horizon=1, min_propensity=0).act(x).all()
    ages = np.column_stack([np.where(child, 0, 18) + random.uniform(0, 18, ROWS), x[:, 1:]])
    chosen = fitted_q(one_step(ages, 1 * drug, 0.5 * drug + noise), horizon=1).act(ages)
    assert not chosen[ages[:, 0] < 17.9].any() and chosen[ages[:, 0] > 18.2].all()
    with pytest.warns(CoverageWarning, match="hardly covers"):
        value = evaluate(log, treat, horizon=1)
    assert value.uncovered == pytest.approx(0.4, abs=0.06)
    assert holds(value, 0.6 * 0.5 + 0.4 * -1)  # for all the log shows, it may harm them


def test_residuals_that_the_state_predicts_widen_the_interval():
    random, x, noise = normal(4)
    wave = np.sin(40 * x[:, 0])  # finer than the basis, and it sways the choice too
    actions = 1 * (random.random(ROWS) < 0.5 + 0.3 * wave)
    value = evaluate(one_step(x, actions, x[:, 0] + wave + noise / 2), treat, horizon=1)
    assert value.mean > 4 * value.standard_error and holds(value, 0)
    assert "the state still predicts the residuals" in repr(value)


def test_available_actions_are_obeyed_by_fitting_acting_and_evaluating():
    random, x, noise = normal(5)
    frame = pd.DataFrame(x[:, 1:]).add_prefix("x").assign(eligible=random.random(ROWS) < 0.3)
    drug = frame.eligible & (random.random(ROWS) < 0.5)
    frame = frame.assign(action=np.where(drug, "drug", "wait"), reward=drug + noise / 2)
    frame["episode"] = np.arange(ROWS) // 10
    log = load(frame, terminated=False, available={"drug": "eligible"})
    fit = fitted_q(log, 0.8, min_propensity=0, resamples=0)
    np.testing.assert_array_equal(fit.act(frame) == "drug", frame.eligible)
    assert fit.q_values(frame)[:, 1].mean() == pytest.approx(0.8 * 0.3 * 5, abs=0.25)
    always = evaluate(log, lambda x: treat(x)[:, ::-1], 0.8)
    assert holds(always, 0.3 * 5) and always.uncovered < 0.01

    given = dataclasses.replace(log, flags={})
    fit = fitted_q(given, 0.8, min_propensity=0, resamples=0)
    assert fit.act(log.states[:2], available=[[1, 1], [0, 1]]).tolist() == ["drug", "wait"]
    with pytest.raises(ValueError, match="give `available`"):
        fit.act(log.states)


def test_stages_are_backward_least_squares():
    kind = kinds.Staged()
    log = kind.log(0)
    fit, following = fitted_q(log, horizon=2, regressor="least-squares"), 0
    for stage in 1, 0:
        own = log.steps == stage
        x, actions, targets = log.states[own], log.actions[own], log.rewards[own] + following
        models = [LinearRegression().fit(x[actions == a], targets[actions == a]) for a in (0, 1)]
        q = np.column_stack([model.predict(x) for model in models])
        np.testing.assert_allclose(fit.q_values(x, stage), q, atol=1e-6)
        following = q.max(axis=1)
    fit = fitted_q(log, horizon=2)
    truth = kind.truth(kinds.acting(kind, fit))
    assert truth > 1 and holds(evaluate(log, fit), truth)  # the best is 1.097
    # Where the episodes were only cut off, the rewards show the stages.
    cut = dataclasses.replace(log, terminated=np.zeros_like(log.terminated))
    assert fitted_q(cut, horizon=2).settings["stages"] == 2
    same = dataclasses.replace(
        cut,
        rewards=log.rewards
        + 2 * log.steps * log.actions * log.states[:, 0]
        - log.steps * log.states[:, 1],
    )
    assert evaluate(same, "uniform", horizon=2).settings["stages"] is None


def test_a_trials_stages_may_have_their_own_actions_and_measurements(tmp_path):
    random, x, noise = normal(7)
    step, lab = np.arange(1000) % 2, x[:1000, -1]
    frame = pd.DataFrame(x[:1000, :-2]).add_prefix("x").assign(episode=np.arange(1000) // 2)
    action = np.array(list("ABCD"))[2 * step + random.integers(2, size=1000)]
    reward = (action == "B") * frame.x1 + (action == "D") * (lab**2 - 1) + noise[:1000] / 2
    frame = frame.assign(lab=np.where(step, lab, np.nan), action=action, reward=reward)
    fit = fitted_q(load(frame, terminated=True), horizon=2, resamples=0)
    assert [set(fit.act(frame[step == x], x)) for x in (0, 1)] == [{"A", "B"}, {"C", "D"}]
    # Most of the same patients, with another median for `lab`, and without a column.
    value = evaluate(load(frame.drop(columns="x17")[100:], terminated=True), fit)
    assert value.settings["own log"] and holds(value, 0.399 + 0.484)


def test_rare_rewards_select_no_noise_in_logs_or_online():
    random = np.random.default_rng(0)
    states, clicks = 1.0 * (random.random((10_000, 40)) < 0.02), random.random(10_000) < 0.007
    log = one_step(states, random.integers(34, size=10_000), 1.0 * clicks)
    assert len(fitted_q(log, horizon=1, basis="linear", resamples=0).selected) <= 1
    sparse = 1.0 * (random.random((2000, 200)) < 0.003)
    sparse[:60, 0], clicks = 1, (random.random(2000) < 0.01) | (np.arange(2000) < 15)
    assert jnp.flatnonzero(jsr.regressors.Lasso()(sparse, 1.0 * clicks)).tolist() == [0]


def test_an_interval_leans_to_the_side_of_rare_rewards():
    random, x, _ = normal(6)
    actions = 1 * (random.random(ROWS) < 0.1)
    log = one_step(x, actions, 1.0 * (random.random(ROWS) < 0.01) * (1 - actions))
    # With no click in m rows, Wilson's interval reaches z²/(m + z²).
    assert evaluate(log, treat, horizon=1).interval()[1] > 3.84 / (actions.sum() + 3.84)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["curved", "staged", "poor-overlap", "no-effect"])
def test_intervals_cover(name):
    found = offline_coverage.measure(kinds.KINDS[name](), range(1000, 1040))
    assert min(found["fixed"], found["learned"]) >= 0.85 and found["false claim"] <= 0.075


def test_a_fit_is_judged_on_new_episodes_that_lack_an_action():
    random = np.random.default_rng(0)
    x, actions = random.normal(size=(600, 70)), random.integers(3, size=600)
    actions[400:] %= 2
    rewards = x[:, 0] * (actions == 1) - (actions == 2) + 0.1 * random.normal(size=600)
    fit = fitted_q(one_step(x[:400], actions[:400], rewards[:400]), basis="linear", resamples=0)
    value = evaluate(one_step(x, actions, rewards), fit, basis="linear")
    assert "are left out" in value.settings["own log"]
    assert holds(value, (2 * np.pi) ** -0.5)


@pytest.mark.parametrize("paired", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_simulators_policy_reads_a_log_of_its_features_or_of_its_states(paired):
    def draw(key):
        return jax.random.normal(key, (2,))

    def step(key, x, action):
        return x, x[0] * (2 * action - 1), True

    mirrored = {"features": lambda x, a: -x * (2 * a - 1)} if paired else {}
    mirrored = mirrored or {"state_features": lambda x: -x}
    env = jsr.envs.from_functions(
        draw, step, num_actions=2, horizon=1, feature_names=["u", "v"], **mirrored
    )
    fit = jsr.estimate_return(env, jsr.agents.RidgeFQI(200), 201, 1, record="policy").policy(0)
    log = jsr.offline.collect(env, ROWS)
    states = log.states[:, :2] * (1 if paired else -1)
    for same in log, one_step(states, log.actions, log.rewards, names=["x", "y"]):
        assert evaluate(same, fit, basis="linear").mean == pytest.approx(0.8, abs=0.08)  # E|x|
    if not paired:
        with pytest.raises(ValueError, match="could be the simulator's states or"):
            evaluate(one_step(states, log.actions, log.rewards), fit)


@pytest.mark.parametrize("effects", [{"a": 0, "b": 10}, {"a": 0, "b": 10, "c": -20}])
def test_a_categorys_slope_compares_two_states_that_exist(effects):
    random, states, noise = normal(0)
    chances = [0.55, 0.45] if len(effects) == 2 else [0.4, 0.35, 0.25]
    plans = pd.Series(random.choice(list(effects), ROWS, p=chances))
    frame = pd.DataFrame({"x": states[:, 0], "plan": plans, "action": states[:, 1] > 0})
    rewards = plans.map(effects) + 5 * abs(frame.x) + frame.x + noise
    fit = fitted_q(load(frame.assign(reward=rewards), terminated=True), horizon=1, resamples=0)
    true = {"plan=a": -10, "plan=b": 10, "plan=c": -20}
    slopes = fit.table().drop("x")
    assert fit.basis and len(slopes) >= len(effects) - 1
    for name, row in slopes.iterrows():
        np.testing.assert_allclose(row, true[name], atol=1)

    np.testing.assert_array_equal(fit.q_values(frame[:3].to_dict("list")), fit.q_values(frame[:3]))
    assert fit.q_values({"plan": "b", "x": 1.0}) == pytest.approx(16, abs=1)
    with pytest.raises(ValueError, match=r"one value or n .* plan \[1\], x \[2\]"):
        fit.act({"plan": "b", "x": [1.0, 2.0]})


def test_a_policy_may_name_its_actions():
    _, states, noise = normal(0)
    actions = np.where(states[:, 1] > 0, "wait", "call")
    log = one_step(states, actions, (actions == "call") * states[:, 0] + noise)
    named, numbered = (
        evaluate(log, policy, horizon=1, basis="linear")
        for policy in (
            lambda x: np.where(x[:, 1] > 0, "wait", "call"),
            lambda x: np.eye(2)[(x[:, 1] > 0).astype(int)],
        )
    )
    assert named.mean == numbered.mean and holds(named, 0)
    with pytest.raises(ValueError, match=r"actions \(call, wait\), got 'Call'"):
        evaluate(log, lambda x: ["Call"] * len(x), horizon=1)


def test_a_fit_acts_on_a_dictionary_that_holds_a_vector():
    _, states, noise = normal(0)
    states, actions = states[:, :3], states[:, 3] > 0
    rewards = actions * (states @ [1, 2, 3]) + noise
    log = one_step(states, actions, rewards, names=["at[0]", "at[1]", "speed"])
    fit = fitted_q(log, horizon=1, basis="linear", resamples=0)
    for rows in states[:2], states[0]:
        named = {"speed": rows[..., 2], "at": rows[..., :2]}
        np.testing.assert_array_equal(fit.q_values(named), fit.q_values(rows))
