import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from scipy import stats

import jsparserl as jsr
from jsparserl.interop import policy_table, to_gymnasium, to_gymnasium_vector
from tests import interop_cases as cases
from tests.interop_cases import HORIZON, VIEWS, ragged


@pytest.mark.parametrize("view", VIEWS, ids=str)
def test_check_env_passes(view):
    lake = jsr.envs.from_gymnasium("FrozenLake-v1", horizon=5)
    single = jsr.envs.from_arrays([[[1]]], rewards=[2], horizon=1, features=[[[0]]])
    for mdp in (ragged(), ragged(horizon=1), lake, single):
        check_env(to_gymnasium(mdp, **view))


@pytest.mark.parametrize("view", VIEWS, ids=str)
def test_an_episode_shows_its_states_and_terminates_at_the_horizon(view):
    env = to_gymnasium(ragged(), **view)
    seen, info = env.reset(seed=1)
    for time in range(HORIZON):
        state = info["state"]
        np.testing.assert_allclose(seen, cases.expected_observation(state, time, **view), 1e-6)
        np.testing.assert_array_equal(info["action_mask"], cases.AVAILABLE[state])
        action = env.action_space.sample(mask=info["action_mask"])
        seen, reward, terminated, truncated, info = env.step(action)
        assert reward == cases.REWARDS[state, action, info["state"]]
        assert (terminated, truncated, info["time"]) == (time == HORIZON - 1, False, time + 1)
        assert seen in env.observation_space
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)


def test_single_returns_have_the_exact_mean_with_missing_actions():
    env, returns = to_gymnasium(ragged()), []
    env.reset(seed=0)
    for _ in range(1500):
        env.reset()
        returns.append(sum(env.step(0)[1] for _ in range(HORIZON)))
    table = policy_table(ragged(), lambda state: 0, unavailable="uniform")
    cases.assert_mean(returns, cases.value(ragged(), table))


def test_vector_steps_follow_the_table():
    copies = 60_000
    envs = to_gymnasium_vector(ragged(), copies)
    states, _ = envs.reset(seed=0)
    actions = np.arange(copies) % 3
    following = envs.step(actions)[0]
    counts = np.zeros((5, 3, 5))
    np.add.at(counts, (states, actions, following), 1)

    substitute = np.array([cases.TRANSITIONS[x, cases.AVAILABLE[x]].mean(0) for x in range(5)])
    moves = np.where(cases.AVAILABLE[..., None], cases.TRANSITIONS, substitute[:, None])
    expected = copies * cases.INITIAL[:, None, None] * moves / 3
    assert not counts[expected == 0].any()
    assert stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 1e-3


def test_frozen_lake_agrees_with_gymnasiums_own():
    mdp = jsr.envs.from_gymnasium("FrozenLake-v1", horizon=20, success_rate=0.8)
    actions = np.array([1, 2, 1, 0, 1, 0, 1, 0, 2, 1, 1, 0, 0, 2, 2, 0])  # no entry for the sink
    exact = cases.value(mdp, policy_table(mdp, actions))
    theirs = gymnasium.make_vec("FrozenLake-v1", 600, success_rate=0.8)
    for envs in (theirs, to_gymnasium_vector(mdp, 20_000)):
        states, _ = envs.reset(seed=0)
        returns, alive = np.zeros(envs.num_envs), np.ones(envs.num_envs, bool)
        for _ in range(mdp.horizon):
            states, rewards, terminated, _, _ = envs.step(np.append(actions, 0)[states])
            returns += alive * rewards
            alive &= ~terminated
        cases.assert_mean(returns, exact)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("view", VIEWS[:2] + VIEWS[-1:], ids=str)
def test_autoreset_matches_sync_vector_env(mode, view):
    ring = np.eye(4)[(np.arange(4)[:, None] + np.arange(3)) % 4]
    numbers = np.arange(12.0).reshape(4, 3)
    mdp = jsr.envs.from_arrays(ring, 1 + numbers, 3, numbers[..., None])
    ours = to_gymnasium_vector(mdp, 3, autoreset_mode=mode, **view)
    theirs = SyncVectorEnv([lambda: to_gymnasium(mdp, **view)] * 3, autoreset_mode=mode)
    assert ours.observation_space == theirs.observation_space
    assert ours.action_space == theirs.action_space

    def both(call):
        (*left, left_info), (*right, right_info) = call(ours), call(theirs)
        assert data_equivalence(left, right, exact=True)
        assert data_equivalence(_by_copy(left_info), _by_copy(right_info), exact=True)
        return left

    both(lambda envs: envs.reset(seed=0))
    for turn, actions in enumerate(np.random.default_rng(0).integers(3, size=(12, 3))):
        over = both(lambda envs, actions=actions: envs.step(actions))[2]
        mask = (over & (mode is AutoresetMode.DISABLED)) | (np.arange(3) == 2 * turn - 1)
        if mask.any():
            both(lambda envs, mask=mask: envs.reset(options={"reset_mask": mask.copy()}))


def _by_copy(info):
    """Entries count only for the copies that have them."""
    return {
        name: _by_copy(value) if isinstance(value, dict) else list(value[info[f"_{name}"]])
        for name, value in info.items()
        if not name.startswith("_")
    }


def test_gymnasiums_tools_take_the_environments():
    env = pickle.loads(pickle.dumps(to_gymnasium(ragged(), observation="one-hot")))
    batched = gymnasium.make_vec(env.spec, 4)
    assert not isinstance(batched, SyncVectorEnv)
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(batched)
    assert envs.reset(seed=0)[0].shape == (4, 5)
    steps = [envs.step(np.ones(4, np.uint8)) for _ in range(HORIZON)]
    np.testing.assert_allclose(steps[-1][4]["episode"]["r"], sum(step[1] for step in steps))


def test_seeds_decide_the_vector_draws():
    envs = to_gymnasium_vector(ragged(), 64)

    def rewards(seed):
        envs.reset(seed=seed)
        return tuple(envs.step(np.ones(64, int))[1])

    assert rewards(3) == rewards(np.int64(3)) != rewards(None) != rewards(4)
    assert rewards(list(range(64))) == rewards(np.arange(64)) != rewards(list(range(1, 65)))


def test_changing_what_was_returned_changes_nothing_inside():
    envs, twin = to_gymnasium_vector(ragged(), 8), to_gymnasium_vector(ragged(), 8)
    twin.reset(seed=0)
    seen, info = envs.reset(seed=0)
    for array in (seen, *info.values()):
        array[...] = 1
    assert data_equivalence(envs.step([1] * 8), twin.step([1] * 8), exact=True)


@pytest.mark.parametrize(
    ("action", "message"),
    [(-1, "from 0 to 2, got -1"), (3, "from 0 to 2, got 3"), (0.5, "integer"), ([0], "integer")],
)
def test_bad_actions_are_refused_and_cost_no_step(action, message):
    env, envs = to_gymnasium(ragged()), to_gymnasium_vector(ragged(), 2)
    env.reset(), envs.reset()
    with pytest.raises(ValueError, match=message):
        env.step(action)
    with pytest.raises(ValueError, match=message):
        envs.step([action, action])
    assert env.step(0)[4]["time"] == envs.step([0, 0])[4]["time"][0] == 1


def test_bad_use_is_refused():
    manual = to_gymnasium_vector(ragged(horizon=1), 2, autoreset_mode="disabled")
    for call, message in [
        (lambda: to_gymnasium("FrozenLake-v1"), "expected an MDP"),
        (lambda: to_gymnasium(jsr.envs.hard()), "needs tabular actions"),
        (lambda: to_gymnasium(ragged(), observation="one-hit"), "Did you mean 'one-hot'"),
        (lambda: to_gymnasium(ragged()).step(0), "call reset"),
        (lambda: to_gymnasium_vector(ragged(), 0), "at least 1"),
        (lambda: to_gymnasium_vector(ragged(), 10**13), "memory"),
        (lambda: to_gymnasium_vector(ragged(), 2, autoreset_mode="never"), "autoreset_mode"),
        (lambda: manual.step([0, 0]), "call reset"),
        (lambda: manual.reset(seed=[1, 2, 3]), "one number or 2"),
        (lambda: manual.reset(options={"reset_mask": [0, 1]}), "2 booleans"),
        (lambda: manual.reset(options={"reset_mask": [False, True]}), "every copy"),
        (lambda: (manual.reset(), manual.step([0, 0]), manual.step([0, 0])), "call reset"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_missing_library_gives_its_install_command():
    program = """
import sys
sys.modules.update(gymnasium=None, gymnax=None)
from jsparserl.interop import *
for make in (to_gymnasium, lambda mdp: to_gymnasium_vector(mdp, 2), to_gymnax):
    try:
        make(None)
    except ImportError as error:
        print(str(error).partition("pip install ")[2])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.split() == ['".[gymnasium]"', '".[gymnasium]"', '".[gymnax]"'], done.stderr


def test_gymnasium_may_pass_a_render_mode():
    spec = jsr.interop.to_gymnasium(jsr.envs.chain(3, 3)).spec
    assert gymnasium.make(spec, render_mode=None).reset(seed=0)[0] == 0
    assert gymnasium.make_vec(spec, 2, render_mode=None).reset(seed=0)[0].tolist() == [0, 0]
    with pytest.raises(ValueError, match="render_mode must be None"):
        gymnasium.make(spec, render_mode="human")
