"""Grids, tuning and the tables and figures of a study, against regrets known in closed form."""

import csv
import io
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.stats
import xarray as xr

import jsparserl as jsr
from jsparserl.common.compilation import cache
from tests.cheap_agents import Coin, two_arms

FIXTURES = Path(__file__).parent / "fixtures"
FEW = "ignore::jsparserl.runs.results.statistics.FewSeedsWarning"
LABELS = ["=1+1", "_a_b $x$ 5% <i>"]


def sweep(environment=None, **keys):
    keys = {"episodes": 100, "num_seeds": 8, "batch_size": 8, "agents": Coin, **keys}
    return jsr.sweep(environment={"name": two_arms, **(environment or {})}, **keys)


def exact(label, **parameters):
    return {"name": Coin, "label": label, "noise": 0.0, **parameters}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    agents = [exact(LABELS[0], miss=[0.5, 0.25]), {"name": Coin, "label": LABELS[1]}]
    study = sweep(
        {"gap": [1, 2]}, agents=agents, episodes=[100, 1e4], instances=3, out=folder, title="$x"
    )
    return study, folder


def test_every_value_lies_at_its_coordinates(saved):
    data = saved[0].dataset
    assert data["regret"].dims == ("agent", "gap", "episodes", "miss", "instance", "seed")
    first = data.sel(agent=LABELS[0])
    rate = first["gap"] * first["miss"] * (1 + first["instance"])
    for name, expected in (("regret", first["episodes"]), ("curve", first["episode"])):
        np.testing.assert_allclose(first[name] / (rate * expected), 1, rtol=1e-6)
    assert (data["episode"].isel(checkpoint=-1) == data["episodes"]).all()


def test_tables_list_an_agent_once_where_the_dataset_repeats_it(saved):
    study = saved[0]
    second = study.dataset["regret"].sel(agent=LABELS[1])
    np.testing.assert_array_equal(second.sel(miss=0.25), second.sel(miss=0.5))
    table = study.table()
    assert table.groupby("agent").size().to_dict() == {LABELS[0]: 8 * 24, LABELS[1]: 4 * 24}
    rows = table[table["agent"] == LABELS[0]]
    expected = rows["gap"] * rows["miss"] * rows["episodes"] * (1 + rows["instance"])
    np.testing.assert_allclose(rows["regret"], expected, rtol=1e-6)
    assert table.loc[table["agent"] == LABELS[1], "miss"].isna().all()


def test_the_first_instance_is_estimate_regret_and_the_others_draw_apart(saved):
    regret = saved[0].dataset["regret"].sel(agent=LABELS[1], gap=2, episodes=100, miss=0.5)
    alone = jsr.estimate_regret(two_arms(2), Coin(), 100, 8, batch_size=8)
    np.testing.assert_array_equal(regret[0], alone.final)
    assert not np.isclose(regret[1] / 2, regret[0]).any()


def test_intervals_are_over_instances_and_warn_of_few(saved):
    with pytest.warns(jsr.statistics.FewSeedsWarning, match="12 of 12 intervals"):
        row = saved[0].summary(0.9, quantiles=0.5).iloc[0]
    ends = scipy.stats.ttest_1samp([25, 50, 75], 0).confidence_interval(0.9)
    assert (row["over"], row["miss"]) == ("instances", 0.25)
    assert (
        pd.read_csv(saved[1] / "summary.csv")["low"][0] == 0
    )  # Student's 95% interval would start at -12
    assert row[["mean", "q50", "low", "high"]].tolist() == pytest.approx([50, 50, *ends])


def test_pairing_removes_the_noise_that_agents_share():
    agents = [{"name": Coin, "label": name, "miss": x} for name, x in (("a", 0.1), ("b", 0.11))]
    study = sweep(agents=agents, num_seeds=64)
    summary, pair = study.summary(), study.compare().iloc[0]
    assert summary["low"].max() < summary["high"].min()
    assert pair[["agent", "baseline", "over"]].tolist() == ["b", "a", "seeds"]
    assert pair[["low", "difference", "high"]].tolist() == pytest.approx([1, 1, 1], rel=1e-4)
    assert study.compare("b")["difference"].item() == pytest.approx(-1, rel=1e-4)


@pytest.mark.filterwarnings(FEW)
def test_a_comparison_meets_each_of_the_baselines_cells(saved):
    study = saved[0]
    table, means = study.compare(), study.dataset["regret"].mean(["instance", "seed"])
    assert len(table) == 8
    for row in table.itertuples():
        at = means.sel(gap=row.gap, episodes=row.episodes, miss=row.baseline_miss)
        assert row.difference == pytest.approx(float(at[1] - at[0]))


@pytest.mark.filterwarnings(FEW)
def test_exponent_of_linear_regret(saved):
    assert saved[0].exponent("episodes", agent=LABELS[0], gap=2, miss=0.5).value == pytest.approx(1)
    with pytest.raises(ValueError, match="needs one line"):
        saved[0].exponent("episodes")


@pytest.mark.filterwarnings(FEW)
def test_the_table_of_exponents_has_every_line(saved):
    study, folder = saved
    table = study.exponents()
    assert table.groupby("along").size().to_dict() == {"gap": 6, "episodes": 6, "miss": 4}
    np.testing.assert_allclose(table["exponent"], 1, rtol=1e-5)
    np.testing.assert_allclose(pd.read_csv(folder / "exponents.csv")["exponent"], table["exponent"])
    narrow = study.exponents("episodes", window=(1, 100))
    assert narrow["exponent"].isna().all()
    assert narrow["caveat"].str.contains("two different values").all()


def test_tables_keep_the_marks_on_doubtful_intervals(saved, tmp_path):
    for name, marks in (("summary.tex", 12), ("comparison.tex", 8)):
        table, note = (saved[1] / name).read_text().split(r"\bottomrule")
        assert (table.count(r"\dagger"), "too few" in note) == (marks, True)
    caveats = ["too few seeds to trust the interval", ""]
    table = pd.DataFrame({"agent": ["a|b", "<i>*"], "mean": [1.5, 2000.0], "caveat": caveats})
    jsr.studies.write_table(tmp_path / "t.md", table)
    assert (tmp_path / "t.md").read_text(encoding="utf-8").splitlines() == [
        "| agent | mean | caveat |",
        "|---|--:|---|",
        r"| a\|b | 1.5 | † |",
        r"| &lt;i&gt;\* | 2,000 |  |",
        "",
        "† too few samples to trust the interval",
    ]


@pytest.mark.filterwarnings(FEW)
def test_fixed_values_may_be_numpys_but_must_exist(saved):
    study = saved[0]
    gap = study.dataset["gap"].values[0]
    assert study.exponent("episodes", agent=LABELS[0], gap=gap, miss=0.5).value == pytest.approx(1)
    with pytest.raises(ValueError, match="no cell has"):  # the other agent has no such axis
        study.exponent("episodes", gap=1, miss=0.3)


def test_candidates_that_move_together():
    agent = {"name": Coin, "tune": {"miss": [0.3, 0.1], "noise": [0.0, 0.1]}}
    study = sweep(agents=agent, together=["miss", "noise"], record=None)
    assert study.tuning["candidate"].tolist() == ["miss=0.3, noise=0", "miss=0.1, noise=0.1"]


def test_axes_that_move_together():
    study = sweep(
        {"gap": [3, 1]},
        agents=[exact("a", miss=[0.5, 0.25]), exact("b", miss=0.125), "uniform"],
        episodes=[10, 1000],
        together=["miss", "gap", "episodes"],
        checkpoints=[5, 500],
    )
    data = study.dataset.sel(gap=[3, 1])
    assert data["regret"].dims == ("agent", "gap", "instance", "seed")
    np.testing.assert_allclose(data["regret"][..., 0, 0], [[15, 250], [3.75, 125], [15, 500]])
    np.testing.assert_array_equal(data["miss"], [[0.5, 0.25], [0.125, 0.125], [np.nan] * 2])
    np.testing.assert_array_equal(data["episode"], [[5, 10, 10], [5, 500, 1000]])


def test_agents_with_different_values_are_nan_where_they_did_not_run():
    agents = [exact("a", miss=[0.5, "default"]), exact("b", miss=0.125)]
    regret = sweep(agents=agents, record="gap").dataset["record_gap"].mean(["instance", "seed"])
    assert regret["miss"].values.tolist() == ["0.5", "default", "0.125"]
    np.testing.assert_array_equal(regret, [[0.5, 0.25, np.nan], [np.nan, np.nan, 0.125]])


def test_cells_of_one_shape_share_a_compilation():
    def programs():
        return cache.counts["compiled"] + cache.counts["loaded"]

    start = programs()
    sweep({"gap": 3}, agents={"name": Coin, "miss": 0.3}, episodes=90, batch_size=11)
    after_one_cell = programs()
    agent = {"name": Coin, "miss": [0.1, 0.2]}
    sweep({"gap": [1, 2]}, agents=agent, episodes=[60, 7000], instances=2, batch_size=11)
    assert start < after_one_cell == programs()


def test_tuning_picks_the_best_of_equally_many_on_other_seeds_and_instances():
    agents = [
        {"name": Coin, "label": "a", "tune": {"miss": [0.3, 0.1, 0.2]}},
        {"name": Coin, "label": "b", "tune": {"miss": [0.4, 0.3], "noise": [0.0, 0.1]}},
        {"name": Coin, "label": "fixed", "miss": 0.1},
    ]
    with pytest.raises(ValueError, match=r"a has 3, b has 4.*tuning.trials = 3"):
        sweep(agents=agents)
    study = sweep(agents=agents, tuning={"trials": 3})
    trials, regret = study.tuning, study.dataset["regret"]
    assert trials.groupby("agent").size().to_dict() == {"a": 3, "b": 3}
    assert (
        trials[trials["chosen"]].index.tolist() == trials.groupby("agent")["mean"].idxmin().tolist()
    )
    assert study.dataset["tuned"].sel(agent="a") == "miss=0.1"
    np.testing.assert_array_equal(regret.sel(agent="a"), regret.sel(agent="fixed"))
    assert abs(trials["mean"][:3].min() - regret.sel(agent="a").mean()) > 0.01

    # Seeds 1,000,000 and 1,000,001 have gaps 2 and 3, where the report's have 1 and 2.
    study = sweep(agents=exact("a", tune={"miss": 0.5}), instances=2)
    assert study.tuning["mean"].item() == 125
    assert study.dataset["regret"].mean() == 75


def test_a_failing_cell_spares_the_others():
    agents = [exact("a", miss=[0.5, 2.0]), exact("b", tune={"miss": [2.0, 0.25]})]
    with pytest.warns(UserWarning, match="failed: .* has no finite regret"):
        study = sweep(agents=agents)
    summary = study.summary()
    np.testing.assert_array_equal(summary["mean"], [50, np.nan, 25])
    assert study.failures[["agent", "miss"]].values.tolist() == [["a", 2]]
    assert "1 of 3 cells failed" in repr(study)
    with pytest.warns(UserWarning), pytest.raises(ValueError, match="every cell failed"):
        sweep(agents=exact("a", miss=2.0))


def test_a_family_is_run_as_estimate_regret_runs_it():
    def family(key):
        return jsr.envs.from_arrays(
            np.ones((1, 2, 1)), rewards=jax.random.uniform(key, (1, 2)), horizon=1
        )

    study = jsr.sweep(environment=family, agents=Coin(), episodes=10, num_seeds=4, batch_size=4)
    alone = jsr.estimate_regret(family, Coin(), 10, 4, batch_size=4)
    np.testing.assert_array_equal(study.dataset["regret"].squeeze(), alone.final)


def test_the_saved_study_loads_whole(saved):
    study, folder = saved
    loaded = jsr.studies.load_study(folder)
    xr.testing.assert_identical(loaded.dataset, study.dataset)
    pd.testing.assert_frame_equal(loaded.table(), study.table())
    assert repr(loaded) == repr(study)


def test_the_first_format_still_loads():
    study = jsr.studies.load_study(FIXTURES / "study-v1.nc")
    assert study.summary()[["agent", "gap", "mean"]].values.tolist() == [
        ["tuned", 1, 25],
        ["tuned", 2, 50],
        ["Uniform", 1, 50],
        ["Uniform", 2, 100],
    ]
    assert "2 trials" in repr(study)


def test_labels_stay_text(saved):
    study, folder = saved
    for name in ("summary.csv", "runs.csv"):
        rows = csv.DictReader(io.StringIO((folder / name).read_text()))
        assert {row["agent"] for row in rows} == {"'=1+1", LABELS[1]}
    assert r"\_a\_b \$x\$ 5\% \textless{}i\textgreater{}" in (folder / "summary.tex").read_text()
    assert "&lt;i&gt;" in study._repr_html_()
    assert "<i>" not in study._repr_html_()
    ax = study.plot("gap", episodes=100)
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == ["=1+1, miss=0.25", "=1+1, miss=0.5", r" _a_b \$x\$ 5% <i>"]
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [[1, 100], [2, 200]])
    plt.close(ax.figure)


def test_negative_numbers_are_not_taken_for_formulas(tmp_path):
    table = pd.DataFrame({"agent": ["-x", "[1]"], "difference": [-1.5, 2e-9]})
    for name in ("t.csv", "t.tex"):
        jsr.studies.write_table(tmp_path / name, table)
    assert (tmp_path / "t.csv").read_text() == "agent,difference\n'-x,-1.5\n[1],2e-09\n"
    assert r"{[1]} & $2\times10^{-9}$" in (tmp_path / "t.tex").read_text()


def test_a_grouped_table_keeps_its_labels(tmp_path):
    table = pd.DataFrame({"agent": ["=a", "b", "b"], "regret": [1, 2, 4]})
    jsr.studies.write_table(tmp_path / "t.csv", table.groupby("agent")["regret"].mean())
    assert (tmp_path / "t.csv").read_text() == "agent,regret\n'=a,1.0\nb,3.0\n"
    jsr.studies.write_table(tmp_path / "t.csv", table[table["regret"] > 2])
    assert (tmp_path / "t.csv").read_text() == "agent,regret\nb,4\n"


def test_curves_have_the_band_that_they_name():
    study = sweep(num_seeds=32, band="simultaneous")
    alone = jsr.estimate_regret(two_arms(), Coin(), 100, 32, batch_size=8)
    band = jsr.statistics.interval(alone.curve, simultaneous=True, warn=False)
    np.testing.assert_allclose(study.dataset["curve_high"].squeeze(), band.high)
    ax = study.plot()
    assert ax.get_legend().get_title().get_text() == "mean, simultaneous 95% interval over 32 seeds"
    np.testing.assert_allclose(ax.lines[0].get_ydata(), alone.curve.mean(axis=0))
    plt.close(ax.figure)
