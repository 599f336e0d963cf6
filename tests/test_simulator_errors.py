"""Each fault of a user's simulator gets one message that names the function."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparserl as jsr
from jsparserl.agents import PSRL, UCBVI, LassoFQI, OracleFQI, QLearningUCB, Uniform
from jsparserl.runs.evaluation.optimum import checked_optimal_value

DRAWS = np.random.default_rng(0)


def step(key, x, action):
    """Action 1 pays x, and action 0 nothing."""
    return jax.random.uniform(key, minval=-1.0), action * x, False


def optimal_q(stage, x):
    return jnp.array([0, x]) + 0.25 * (2 - stage)


def build(**changes):
    parts = {
        "reset": lambda key: jax.random.uniform(key, minval=-1.0),
        "step": step,
        "features": lambda x, action: jnp.array([1, action * x]),
        "num_actions": 2,
        "horizon": 3,
    }
    return jsr.envs.from_functions(**parts | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reset": lambda: 0.0}, r"reset must work as reset\(key\)"),
        ({"reset": 0.0}, "reset must be a function"),
        (
            {"step": lambda x, action: (x, 0.0, False)},
            r"step must work as step\(key, state, action",
        ),
        ({"step": lambda key, x, a: (x, 0.0)}, "step must return .* but gave 2 values"),
        ({"step": lambda key, x, a: (x, False, 1.0)}, "in this order"),
        ({"step": lambda key, x, a: (x[None], 0.0, False)}, "step changes the shape or type"),
        ({"step": lambda key, x, a: ((x, x), 0.0, False)}, "step changes the state's structure"),
        ({"reset": lambda key: 0}, "reset gives int32 .* step gives float32"),
        ({"step": lambda key, x, a: (x, x[None], False)}, "step, as its reward, must return one"),
        ({"step": lambda key, x, a: (np.sin(x), 0.0, False)}, "step cannot be traced.*jax.numpy"),
        ({"step": lambda key, x, a: (x if a else -x, 0.0, False)}, "step cannot be traced.*where"),
        ({"features": lambda x, a: jnp.ones((2, 3))}, r"features must return one vector.*\[2, 3\]"),
        ({"features": lambda x: x}, r"features must work as features\(state, action\)"),
        ({"state_features": lambda state: jnp.ones(2)}, "give only one of features"),
        ({"feature_names": ["a"]}, "2 entries, but there are 1 names"),
        ({"optimal_q": lambda stage, x: x}, r"optimal_q must return shape \[2\]"),
        ({"step": lambda key, x, a: (x, x > 0, -1)}, "in this order"),
        ({"step": lambda key, x, a: (x + DRAWS.normal(), x, False)}, "step .*numpy.random"),
        ({"features": lambda x, a: x * DRAWS.normal(size=3)}, "features .*numpy.random"),
        (
            {"reset": lambda key: jnp.uint8(0), "step": lambda key, x, a: (x + a, 0.0, False)},
            "reset gives uint8 .* step gives int32",
        ),
        ({"reward_range": 1.0}, r"reward_range must be \(lowest, highest\)"),
        ({"exploratory": [0.5, 0.6]}, "exploratory"),
    ],
)
def test_a_fault_in_the_shapes_is_named_at_once(changes, message):
    with pytest.raises(ValueError, match=message):
        build(**changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"step": lambda key, x, a: (x, jnp.log(x + 0.9), False)},
            "step gave a reward that is NaN",
        ),
        ({"features": lambda x, a: jnp.array([a * x, jnp.log(x + 0.9)])}, "features .* gave NaN"),
    ],
)
def test_a_nan_is_traced_to_its_function(changes, message):
    with pytest.raises(ValueError, match=message):
        jsr.estimate_return(build(**changes), LassoFQI(30), 100, 2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"optimal_q": lambda h, x: optimal_q(h + 1, x)}, "optimal_q is inconsistent.* stage 2"),
        ({"optimal_q": lambda h, x: optimal_q(h, -x)}, "optimal_q is inconsistent"),
        ({"optimal_q": lambda h, x: optimal_q(h, x) / (x > -0.9)}, "optimal_q gave NaN"),
        ({"optimal_q": optimal_q, "optimal_value": 1}, "disagrees with optimal_q"),
        ({"optimal_value": -0.2}, "optimal_value = -0.2 cannot be right"),
        ({}, "estimate_return"),
    ],
)
def test_a_wrong_optimum_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        jsr.estimate_regret(build(**changes), Uniform(), 100, 2)


def test_a_right_optimum_passes():
    result = jsr.estimate_regret(build(optimal_q=optimal_q, optimal_value=0.75), Uniform(), 100, 8)
    assert result.final.mean() == pytest.approx(75, rel=0.05)


@pytest.mark.parametrize("agent", [UCBVI(), PSRL(), QLearningUCB(), OracleFQI()], ids=repr)
def test_a_learner_that_needs_a_table_is_refused_by_name(agent):
    with pytest.raises(ValueError, match=f"{type(agent).__name__} .*simulator"):
        jsr.estimate_return(build(), agent, 100, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jsr.estimate_regret(step, Uniform()), "from_functions"),
        (lambda: jsr.estimate_regret(lambda key: 0.0, Uniform()), "from_functions"),
        (lambda: jsr.optimal_value(build()), "estimate_return"),
        (lambda: jsr.estimate_return(build(), Uniform(), record="policy"), "needs SparseQ"),
        (lambda: jsr.estimate_return(build(), LassoFQI(3e12), 1e13), "lower explore_episodes"),
        (lambda: jsr.estimate_regret(jsr.envs.chain(), Uniform(), rollouts=8), "exactly"),
        (lambda: jsr.rollout(0, build(), np.ones((3, 2))), "policies.greedy"),
        (lambda: jsr.rollout(0, build(), lambda stage, x: jnp.ones(3)), "2 probabilities"),
    ],
)
def test_a_wrong_call_says_what_to_do(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_long_horizon_does_not_hide_a_wrong_q():
    def walk(best):
        return build(
            step=lambda key, x, a: (x, 1 + 0.05 * a, False),
            optimal_q=lambda stage, x: 1.05 * (199 - stage) + 1 + 0.05 * (jnp.arange(2) == best),
            horizon=200,
        )

    assert checked_optimal_value(walk(best=1)) == pytest.approx(210)
    with pytest.raises(ValueError, match="optimal_q is inconsistent"):
        checked_optimal_value(walk(best=0))


def test_a_rare_termination_does_not_refuse_a_right_q():
    stays = 1 - 2e-4
    env = build(
        step=lambda key, x, a: (x, 1.0, jax.random.uniform(key) > stays),
        optimal_q=lambda stage, x: jnp.ones(2) * jnp.expm1((200 - stage) * np.log(stays)) / -2e-4,
        horizon=200,
    )
    assert checked_optimal_value(env) == pytest.approx(np.sum(stays ** np.arange(200)))


def test_a_reward_range_is_tested_on_the_means():
    assert np.isnan(checked_optimal_value(build(reward_range=(0, 0))))  # x is noise around 0
    with pytest.raises(ValueError, match=r"reward_range = .* cannot be right: action 0 earns 0"):
        checked_optimal_value(build(reward_range=(0.5, 1)))


def test_an_optimal_value_that_the_learner_beats_is_named():
    with pytest.warns(UserWarning, match=r"optimal_value = 0\.4 is too low.* earning 0\.7"):
        jsr.estimate_regret(build(optimal_value=0.4), LassoFQI(300), 1000, 16)


def test_a_fixed_dtype_works_in_a_run_that_needs_float64():
    def reset(key):
        return jax.lax.cond(key is None, lambda: jnp.float32(0), lambda: jax.random.uniform(key))

    result = jsr.estimate_return(build(reset=reset), Uniform(), 10**9, 2)
    assert result.settings["precision"] == "float64"
    assert np.isfinite(result.mean)
