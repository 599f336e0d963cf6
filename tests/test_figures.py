"""Figures as a reader sees them: where things land once they are drawn."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from click.testing import CliRunner

import jsparserl as jsr
from jsparserl.cli import main
from jsparserl.runs.results import plots
from tests.cheap_agents import Coin, two_arms
from tests.made_up import study_of
from tests.test_statistics import result_of

AGENTS = [
    "LassoFQI(explore_episodes=4000, lam=[0.1, 0.2])",
    "LassoFQI(explore_episodes=4000, lam=0.01)",
    "RidgeFQI(explore_episodes=4000, penalty=0.1)",
    "Uniform()",
]


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


def labels(legend):
    return [text.get_text() for text in legend.get_texts()]


def sweep(environment, **keys):
    keys = {"episodes": 100, "num_seeds": 8, "batch_size": 8, "agents": Coin, **keys}
    return jsr.sweep(environment={"name": two_arms, **environment}, **keys)


@pytest.mark.parametrize("layout", [None, "constrained"])
def test_four_curves_fit_one_column_beside_their_legend(layout):
    figure, ax = plt.subplots(figsize=(3.4, 2.6), layout=layout)
    for number, agent in enumerate(AGENTS):
        result_of(np.arange(8) + 10 * number, agent=agent).plot(ax)
    figure.draw_without_rendering()
    legend, page = ax.get_legend().get_window_extent(), figure.bbox
    assert labels(ax.get_legend()) == [
        "LassoFQI, lam=[0.1, 0.2]", "LassoFQI, lam=0.01", "RidgeFQI", "Uniform"
    ]  # fmt: skip
    assert legend.y1 <= ax.xaxis.label.get_window_extent().y0
    assert page.contains(*legend.p0) and page.contains(*legend.p1)
    assert ax.bbox.height > 0.35 * page.height


def test_a_label_is_drawn_as_given_and_caveats_share_one_note():
    label, ax = "a label that is a good deal longer than forty-eight letters", None
    for final in (np.arange(8), np.arange(9), np.arange(100)):
        ax = result_of(final).plot(ax, label=label)
    assert labels(ax.get_legend()) == [label] * 3
    assert [text.xy[1] for text in ax.texts] == [3.5, 4]
    assert ax.get_legend().get_title().get_text().count("†") == 1


def test_the_seeds_stay_visible_inside_a_wider_interval():
    shade, edges = result_of([10, 20, 30]).plot().collections
    assert shade.get_paths()[0].vertices[:, 1].max() > 40
    assert [segment[-1, 1] for segment in edges.get_segments()] == [11, 29]


def test_a_bandit_has_rounds_and_a_title_in_words():
    settings = {"sizes": {"contexts": 1797, "arms": 10}, "metric": "return"}
    ax = result_of([1, 2], environment="from_labels()", **settings).plot()
    assert ax.get_title() == "Bandit with 1,797 contexts, 10 arms"
    study = study_of(lambda *_: np.ones(20), {"a": {}}, settings=settings, metric="return")
    for axes in (ax, study.plot()):
        assert (axes.get_xlabel(), axes.get_ylabel()) == ("rounds", "return per round")


@pytest.mark.parametrize("instances", [1, 3])
def test_a_study_draws_costs_per_episode(instances):
    def rate(label, instance, episodes):
        return np.add.outer(np.linspace(-1, 1, 20) + instance, [-9, -3])

    keys = {"metric": "return", "checkpoints": 2, "instances": instances}
    study, shift = study_of(rate, {"a": {}}, episodes=[10, 100], **keys), (instances - 1) / 2
    ax = study.plot("episode", episodes=100)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), np.array([-9, -9, -3, -3]) + shift)
    samples = np.linspace(-1, 1, 20) if instances == 1 else np.arange(3)
    top = jsr.statistics.interval(samples - 3, warn=False).high
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(top)
    np.testing.assert_allclose(study.plot().lines[0].get_ydata(), -6 + shift)
    totals = study.plot(per_episode=False).lines[0].get_ydata()
    np.testing.assert_allclose(totals, np.array([10, 100]) * (-6 + shift))


def test_bands_and_notes_can_be_switched_off():
    for source in (result_of(np.arange(8)), sweep({"gap": [1, 2]})):
        assert not source.plot(bands=False).collections
        ax = source.plot(notes=False)
        assert ax.collections
        assert not (ax.texts or ax.get_title() or ax.get_legend().get_title().get_text())


def test_a_studys_figure_has_a_panel_for_every_length():
    agents = [{"name": Coin, "noise": 0, "miss": [0.1, 0.2]}]
    figure = sweep({"gap": [1, 2, 4]}, episodes=[10, 100, 1000], agents=agents).figure()
    assert labels(figure.legends[0]) == ["Coin, miss=0.1", "Coin, miss=0.2"]
    for ax, episodes in zip(figure.axes, (10, 100, 1000), strict=True):
        assert (ax.get_title(), ax.get_xscale()) == (f"episodes={episodes}", "log")
        expected = episodes * np.outer([0.1, 0.2], [1, 2, 4])
        np.testing.assert_allclose([line.get_ydata() for line in ax.lines], expected, rtol=1e-6)


def test_an_even_grid_has_a_linear_axis_and_panels_left_out_are_counted():
    figure = study_of(
        lambda *_, **__: np.ones(20), {"a": {}}, [1, 5, 9], episodes=range(1, 26)
    ).figure()
    assert "24 of 25 panels" in figure.get_suptitle()
    assert (figure.axes[-1].get_title(), figure.axes[-1].get_xscale()) == ("episodes=25", "linear")


def test_the_first_plot_has_uniform_play_for_scale(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(plots, "save_figure", lambda _, figure: drawn.extend(figure.axes))
    line = "run --env tests.cheap_agents:two_arms --agent tests.cheap_agents:Coin --episodes 100"
    options = ["--num-seeds", "8", "-a", "noise=0", "--out", str(tmp_path / "run.nc")]
    assert CliRunner().invoke(main, [*line.split(), *options]).exit_code == 0
    assert [line.get_ydata()[-1] for line in drawn[0].lines] == [25, 50]
    assert labels(drawn[0].get_legend()) == ["Coin", "uniform play (ends at 50)"]
