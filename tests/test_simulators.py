"""Simulators against tables, quadrature and an independent learner."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import jsparserl as jsr
from benchmarks import numpy_simulator
from jsparserl.agents import FQI, Agent, AnytimeLassoFQI, LassoFQI, Needs, RidgeFQI, Uniform
from jsparserl.common.cosine import cos_of_turns
from jsparserl.common.pytree import enable_x64
from jsparserl.core.planning import exact_optimum
from jsparserl.runs.job import Job

TABLE = jsr.envs.random_sparse(4, 3, 8, 3, 2, seed=1)


def wrapped(mdp, **options):
    """A table as functions."""
    moves, rewards, features = map(jnp.asarray, (mdp.transitions, mdp.rewards, mdp.features))
    q, values = [], np.zeros(mdp.num_states)
    for _ in range(mdp.horizon):
        q.insert(0, mdp.rewards + np.asarray(mdp.transitions) @ values)
        values = q[0].max(axis=1)
    return jsr.envs.from_functions(
        lambda key: jax.random.categorical(key, jnp.log(mdp.initial)),
        lambda key, x, a: (jax.random.categorical(key, jnp.log(moves[x, a])), rewards[x, a], False),
        lambda x, a: features[x, a],
        num_actions=mdp.num_actions,
        horizon=mdp.horizon,
        **{"optimal_q": lambda h, x: jnp.asarray(np.array(q))[h, x]} | options,
    )


def corridor(pay=-1.0, **options):
    """Action 1 moves right, and the episode ends at position 2. Each step pays `pay`."""

    def step(key, state, action):
        position = state["position"] + action
        return {"position": position, "key": key}, pay, position == 2

    return jsr.envs.from_functions(
        lambda key: {"position": 0, "key": key},
        step,
        state_features=lambda state: jnp.array([state["position"]]),
        num_actions=2,
        horizon=4,
        **options,
    )


def agree(first, second, slack=0.0):
    error = np.hypot(scipy.stats.sem(first), scipy.stats.sem(second))
    return abs(np.mean(first) - np.mean(second)) < 4 * error + slack


def test_a_wrapped_table_has_the_tables_distribution_of_regret():
    agent, options = LassoFQI(20, lam=0.05), {"record": "gap", "batch_size": 128}
    hidden = jsr.envs.with_unknown_rewards(TABLE, noise=0.0)
    exact = jsr.estimate_regret(hidden, agent, 200, 512, **options)
    rolled = jsr.estimate_regret(wrapped(TABLE), agent, 200, 512, **options)
    assert rolled.settings["evaluation"] == "gaps"
    assert rolled.optimal_value == pytest.approx(exact_optimum(TABLE).value, abs=0.01)
    assert agree(exact.final, rolled.final)
    assert np.std(rolled.final) == pytest.approx(np.std(exact.final), rel=0.15)
    assert agree(exact.records["gap"] == 0, rolled.records["gap"] == 0)
    assert exact.records["gap"].std() > 0.02  # so the learner's errors are what was compared


@pytest.mark.parametrize("method", ["gaps", "returns"])
def test_the_variance_of_rollouts_is_all_that_a_fixed_policy_has(method):
    best = float(jsr.optimal_value(TABLE))
    given = {"optimal_q": None, "optimal_value": best} if method == "returns" else {}
    result = jsr.estimate_regret(wrapped(TABLE, **given), Uniform(), 10**9, 512, rollouts=16)
    gap = best - float(jsr.policy_value(TABLE, jsr.policies.uniform(TABLE)))
    assert result.settings["evaluation"] == method
    assert abs(result.final.mean() - 1e9 * gap) < 4 * scipy.stats.sem(result.final)
    noise = result.records["evaluation_variance"].mean()
    assert noise == pytest.approx(result.final.var(), rel=0.25)


def test_a_tables_return_is_exact():
    value = float(jsr.policy_value(TABLE, jsr.policies.uniform(TABLE)))
    result = jsr.estimate_return(TABLE, Uniform(), 100, 2, checkpoints=[10])
    np.testing.assert_allclose(result.curve, [[10 * value, 100 * value]] * 2, rtol=1e-5)


@pytest.fixture(scope="module")
def waves():
    env = jsr.envs.continuous_sparse(4, 96, 3, 3)
    result = jsr.estimate_regret(env, LassoFQI(150), 1000, 192, record=("weights", "gap"))
    return env, numpy_simulator.Instance.of(env), result


def test_rollouts_agree_with_quadrature(waves):
    env, instance, result = waves
    best = instance.backward()[1]
    assert float(env.optimal_value) == pytest.approx(best, abs=1e-6)

    def exact_gap(weights):
        def rule(stage, x):
            used = np.flatnonzero(weights[stage])
            q = instance.q(x, used, weights[stage][used])
            tied = q == q.max(axis=1, keepdims=True)
            return tied / tied.sum(axis=1, keepdims=True)

        return best - instance.backward(rule, nodes=2000)[1]

    exact = np.array([exact_gap(weights) for weights in result.records["weights"][:48]])
    errors = result.records["gap"][:48] - exact
    assert abs(errors.mean()) < 4 * scipy.stats.sem(errors)
    assert errors.std() < exact.std() / 3


def test_the_whole_run_agrees_with_a_numpy_learner(waves):
    _, instance, result = waves
    settings = instance, instance.backward()[0], numpy_simulator.scikit_learn, 150, 1000
    theirs = np.array([numpy_simulator.run(seed, *settings)[0] for seed in range(192)])
    assert scipy.stats.ks_2samp(result.final, theirs).pvalue > 0.01
    assert agree(result.final, theirs)
    assert not result.unconverged.any()


def test_a_seed_has_the_same_dynamics_at_every_dimension():
    small, large = (jsr.envs.continuous_sparse(dim=dim, seed=3) for dim in (8, 300))
    assert small.optimal_value == large.optimal_value
    assert large.support.sum() == 5
    assert small.optimal_value != jsr.envs.continuous_sparse(dim=8).optimal_value


def test_the_chain_moves_as_its_q_says():
    env = jsr.envs.noisy_chain(5, 3)
    keys = jax.random.split(jax.random.key(0), 4000)
    played = jax.vmap(lambda key: jsr.rollout(key, env, jsr.policies.optimal(env)))(keys)
    assert agree(played.rewards.sum(axis=1), [float(env.optimal_value)] * 2)
    moves, inside = np.diff(played.states.position), abs(played.states.position[:, :-1] - 9.5) < 9
    assert np.mean((moves == 2 * played.actions - 1)[inside]) == pytest.approx(0.9, abs=0.01)
    assert env.feature_names[:2] == ("intercept | action 0", "bump 0 | action 0")


def test_an_episode_stops_where_it_terminates():
    env, key = corridor(), jax.random.key(0)
    episode = jsr.rollout(key, env, lambda stage, state: 1)
    assert episode.states["position"].tolist() == [0, 1, 2, 2, 2]
    assert episode.rewards.tolist() == [-1, -1, 0, 0]
    assert episode.terminated.tolist() == [False, True, True, True]

    state, dones = jsr.reset(key, env), []
    for action in (0, 0, 0, 0):
        state, _, done = jsr.step(key, env, state, action)
        dones.append(bool(done))
    assert dones == [False, False, False, True] and not state.terminated
    assert np.isnan(jsr.step(key, env, state, 2)[1])


def test_values_stop_at_a_termination_and_not_at_the_horizon():
    env, agent = corridor(), FQI(64, regressor="least-squares", pool=True)
    result = jsr.estimate_return(env, agent, 100, 2, record=("weights", "gap"))
    weights = result.records["weights"][0]
    q = [[env.actions.q_values(w, {"position": x}) for x in (0, 1)] for w in weights]
    expected = [[[-3, -2], [-2, -1]]] * 2 + [[[-2, -2], [-2, -1]], [[-1, -1], [-1, -1]]]
    np.testing.assert_allclose(q, expected, atol=1e-4)
    assert result.records["gap"].tolist() == [-2, -2]
    assert jsr.rollout(jax.random.key(1), env, jsr.policies.greedy(env, weights))[2].sum() == -2


def test_a_long_horizon_is_pooled_and_explores_no_longer_than_asked():
    known = corridor().known.replace(horizon=200)
    assert LassoFQI(250, pool=False).prepare(known, {}, 1000).explore_episodes == 400
    assert LassoFQI(250).prepare(known, {}, 1000).explore_episodes == 250
    assert LassoFQI(251, pool=True).prepare(TABLE.known, {}, 1000).explore_episodes == 252


class Stubborn(Agent):
    """Tries each action for 10 episodes, and repeats the one that earned more."""

    def needs(self, known, episodes):
        return Needs(phases=3, data="episodes", longest=10)

    def init(self, key, known, oracles, episodes):
        return jnp.zeros(2), jnp.int32(0)

    def plan(self, key, state):
        earned, phase = state
        return lambda stage, x: jnp.where(phase < 2, phase, jnp.argmax(earned)), 10

    def update(self, key, state, data):
        return state[0].at[state[1]].set(data.rewards.sum()), state[1] + 1


def test_a_users_agent_plays_a_function():
    env = corridor(optimal_value=-2)
    jsr.check_agent(Stubborn(), env)
    result = jsr.estimate_regret(env, Stubborn(), 100, 2, checkpoints=[10, 20])
    assert result.curve.tolist() == [[20, 20, 20]] * 2


def test_check_agent_examines_a_functions_answers():
    class Greedy(Stubborn):
        def plan(self, key, state):
            return lambda stage, x: jnp.ones(2) / jnp.where(stage < 1, 2, 1), 10

    with pytest.raises(ValueError, match=r"Greedy\.plan.*not a distribution at stage 1"):
        jsr.check_agent(Greedy(), corridor())


def test_numpy_constants_follow_the_precision_and_edits():
    pay = np.array([1 + 1e-9])
    env = jsr.envs.from_functions(
        lambda key: 0.0,
        jax.jit(lambda key, x, a: (x, (pay * (1 + x)).sum(), False)),
        lambda x, a: pay * (1 + x),
        num_actions=1,
        horizon=1,
    )

    def mean(precision):
        return jsr.estimate_return(env, Uniform(), 1, 1, precision=precision).mean

    assert mean("float32") == 1
    assert mean("float64") == pytest.approx(1 + 1e-9, abs=1e-12)
    pay[0] = 3
    assert mean("float32") == 3


def test_a_global_that_changes_is_seen():
    pay = [1.0]
    env = jsr.envs.from_functions(
        lambda key: 0.0,
        lambda key, x, a: (x, pay[0], False),
        lambda x, a: jnp.ones(1),
        num_actions=1,
        horizon=1,
    )
    results = []
    for pay[0] in (1.0, 2.0):
        results.append(jsr.estimate_return(env, Uniform(), 10, 2))
        assert results[-1].final[0] == 10 * pay[0]
        assert jsr.rollout(jax.random.key(0), env, [1.0]).rewards[0] == pay[0]
    assert results[0].settings["fingerprint"] != results[1].settings["fingerprint"]


def test_a_global_is_seen_inside_a_branch_and_a_jit():
    paid = [1.0]

    def branch(x):
        return paid[0] + x

    inner = jax.jit(branch)
    env = jsr.envs.from_functions(
        lambda key: 0.0,
        lambda key, x, a: (x, jax.lax.cond(x < 5, branch, jnp.sin, x) + inner(x), False),
        lambda x, a: jnp.ones(1),
        num_actions=2,
        horizon=3,
    )
    assert jsr.estimate_return(env, Uniform(), 1, 2).mean == 6
    paid[0] = 2.0
    assert jsr.estimate_return(env, Uniform(), 1, 2).mean == 12


def test_a_step_that_edits_its_dictionary_leaves_the_callers_alone():
    def step(key, state, action):
        state["x"] += 1
        return state, 0.0, True

    env = jsr.envs.from_functions(
        lambda key: {"x": 0}, step, lambda x, a: jnp.ones(1), num_actions=1, horizon=3
    )
    key = jax.random.key(0)
    first = env.reset(key)
    third = env.step(key, env.step(key, first, 0)[0], 0)[0]
    assert (first.state["x"], third.state["x"]) == (0, 1)


def test_a_terminal_state_needs_no_features():
    env = jsr.envs.from_functions(
        lambda key: 1.0,
        lambda key, x, a: (x - 2.0 * a, 1.0 * a, a == 1),
        state_features=lambda x: jnp.log(x)[None],
        num_actions=2,
        horizon=3,
        optimal_q=lambda stage, x: jnp.array([stage < 2, 1.0]),
    )
    assert (jsr.estimate_regret(env, RidgeFQI(150), 1000, 2).per_episode[:, -1] == 0).all()


def test_the_loop_is_traced_again_only_when_a_function_changed():
    traces, table, share = [], np.ones(5000), [0.0]

    def step(key, x, action):
        traces.append(x)
        return x, action * jnp.asarray(table)[x], False

    env = jsr.envs.from_functions(
        lambda key: 2500,
        step,
        lambda x, a: jnp.ones(1),
        num_actions=2,
        horizon=1,
        exploratory=lambda stage, x: jnp.array([share[0], 1 - share[0]]),
    )

    def first_return():
        traces.clear()
        result = jsr.estimate_return(env, RidgeFQI(4), 8, 2, checkpoints=[4])
        return result.curve[0, 0] / 4, len(traces)

    (first, many), (second, few) = first_return(), first_return()
    assert first == second == 1
    assert few < many
    table[2500] = 3
    assert first_return() == (3, many)
    share[0] = 1.0
    assert first_return() == (0, many)


@pytest.mark.parametrize("place", ["step", "branch", "jitted"])
def test_large_constants_are_part_of_a_simulators_identity(place):
    def identities(last):
        table = jnp.ones(5000).at[-1].set(last)
        keys = jax.random.split(jax.random.key(0), 500)
        reward = {
            "step": lambda x: table[x] + jax.random.uniform(keys[x]),
            "branch": lambda x: jax.lax.cond(x > 0, lambda: table[x], lambda: 0.0),
            "jitted": jax.jit(lambda x: table[x]),
        }[place]
        env = jsr.envs.from_functions(
            lambda key: 7,
            lambda key, x, action: (x, reward(x), False),
            lambda x, action: jnp.ones(1),
            num_actions=2,
            horizon=1,
        )
        job = Job.create(env, jsr.agents.Uniform(), 8, 2, metric="return")
        return job.settings["fingerprint"], job.digest

    first, again, other = identities(1.0), identities(1.0), identities(2.0)
    assert first == again
    assert first[0] != other[0] and first[1] != other[1]


def test_the_pure_function_gives_the_same_run(waves):
    env, _, result = waves
    run = jsr.regret_function(env, LassoFQI(150), 1000)
    key = jax.random.fold_in(jax.random.key(0), 5)
    assert jax.jit(lambda env: run(key, env=env).final)(env) == pytest.approx(result.final[5], 1e-4)


@pytest.mark.parametrize("x64", [False, True])
def test_the_cosine_is_exact_to_rounding(x64):
    turns = np.linspace(-40, 40, 100_001).astype(np.float64 if x64 else np.float32)
    with enable_x64(x64):
        error = np.asarray(cos_of_turns(turns)) - np.cos(2 * np.pi * (turns.astype(float) % 1))
    assert np.abs(error).max() < 8 * np.finfo(turns.dtype).eps


def test_a_users_sine_is_left_as_it_is():
    env = jsr.envs.from_functions(
        lambda key: 3e7,
        lambda key, x, a: (x, 0.0, False),
        lambda x, a: jnp.sin(x)[None],
        num_actions=2,
        horizon=1,
    )
    assert env.actions.feature(np.float32(3e7), 0)[0] == pytest.approx(np.sin(3e7), abs=1e-6)


def ridge_function(X, y, weights):
    weighted = X * weights[:, None]
    return jnp.linalg.solve(weighted.T @ X + jnp.eye(X.shape[1]), weighted.T @ y)


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent",
    [
        RidgeFQI(600),
        FQI(600, regressor="elastic-net"),
        FQI(600, regressor=ridge_function),
        LassoFQI(600, refit=True),
        jsr.agents.OracleFQI(600),
        AnytimeLassoFQI(),
    ],
    ids=repr,
)
def test_every_fitted_q_learner_learns(agent):
    env = jsr.envs.continuous_sparse(4, 16, 3, 3)
    result = jsr.estimate_regret(env, agent, 5000, 8, record="gap")
    assert (
        result.records["gap"].mean() < jsr.estimate_regret(env, Uniform(), 1, 8).final.mean() / 10
    )


@pytest.mark.slow
@pytest.mark.parametrize("agent", [LassoFQI(30), RidgeFQI(30), AnytimeLassoFQI()], ids=repr)
def test_defaults_do_not_depend_on_the_rewards_units(agent):
    base = jsr.envs.continuous_sparse(4, 16, 3, 3)

    def run(scale, origin):
        def step(key, x, action):
            following, reward, terminated = base.transition(key, x, action)
            return following, origin + scale * reward, terminated

        parts = base.first_state, step, base.actions.function
        env = jsr.envs.from_functions(*parts, num_actions=4, horizon=3)
        result = jsr.estimate_return(env, agent, 100, 16, precision="float64")
        return (result.final - 300 * origin) / scale

    np.testing.assert_allclose(run(1e-3, -5.0), run(1.0, 0.0), rtol=2e-3)


@pytest.mark.slow
def test_the_lasso_barely_notices_the_dimension():
    small, large = (
        jsr.estimate_regret(jsr.envs.continuous_sparse(dim=dim), LassoFQI(), num_seeds=16)
        for dim in (64, 2048)
    )
    assert large.final.mean() < 2 * small.final.mean()


@pytest.mark.slow
def test_the_noisy_chain_is_learned_from_20000_transitions():
    gaps = [
        jsr.estimate_regret(jsr.envs.noisy_chain(), agent, 2000, 8, record="gap").records["gap"]
        for agent in (Uniform(), LassoFQI(1000))
    ]
    assert gaps[1].mean() < gaps[0].mean() / 10
