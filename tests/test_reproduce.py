"""Each figure runs from its own study file, shrunk, and is held against direct runs."""

import os
import re
import time
import tomllib

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import jsparserl as jsr
from jsparserl.cli import main
from jsparserl.cli.reproduce import process_map
from jsparserl.studies.grid import make_grid
from jsparserl.studies.paper import FIGURES
from jsparserl.studies.paper.bandits import costly_information
from jsparserl.studies.paper.reproducing import reproduce, study_text
from jsparserl.studies.paper.worst_case import find_saddle
from jsparserl.studies.reading import read_spec

TINY = {"states": 2, "actions": 8, "dim": 4, "num_seeds": 8, "batch_size": 8}
OPTIONS = {"sampler": "counts", "precision": "float64", "batch_size": 8}


def shrink(folder, name, agents=None, **keys):
    """Writes the figure's study file as a user would edit it, and returns its path."""
    text = study_text(name, full=False)
    for key, value in keys.items():
        text, found = re.subn(rf"^{key} = (\[\n[^]]*\]|.*)$", f"{key} = {value}", text, flags=re.M)
        assert found
    if agents:
        text = "[[agents]]".join(text.split("[[agents]]")[: 1 + agents])
    file = folder / f"{FIGURES.index(name) + 1}-{name}.toml"
    file.write_text(text, encoding="utf-8")
    return file


def made(file):
    """The figure's table and the report."""
    report = reproduce(file.parent, file.stem).read_text(encoding="utf-8")
    return pd.read_csv(file.with_suffix(".csv"), keep_default_na=False), report


def tiny_mdp(signal, sparsity=2, horizon=3):
    return jsr.envs.random_sparse(2, 8, 4, sparsity, horizon, signal)


@pytest.fixture(scope="module")
def rate(tmp_path_factory):
    """Figure 1 on signals that are weak enough for N = 1e4 and 1e5, but not for 1e8."""
    file = shrink(
        tmp_path_factory.mktemp("figures"),
        "rate",
        agents=1,
        **TINY,
        sparsity=2,
        horizon=3,
        episodes=1e8,
        checkpoints=[1e4, 1e5, 1e8],
        signal=[1, 0.06, 0.01],
        explore_episodes=[3, 300, 9000, 3_000_000],
    )
    return file, *made(file)


@pytest.mark.parametrize("name", FIGURES)
def test_every_study_is_an_ordinary_one_in_both_sizes(name):
    default, full = (tomllib.loads(study_text(name, size)) for size in (False, True))
    specs = [read_spec(study) for study in (default, full)]
    runs = [len(make_grid(spec).cells) * spec.num_seeds * spec.instances for spec in specs]
    assert default.keys() == full.keys()
    assert runs[1] >= 16 * runs[0]


@pytest.mark.parametrize(
    ("means", "expected"),
    [
        ([[1, 2, 9], [8, 3, 1], [2, 1, 1]], (0.1, 20, "")),
        ([[1, 4, 9], [8, 3, 1], [2, 1, 1]], (1, 20, "")),
        ([[1, 2, 9], [8, 3, 1], [2, 5, 1]], (0.01, 20, "the worst signal is the grid's smallest")),
        ([[1, 2, 1], [8, 3, 2], [2, 1, 1]], (0.1, 40, "the best N1 is at the grid's edge")),
    ],
)
def test_the_saddle_is_the_least_of_the_largest_and_refuses_edges(means, expected):
    assert find_saddle(np.array(means), [1, 0.1, 0.01], [10, 20, 40]) == expected


def test_one_n1_must_serve_every_signal():
    # Each signal has an N1 that costs 1, but the learner is not told the signal.
    means = np.array([[9, 1, 5, 9], [9, 4, 1, 9], [0, 0, 0, 0]])
    assert find_saddle(means, [1, 0.1, 0.01], [1, 2, 3, 4])[:2] == (0.1, 2)


@pytest.mark.slow
def test_the_rate_is_measured_on_seeds_that_did_not_choose_it(rate):
    row = rate[1].iloc[1]
    run = {"env": tiny_mdp(row.signal), "agent": jsr.agents.LassoFQI(row.explore_episodes)}
    search = jsr.estimate_regret(**run, episodes=1e5, num_seeds=8, **OPTIONS)
    fresh = jsr.estimate_regret(**run, episodes=1e5, num_seeds=32, first_seed=8, **OPTIONS)
    assert row["search_mean"] == pytest.approx(search.mean)
    assert row["mean"] == pytest.approx(fresh.mean)
    assert fresh.mean != pytest.approx(search.mean)


@pytest.mark.slow
def test_the_report_fits_what_the_table_holds_and_names_what_it_left_out(rate):
    _, table, report = rate
    assert (table["rejected"] != "").tolist() == [False, False, True]
    slope = np.log10(table["mean"][1] / table["mean"][0])
    assert f"exponent over 10,000 to 100,000 is {slope:.3f}" in report
    assert "at N = 1e+08 (the worst signal is the grid's smallest)" in report
    assert "differs from the one that this version ships" in report


@pytest.mark.slow
def test_the_command_resumes_and_keeps_an_edited_study(rate):
    file, _, report = rate
    batches = {path: path.stat().st_mtime_ns for path in file.parent.rglob("*.npz")}
    study = file.read_bytes()
    outcome = CliRunner().invoke(main, ["reproduce", "--out", str(file.parent), "--figure", "1"])
    assert outcome.exit_code == 0, outcome.output
    assert batches == {path: path.stat().st_mtime_ns for path in file.parent.rglob("*.npz")}
    assert file.read_bytes() == study
    assert (file.parent / "report.md").read_text(encoding="utf-8") == report
    assert file.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    assert file.with_suffix(".pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(("figure", "message"), [("8", "at most 7"), ("rat", "mean 'rate'")])
def test_an_unknown_figure_is_refused_before_any_work(tmp_path, figure, message):
    arguments = ["reproduce", "--full", "--out", str(tmp_path), "--figure", f"1,{figure}"]
    outcome = CliRunner().invoke(main, arguments)
    assert (outcome.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert message in outcome.output


@pytest.mark.parametrize("edit", [{"gates": 32}, {"horizon": [3, 4]}, {"eps": '["default"]'}])
def test_other_axes_than_the_figures_are_refused_before_any_work(tmp_path, edit):
    file = shrink(tmp_path, "chicken-egg", **edit)
    with pytest.raises(ValueError, match=r"this figure needs \['gates'\]"):
        made(file)
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(
    ("function", "items", "error", "message"),
    [(os._exit, [9], OSError, "was killed"), (time.sleep, [3600, -1], ValueError, "negative")],
)
def test_a_dead_or_failing_worker_ends_the_command(function, items, error, message):
    with pytest.raises(error, match=message), process_map(side_by_side=True) as mapper:
        list(mapper(function, items))


def test_the_bandits_informative_arms_are_few_and_poor():
    bandit = costly_information(dim=8, signal=0.5)
    arms = bandit.known.features[0]
    dense, means = (arms != 0).all(axis=1), arms @ bandit.theta
    assert (dense.sum(), len(arms)) == (8, 8 + 21)
    np.testing.assert_array_equal(arms[dense].T @ arms[dense], 8 * np.eye(8))
    assert (means[dense].max(), means.max()) == (0, 1)


@pytest.mark.slow
def test_sparsity_and_horizon(tmp_path):
    grids = {"signal": [1, 0.03, 0.001], "explore_episodes": [3, 600, 90_000]}
    file = shrink(
        tmp_path, "sparsity-horizon", **TINY, **grids, episodes=1e5, sparsity=[2, 4], horizon=[3]
    )
    table, report = made(file)
    assert (
        f"at H = 3: the exponent over 2 to 4 is {np.diff(np.log2(table['mean']))[0]:.2f}" in report
    )
    assert "In H, at s = 2: no exponent" in report


@pytest.mark.slow
def test_the_printed_bound_fails_where_an_exploring_episode_costs_more_than_two(tmp_path):
    keys = TINY | {"num_seeds": 72, "episodes": [1e12, 1e13], "horizon": [8], "signal": [1e-2, 1]}
    table, report = made(shrink(tmp_path, "theorem", agents=1, **keys))
    mdp, drawn = tiny_mdp(1, horizon=8), table[table["drawn"]]
    gap = float(jsr.optimal_value(mdp) - jsr.policy_value(mdp, jsr.policies.uniform(mdp)))
    assert gap > 2
    np.testing.assert_allclose(drawn["quantile"], gap * drawn["explore_episodes"], rtol=1e-5)
    np.testing.assert_allclose(table["printed"], 2 * table["explore_episodes"], rtol=1e-6)
    assert "printed bound **fails** in 2 of 4 cells" in report
    assert "proved bound holds in 4 of 4 cells" in report


@pytest.mark.slow
def test_dimension(tmp_path):
    keys = TINY | {"dim": [4, 8], "tune": "{explore_episodes = [40, 400]}", "horizon": 2}
    table, report = made(shrink(tmp_path, "dimension", agents=2, **keys))
    summary = pd.read_csv(tmp_path / "2-dimension" / "summary.csv")
    np.testing.assert_allclose(table[["mean", "low", "high"]], summary[["mean", "low", "high"]])
    assert f"paired difference is {table['mean'][1] - table['mean'][3]:,.0f} [" in report


@pytest.mark.slow
def test_simulator(tmp_path):
    table, _ = made(shrink(tmp_path, "simulator", agents=1, dim=[8, 16], num_seeds=8))
    direct = jsr.estimate_regret(
        jsr.envs.continuous_sparse(dim=16), jsr.agents.LassoFQI(), num_seeds=8
    )
    assert table["mean"][1] == pytest.approx(direct.mean, rel=1e-4)


@pytest.mark.slow
def test_chicken_and_egg(tmp_path):
    keys = {"gates": [32], "episodes": [32], "explore_episodes": 9, "lam": 0.05, "num_seeds": 8}
    table, report = made(shrink(tmp_path, "chicken-egg", agents=2, **keys))
    assert table["oracle"].tolist() == [True, False]
    assert table["lower_bound"].tolist() == [0.5 * 30 / 3] * 2
    assert "No learner without the oracle is measurably below the lower bound" in report


@pytest.mark.slow
def test_bandits(tmp_path):
    table, report = made(shrink(tmp_path, "bandits", dim=8, num_seeds=16))
    finals = table.groupby("agent", sort=False)["mean"].last()
    np.testing.assert_allclose(finals, pd.read_csv(tmp_path / "6-bandits" / "summary.csv")["mean"])
    assert all(f"regret {final:,.0f} [" in report for final in finals)
