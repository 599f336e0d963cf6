"""Returns and simulators in results, files, studies, the command line and Gymnasium."""

import dataclasses
import json

import gymnasium
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from gymnasium.utils.env_checker import check_env
from scipy import stats

import jsparserl as jsr
from jsparserl.runs.results import plots
from jsparserl.studies import catalog
from tests.test_cli import command

# Action 1 pays 1 more than action 0, and a step from x = 2 terminates.
WALK = """
import jax, jax.numpy as jnp, jsparserl as jsr

def step(key, state, action):
    return {"x": state["x"] + action}, action - 2 + NOISE * jax.random.normal(key), state["x"] == 2

def make(horizon=3):
    return jsr.envs.from_functions(
        lambda key: {"x": 0.0}, step, num_actions=2, horizon=horizon,
        state_features=jsr.features.join(lambda state: state["x"]),
    )

class Fixed(jsr.agents.Uniform):
    def __init__(self, right=0.5):
        object.__setattr__(self, "right", right)

    def plan(self, key, state):
        return jnp.array([1 - self.right, self.right]), 0

NOISE = 0.5
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("walk")
    (folder / "short_walk.py").write_text(WALK)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        yield folder
    plt.close("all")


@pytest.fixture(scope="module")
def walk(folder):
    return catalog.environment_factory("short_walk:make")


def result_of(finals, **settings):
    """A stored result with other numbers."""
    stored = jsr.load_result(__file__.replace("test_returns.py", "fixtures/result_v1.nc"))
    return dataclasses.replace(
        stored,
        checkpoints=np.array([2, 10]),
        curve=np.outer(finals, [0.6, 1]),
        unconverged=np.zeros(len(finals), int),
        optimal_value=np.nan,
        records={},
        settings=stored.settings | settings,
    )


@pytest.mark.parametrize("settings", [{"metric": "return"}, {"evaluation": "returns"}])
def test_only_a_regret_that_cannot_be_negative_is_cut_at_zero(settings):
    finals = [0, 1, 9, 10]
    signed, cut = result_of(finals, **settings), result_of(finals, evaluation="gaps")
    student = stats.ttest_1samp(finals, 0).confidence_interval()
    assert signed.summary()["interval"] == pytest.approx(student) and student.low < 0
    assert cut.summary()["interval"] == pytest.approx([0, student.high])
    for result, low in ((signed, student.low), (cut, 0)):
        band = result.plot(per_episode=False).collections[0].get_paths()[0].vertices
        assert band[:, 1].min() == pytest.approx(low)
    plt.close("all")


def test_a_return_is_called_one_and_never_mixed_with_a_regret(tmp_path):
    gained, lost = result_of([-10, -30], metric="return"), result_of([10, 30])
    gained.save(tmp_path / "r.nc")
    assert "regret" not in xr.load_dataset(tmp_path / "r.nc")
    again = jsr.load_result(tmp_path / "r.nc")
    assert (again.metric, again.mean, lost.metric) == ("return", -20, "regret")
    assert "regret" not in repr(again) + again._repr_html_() and "nan" not in repr(again)
    json.dumps(again.summary(), allow_nan=False)
    ax = again.plot(log=True)
    assert (ax.get_ylabel(), ax.get_yscale()) == ("return per episode", "linear")
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[1, -6], [2, -6], [2, -1], [10, -1]])
    with pytest.raises(ValueError, match="cannot be compared"):
        gained.difference(lost)
    with pytest.raises(ValueError, match="cannot share its axes"):
        lost.plot(gained.plot())
    plt.close("all")


def test_the_share_of_evaluation_noise():
    result = result_of([1, 3, 5], evaluation="gaps")
    result.records["evaluation_variance"] = np.array([0, 1, 2])
    assert result.evaluation_share == result.summary()["evaluation_share"] == 1 / 4
    assert "gaps; their noise is 25%" in repr(result)
    assert result_of([1, 3]).summary()["evaluation"] == "exact"


STUDY = {
    "metric": "return",
    "environment": "short_walk:make",
    "agents": [{"name": "short_walk:Fixed", "tune": {"right": [0.5, 1.0, 0.0]}}],
    "episodes": 100,
    "num_seeds": 64,
    "rollouts": 8,
}


@pytest.mark.slow
def test_a_study_tunes_for_the_most_return_and_resumes(folder):
    study = jsr.sweep(STUDY, "out")
    np.testing.assert_allclose(study.tuning["mean"], [-450, -300, -600], atol=15)
    [row] = study.summary().to_dict("records")
    assert row["tuned"] == "right=1" and row["mean"] == pytest.approx(-300, abs=15)  # 4 errors
    # The policy is fixed, so the rollouts are all of the noise: 3 steps, 8 times.
    table = study.table()
    assert table["record_evaluation_variance"].mean() == pytest.approx(100**2 * 0.75 / 8, rel=0.2)
    assert row["evaluation_share"] > 0.7 and table["return"].mean() == pytest.approx(row["mean"])
    assert "regret" not in repr(study) and (folder / "out/return.png").exists()
    assert jsr.studies.load_study("out").plot().get_ylabel() == "return per episode"
    assert command("plot out --cumulative").exit_code == 0
    assert jsr.sweep(STUDY, "out").dataset.attrs["computed_batches"] == 0
    with pytest.warns(match="failed"), pytest.raises(ValueError, match='metric = "return"'):
        jsr.sweep(STUDY, metric="regret")


@pytest.mark.slow
def test_other_rollouts_or_an_edited_simulator_reuse_nothing(walk, monkeypatch):
    study = STUDY | {"agents": "uniform"}
    jsr.sweep(study, "edits")
    assert jsr.sweep(study, "edits", rollouts=4).dataset.attrs["reused_batches"] == 0
    monkeypatch.setitem(walk.__globals__, "NOISE", 0.0)
    assert jsr.sweep(study, "edits").dataset.attrs["reused_batches"] == 0


def test_the_commands_take_a_simulator(folder):
    line = "run --env short_walk:make --agent uniform --episodes 100 --num-seeds 64 --rollouts 8"
    printed = json.loads(command(line + " --json").stdout)
    assert (printed["metric"], printed["rollouts"], printed["optimal_value"]) == ("return", 8, None)
    assert printed["mean"] == pytest.approx(-450, abs=15)
    assert command("plot run.nc --per-episode").exit_code == 0
    facts = json.loads(command("inspect short_walk:make --json").stdout)
    assert facts["uniform_value"] == pytest.approx(-4.5, abs=4 * facts["standard_error"])
    assert facts["terminated"] == pytest.approx(1 / 4, abs=0.01)
    assert facts["feature_names"][1] == "lambda[0] | action 0"
    for line in ("run --env short_walk:step", "inspect short_walk:step"):
        assert "from_functions" in command(line).stderr


def test_a_first_run_shows_the_learning_and_keeps_the_policy(folder, walk, monkeypatch):
    figures = []
    monkeypatch.setattr(plots, "save_figure", lambda path, figure: figures.append(figure))
    line = "run --env short_walk:make --agent ridge-fqi -a pool=true -a explore_episodes=101"
    assert command(line + " --episodes 1000 --record weights --out ridge.nc").exit_code == 0
    result = jsr.load_result("ridge.nc")
    assert result.num_seeds == 32
    learner, uniform = figures[0].axes[0].lines
    assert uniform.get_label() == "uniform play"
    np.testing.assert_allclose(uniform.get_ydata(), -4.5, atol=0.1)
    episodes, returns = learner.get_xydata().T
    np.testing.assert_allclose(returns[episodes == 101], [-4.5, -3], atol=0.1)
    policy = jsr.policies.greedy(walk(), result.records["weights"][0])
    assert policy(0, {"x": 0.0}).tolist() == [0, 1]
    assert "short_walk.py:make" in command("run --env short_walk.py").stderr


def test_gymnasium_keeps_termination_and_truncation_apart(walk):
    env = jsr.interop.to_gymnasium(walk(), with_time=True)
    check_env(env)
    for action, last in ((1, (True, False)), (0, (False, True))):
        env.reset()
        steps = [env.step(action) for _ in range(3)]
        assert [step[2:4] for step in steps] == [(False, False), (False, False), last]
        assert steps[-1][0].tolist() == [3 * action, 1] and env.state["x"] == 3 * action
        with pytest.raises(ValueError, match="call reset"):
            env.step(0)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_copies_of_a_simulator_restart_as_gymnasiums_own_do(walk, mode):
    single = jsr.interop.to_gymnasium(walk(5), observation="features", with_time=True)
    ours = gymnasium.make_vec(single.spec, 2, autoreset_mode=mode)
    theirs = gymnasium.make_vec(single.spec, 2, "sync", {"autoreset_mode": mode})
    np.testing.assert_array_equal(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
    for actions in np.random.default_rng(0).integers(2, size=(30, 2)):
        mine, wanted = ours.step(actions), theirs.step(actions)
        for place in (0, 2, 3):
            np.testing.assert_array_equal(mine[place], wanted[place])
        assert ((mine[1] == 0) == (wanted[1] == 0)).all()
        assert str(mine[4].get("final_obs")) == str(wanted[4].get("final_obs"))
