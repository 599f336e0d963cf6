"""The table that goes into a paper: its rounding, its bold entries and its marks."""

import shutil
import subprocess

import numpy as np
import pytest
from scipy import stats

from jsparserl.studies.rounding import Rounded
from tests.made_up import study_of

NOISE = stats.norm.ppf(np.arange(0.5, 20) / 20)  # symmetric, so the interval is Student's
HALF = stats.sem(NOISE) * stats.t.ppf(0.975, 19)  # 0.465


def rows(study, **options):
    lines = study.to_markdown(**options).splitlines()
    return [line[2:-2].split(" | ") for line in lines if line.startswith("| ")]


@pytest.mark.parametrize(
    ("ends", "text"),
    [
        ((477.7312, 465.1, 489.9), "478 ± 13"),
        ((12345.6, 11000, 13580), "12,300 ± 1,300"),
        ((-0.31416, -0.3163, -0.312), "-0.3142 ± 0.0022"),
        ((-0.0001, -0.9, 0.996), "0.0 ± 1.0"),
        ((1.23456e9, 1.2e9, 1.27e9), "(1.235 ± 0.035)e9"),
        ((2.5e-6, 2e-6, 3e-6), "(2.50 ± 0.50)e-6"),
        ((41136.2, 41136.19, 41136.21), "41,136 ± 0"),
        ((0, 0, 0), "0 ± 0"),
        ((100, 100, 100), "100 ± 0"),
        ((2 / 3, np.nan, np.nan), "0.6667"),
    ],
)
def test_a_mean_is_rounded_to_its_interval(ends, text):
    assert str(Rounded(*ends)) == text


def rivals(label, instance, gap):
    """`b` is worse than `a` by a hair but in every seed, and `c` by less than its own noise."""
    return gap * {"a": 5 + NOISE, "b": 5.1 + NOISE, "c": 5.2 - NOISE, "d": 9 + NOISE}[label]


def test_learners_by_the_swept_variable_with_the_best_in_bold():
    study = study_of(rivals, {label: {} for label in "abcd"}, gap=[1, 10])
    assert round(100 * HALF) == 47
    assert rows(study) == [
        ["learner", "gap = 1", "gap = 10"],
        ["a", "**500 ± 47**", "**5,000 ± 470**"],
        ["b", "510 ± 47", "5,100 ± 470"],
        ["c", "**520 ± 47**", "**5,200 ± 470**"],
        ["d", "900 ± 47", "9,000 ± 470"],
    ]
    assert r"a & {\boldmath$500 \pm 47$} & {\boldmath$5{,}000 \pm 470$} \\" in study.to_latex()
    assert "5,000 ± 470*" in repr(study) and "5,100 ± 470*" not in repr(study)
    assert "<b>500 ± 47</b>" in study._repr_html_()


def test_the_most_return_is_best_and_is_shown_per_episode():
    study = study_of(rivals, {"a": {}, "d": {}}, gap=[-1], metric="return")
    assert [row[1] for row in rows(study)] == ["return", "**-5.00 ± 0.47**", "-9.00 ± 0.47"]
    assert rows(study, per_episode=False)[1][1] == "**-500 ± 47**"


def test_equal_learners_are_seldom_told_apart():
    random, agents = np.random.default_rng(0), {label: {} for label in "abcdef"}
    study = study_of(
        lambda *_, **__: random.normal(9, 1, 20), agents, gap=list(range(1, 121)), checkpoints=1
    )
    table = rows(study)  # turned, since 120 columns fit no page
    assert table[0] == ["gap", *"abcdef"]
    assert 0.95 < np.mean([[x.startswith("**") for x in row[1:]] for row in table[1:]]) < 1


def test_other_axes_become_groups_and_rows():
    def rate(label, instance, gap, episodes, miss=1):
        return np.full(20, gap * miss)

    agents = {"a": {"miss": [0.5, 2]}, "b": {}}
    study = study_of(rate, agents, gap=[1, 2], episodes=[10, 1000])
    assert rows(study)[:5] == [
        ["episodes", "learner", "gap = 1", "gap = 2"],
        ["10", "a, miss=0.5", "**5 ± 0**", "**10 ± 0**"],
        ["10", "a, miss=2", "20 ± 0", "40 ± 0"],
        ["10", "b", "10 ± 0", "20 ± 0"],
        ["1,000", "a, miss=0.5", "**500 ± 0**", "**1,000 ± 0**"],
    ]
    assert rows(study, x="miss")[2] == ["1", "10", "b", "10 ± 0", "**10 ± 0**"]
    assert study.to_latex().count(r"\midrule") == 2


@pytest.mark.parametrize(
    ("tune", "score", "extend"),
    [
        ({"miss": [0.4, 0.1, 0.2]}, lambda miss: miss, "smaller miss"),
        ({"miss": [0.2, 0.1, 0.4]}, lambda miss: abs(miss - 0.2), ""),
        ({"miss": [0, 0.1]}, lambda miss: miss, ""),
        ({"miss": [0.1, 0.2, 0.4]}, lambda miss: max(miss, 0.2), ""),
        ({"miss": [0.1, 0.2, 2]}, lambda miss: -miss if miss < 1 else np.nan, ""),
        ({"miss": ["default", 0.1, 0.2]}, lambda miss: miss != 0.2, "larger miss"),
        ({"miss": [0.1, 0.2], "noise": [0.1]}, lambda miss, noise: -miss, "larger miss"),
        (
            {"miss": [0.1, 0.2], "noise": [0.1, 0.2]},
            lambda miss, noise: miss - noise,
            "smaller miss, larger noise",
        ),
    ],
)
def test_a_choice_at_the_edge_is_marked_with_the_way_to_extend(tune, score, extend):
    study = study_of(lambda *_: 5 + NOISE, {"a": {"tune": tune}, "b": {}}, score=score)
    assert study.summary()["extend"].tolist() == [extend, ""]
    assert rows(study)[1][1].endswith("‡") == bool(extend)
    assert (f"add {extend.partition(' ')[0]} values" in repr(study)) == bool(extend)


def test_twenty_instances_are_not_marked_and_five_are():
    def rate(label, instance):
        return np.full(20, np.exp(0.2 * NOISE[instance]))

    assert "†" not in repr(study_of(rate, {"a": {}}, instances=20, checkpoints=1))
    assert "use at least 20" in repr(study_of(rate, {"a": {}}, instances=5, checkpoints=1))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_tables_compile_whatever_the_labels(tmp_path):
    agents = {r"[λ] \x_1^2 {$5%&#~<|>}": {"tune": {"miss": [1, 2]}}, "*b": {}}
    study = study_of(
        lambda *_, gap: gap * (5 + NOISE[:4]), agents, [1, 1e9], lambda miss: miss, num_seeds=4
    )
    study.save(tmp_path, figure=False)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        r"\input{summary}\input{comparison}\input{exponents}\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
