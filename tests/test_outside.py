"""Results from another library's CSV file, beside a study's own."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jsparserl as jsr
from jsparserl.runs.results import statistics
from tests.cheap_agents import Coin, two_arms
from tests.made_up import study_of
from tests.test_paper_tables import NOISE, rows


@pytest.fixture(scope="module")
def study():
    return study_of(lambda *_, gap: gap * (5 + NOISE), {"ours": {}}, gap=[1, 2], checkpoints=4)


def rival(episodes=range(1, 101), gaps=(1, 2)):
    """12 seeds. Seed i loses gap·(i + 1)/4 in each of the first 50 episodes, and then nothing."""
    index = pd.MultiIndex.from_product(
        [gaps, range(12), episodes], names=["gap", "seed", "episode"]
    )
    table = index.to_frame(index=False)
    return table.assign(value=table["gap"] * (table["seed"] + 1) / 4 * (table["episode"] <= 50))


def totals(table):
    return table.assign(value=table.groupby(["gap", "seed"])["value"].cumsum())


FINALS = 12.5 * np.arange(1, 13)


@pytest.mark.parametrize(
    ("table", "cumulative"),
    [
        (rival(), False),
        (rival().sample(frac=1, random_state=0), False),
        (rival().assign(episode=lambda x: x["episode"] - 1), False),
        (rival(range(101)), False),
        (rival(range(10, 201, 10)), False),
        (totals(rival()), True),
        (totals(rival()).query("episode % 20 == 0"), True),
    ],
    ids=["each", "shuffled", "from 0", "before play", "sparse", "totals", "sparse totals"],
)
def test_every_way_of_counting_gives_the_same_mean(study, table, cumulative):
    summary = study.with_outside(table, "theirs", cumulative=cumulative).summary()
    ends = stats.ttest_1samp(FINALS, 0).confidence_interval()
    expected = np.outer([1, 2], [FINALS.mean(), *ends])
    np.testing.assert_allclose(summary[["mean", "low", "high"]][2:], expected)


def test_they_stand_in_the_tables_and_figures_and_are_saved(study, tmp_path):
    rival(gaps=[2]).to_csv(tmp_path / "ppo.csv", sep=";", decimal=",")
    study.with_outside(tmp_path / "ppo.csv", cumulative=False).save(tmp_path, figure=False)
    both = jsr.studies.load_study(tmp_path)
    assert rows(both)[1:] == [["ours", "500 ± 47", "1,000 ± 93"], ["ppo", "", "**162 ± 57**"]]
    assert "ppo was run elsewhere, with 12 seeds" in both.to_latex()
    [pair] = both.compare().to_dict("records")
    assert (pair["gap"], pair["over"]) == (2, "unpaired")
    assert pair["difference"] == pytest.approx(162.5 - 1000)
    assert both.plot().lines[1].get_xydata().tolist() == [[2, 162.5]]
    curve = both.plot("episode", gap=2, agent="ppo").lines[0].get_xydata()
    assert curve.tolist() == [[25, 81.25], [50, 162.5], [75, 162.5], [100, 162.5]]
    plt.close("all")
    assert len(study.summary()) == 2 and len(both.table()) == len(study.table())


def test_a_stored_study_with_outside_results_still_opens():
    stored = jsr.studies.load_study(Path(__file__).parent / "fixtures" / "study-v1-outside.nc")
    assert rows(stored)[1:] == [["ours", "500 ± 47", "1,000 ± 93"], ["ppo", "", "**162 ± 57**"]]


def test_an_unpaired_difference_covers():
    random = np.random.default_rng(0)
    first = statistics.interval(random.gamma(4, size=(12, 4000)), warn=False)
    second = statistics.interval(random.normal(0, 3, size=(40, 4000)), warn=False)
    found = statistics.unpaired_difference(first, second)
    assert ((found.low < 4) & (found.high > 4)).mean() == pytest.approx(0.95, abs=0.015)


def test_several_learners_and_instances_in_one_file(study):
    table = rival().assign(instance=lambda x: x["seed"] // 2, seed=lambda x: x["seed"] % 2)
    both = pd.concat([table.assign(Agent="x"), table.assign(Agent="y", value=1)])
    with pytest.warns(match="too few instances"):
        summary = study.with_outside(both, cumulative=False).summary()[2:]
    assert summary[["agent", "mean", "over"]].values.tolist() == [
        [agent, mean, "instances"]
        for agent, mean in zip("xxyy", [81.25, 162.5, 100, 100], strict=True)
    ]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (rival(), {"cumulative": None}, "say what its values are"),
        (rival(), {"label": "ours"}, "two agents are called 'ours'"),
        (rival().drop(columns="gap"), {}, "the study varies gap"),
        (rival().drop(columns="value"), {}, "'value'"),
        (rival(gaps=[3]), {}, "does not have the value '3'"),
        (rival().drop(index=107), {}, "at gap=1: seed 1 lacks episode 8"),
        (rival([1, 1, 100]), {}, "row 1, .* has had episode '1' already"),
        (rival(range(1, 91)), {}, "no row for episode 100"),
        (rival().replace({"value": {0: np.nan}}), {}, "row 50, .* missing"),
    ],
)
def test_a_table_that_could_mislead_is_refused(study, table, options, message):
    with pytest.raises(ValueError, match=message):
        study.with_outside(table, **{"cumulative": False} | options)


def test_a_study_file_names_them_and_one_long_run_serves_each_length(tmp_path):
    rival(gaps=[1]).to_csv(tmp_path / "ppo.csv")
    (tmp_path / "study.toml").write_text('outside = [{file = "ppo.csv", cumulative = false}]')
    keys = {"environment": two_arms(), "agents": Coin, "num_seeds": 8, "batch_size": 8}
    with pytest.raises(ValueError, match="no row for episode 200"):
        jsr.studies.list_cells(tmp_path / "study.toml", episodes=200, **keys)
    study = jsr.sweep(tmp_path / "study.toml", episodes=[20, 100], **keys)
    assert [x.strip("*").split()[0] for x in rows(study)[2]] == ["ppo", "32", "81"]
