"""Intervals are judged by how often they cover a known truth in simulated experiments."""

import dataclasses
import json

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import jsparserl as jsr
from jsparserl.runs.results import statistics
from jsparserl.runs.results.result import Result


@pytest.fixture
def random():
    return np.random.default_rng(0)


def covers(estimate, truth):
    return (estimate.low <= truth) & (truth <= estimate.high)


def rarely_failing(random, shape, rate=0.025):
    """Regret of about 300, and 8000 more in a failed run."""
    return random.normal(300, 20, shape) + 8000 * (random.random(shape) < rate)


def result_of(final, records=(), **settings):
    final = np.asarray(final, float)
    settings = {
        "environment": "e", "agent": "a", "oracles": [], "sampler": "counts", "episodes": 10,
        "precision": "float64", "fingerprint": "f", "seed": 0, "first_seed": 0,
        "sizes": {"horizon": 3}, **settings,
    }  # fmt: skip
    curve = np.stack([final / 2, final], axis=1)
    return Result(
        np.array([5, 10]), curve, np.zeros(len(final), int), 1.0, dict(records), settings, {}
    )


def test_symmetric_samples_get_students_interval():
    samples = np.array([1.0, 4, 5, 6, 9])
    expected = stats.ttest_1samp(samples, 0).confidence_interval(0.9)
    estimate = statistics.interval(samples, 0.9, warn=False)
    np.testing.assert_allclose((estimate.low, estimate.high), expected)


@pytest.mark.parametrize(("seeds", "level"), [(5, 0.95), (40, 0.95), (40, 0.8), (300, 0.99)])
def test_coverage_of_gaussian_means(random, seeds, level):
    estimate = statistics.interval(random.normal(size=(seeds, 10_000)), level, warn=False)
    assert covers(estimate, 0).mean() == pytest.approx(level, abs=0.01)


@pytest.mark.parametrize("seeds", [200, 400, 1000])
def test_coverage_for_a_learner_that_rarely_fails(random, seeds):
    estimate = statistics.interval(rarely_failing(random, (seeds, 4000)), warn=False)
    assert covers(estimate, 500).mean() == pytest.approx(0.95, abs=0.017)


def test_students_interval_would_not_do_for_rare_failures(random):
    samples = rarely_failing(random, (200, 4000))
    student = stats.ttest_1samp(samples, 0).confidence_interval()
    assert covers(student, 500).mean() < 0.91


@pytest.mark.parametrize("seeds", [10, 40, 120, 400, 1000])
def test_an_interval_seldom_misses_without_a_caveat(random, seeds):
    runs = 300 + 8000 * (random.random((1000, seeds)) < 0.025)
    estimates = [statistics.interval(run, warn=False) for run in runs]
    assert np.mean([not covers(e, 500) and e.caveat is None for e in estimates]) < 0.06
    if seeds == 1000:
        assert np.mean([e.caveat is None for e in estimates]) > 0.99


@pytest.mark.parametrize(
    ("draw", "mean", "seeds", "suffers"),
    [
        (lambda random, shape: random.normal(size=shape), 0, 10, False),
        (lambda random, shape: random.gamma(4, size=shape), 4, 20, False),
        (lambda random, shape: random.exponential(size=shape), 1, 40, False),
        (lambda random, shape: random.lognormal(size=shape), np.exp(0.5), 5, True),
        (lambda random, shape: random.lognormal(0, 1.5, shape), np.exp(1.125), 20, True),
        (rarely_failing, 500, 40, True),
        (rarely_failing, 500, 400, False),
    ],
)
def test_the_mark_is_common_only_where_coverage_suffers(random, draw, mean, seeds, suffers):
    estimates = [statistics.interval(x, warn=False) for x in draw(random, (1000, seeds))]
    coverage = np.mean([covers(estimate, mean) for estimate in estimates])
    marked = np.mean([statistics.is_doubt(estimate.caveat) for estimate in estimates])
    assert (coverage < 0.88 and marked > 0.5) if suffers else (coverage > 0.92 and marked < 0.05)


def test_few_failures_warn_at_the_callers_line_and_name_a_number_of_seeds():
    samples = np.array([300.0] * 98 + [8000] * 2)
    with pytest.warns(statistics.FewSeedsWarning, match="there are 100.*at least 471") as seen:
        estimate = statistics.interval(samples)
    assert seen[0].filename == __file__
    assert "too few seeds" in str(estimate)
    assert statistics.interval(np.tile(samples, 5)).caveat is None


@pytest.mark.parametrize("noise", [0, 1e-5])
def test_identical_samples_do_not_warn_but_say_what_could_hide(noise):
    samples = np.full(100, 123.1)
    samples[0] += noise
    estimate = statistics.interval(samples)
    assert estimate.high - estimate.low <= noise
    assert "as common as 3%" in estimate.caveat  # the rule of three


def test_a_simultaneous_band_covers_a_whole_curve(random):
    curves = random.normal(size=(400, 60, 12)).cumsum(axis=2)
    curves[:, :, 0] = 0  # every seed explores alike at first
    whole = [statistics.interval(curve, simultaneous=True, warn=False) for curve in curves]
    each = [statistics.interval(curve, warn=False) for curve in curves]
    assert np.mean([covers(e, 0).all() for e in whole]) == pytest.approx(0.95, abs=0.03)
    assert np.mean([covers(e, 0).all() for e in each]) < 0.85
    assert whole[0].kind == "simultaneous 95% interval over 60 seeds"


def test_an_interval_over_instances_covers_the_familys_mean(random):
    samples = random.normal(size=(25, 1, 2000)) + 0.3 * random.normal(size=(25, 20, 2000))
    estimate = statistics.interval(samples, over="instances", warn=False)
    assert covers(estimate, 0).mean() == pytest.approx(0.95, abs=0.015)
    assert estimate.kind == "pointwise 95% interval over 25 instances"


def test_pairing_removes_what_instances_share(random):
    difficulty = 10 * random.normal(size=(30, 1, 2000))
    first, second = (difficulty + random.normal(mean, 1, (30, 4, 2000)) for mean in (1, 0))
    estimate = statistics.paired_difference(first, second, over="instances", warn=False)
    assert covers(estimate, 1).mean() == pytest.approx(0.95, abs=0.015)
    assert (estimate.low > 0).mean() > 0.99


def test_quantile_intervals_cover_at_least_their_level(random):
    samples = random.exponential(size=(300, 4000))
    estimate = statistics.quantile(samples, 0.95)
    assert 0.945 < covers(estimate, np.log(20)).mean() < 0.98


def test_a_quantile_is_unbounded_until_there_are_enough_seeds():
    with pytest.warns(statistics.FewSeedsWarning, match="takes 72"):
        assert statistics.quantile(np.arange(71), 0.95).high == np.inf
    assert statistics.quantile(np.arange(72), 0.95).high == 71


def test_an_exponent_reads_only_its_window():
    x = 10.0 ** np.arange(6)
    estimate = statistics.exponent(x, np.tile(np.minimum(x, 100) ** 0.5, (30, 1)), window=(1, 100))
    assert (estimate.low, estimate.value, estimate.high) == pytest.approx((0.5, 0.5, 0.5))
    assert estimate.quantity == "exponent over 1 to 100"


@pytest.mark.parametrize("shared", [0, 1])
def test_coverage_of_exponents_whether_or_not_columns_share_seeds(random, shared):
    x, hits = 10.0 ** np.arange(4), []
    for _ in range(300):
        noise = random.gamma(4, size=(40, 4)) * random.gamma(4, size=(40, 1)) ** shared
        estimate = statistics.exponent(x, noise * x ** (2 / 3), resamples=300, warn=False)
        hits.append(covers(estimate, 2 / 3))
    assert np.mean(hits) == pytest.approx(0.95, abs=0.035)


def test_an_exponent_that_rests_on_one_seed_is_unbounded():
    samples = np.ones((30, 2))
    samples[1:, 1] = 0
    with pytest.warns(statistics.FewSeedsWarning):
        assert statistics.exponent([1, 10], samples).low == -np.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: statistics.interval([1, np.nan]), r"samples\[1\] is NaN"),
        (lambda: statistics.interval([]), "at least one row"),
        (lambda: statistics.interval(result_of([1])), "such as result.final"),
        (lambda: statistics.interval([1, 2], 95), "level must be"),
        (lambda: statistics.interval([1, 2], over="instance"), "Did you mean 'instances'"),
        (lambda: statistics.paired_difference([1, 2], [1]), "same seeds"),
        (lambda: statistics.exponent([1, 2], [[1, 2, 3]]), "one column for each"),
        (lambda: statistics.exponent([1, 2], [[1, 2]], window=(2, 9)), "two different"),
        (lambda: statistics.exponent([1, 2], [[1, 0]]), "at x = 2"),
        (lambda: result_of([1]).difference(result_of([1], seed=1)), "values of seed"),
        (lambda: result_of([1]).difference(result_of([1], fingerprint="g")), "environments"),
        (lambda: statistics.exponent([1, 2], [[1, 2]], window=(1, None)), "window must be"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_result_shows_its_caveat_and_warns_only_when_asked_for_the_interval():
    result = result_of([300] * 98 + [8000] * 2)
    legend = result.plot().get_legend()
    plt.close(legend.figure)
    summary = json.dumps(result.summary(), allow_nan=False)
    for text in (
        repr(result),
        result._repr_html_(),
        summary,
    ):
        assert "too few seeds" in text
    assert "† too few" in legend.get_title().get_text()
    with pytest.warns(jsr.statistics.FewSeedsWarning):
        low, high = result.interval()
    assert type(low) is type(high) is float
    assert 0 < result.mean - low < high - result.mean


@pytest.mark.parametrize("edit", [lambda x: x.transpose(), lambda x: x.drop_vars("unconverged")])
def test_a_result_file_that_was_rearranged_is_refused(edit, tmp_path):
    edit(result_of([1, 2]).to_xarray()).to_netcdf(tmp_path / "run.nc", engine="h5netcdf")
    with pytest.raises(ValueError, match="removed or changed"):
        jsr.load_result(tmp_path / "run.nc")


@pytest.mark.filterwarnings("ignore::jsparserl.runs.results.statistics.FewSeedsWarning")
def test_only_a_regrets_interval_is_cut_at_zero():
    result = result_of([0, 0, 0, 1, 900])
    plain = statistics.interval(result.final)
    assert plain.low < 0
    assert result.interval() == (0, plain.high) == tuple(result.summary()["interval"])
    ax = result.plot()
    plt.close(ax.figure)
    assert ax.collections[0].get_paths()[0].vertices[:, 1].min() == 0
    assert result.difference(result_of(np.zeros(5))).low == plain.low


def test_one_seed_has_no_interval():
    result = result_of([3])
    assert np.isnan(result.interval()).all()
    assert result.summary()["interval"] == [None, None]
    assert "needs two seeds" in repr(result)


def test_results_pair_seed_by_seed(random):
    first = result_of(random.normal(100, 30, 50))
    second = dataclasses.replace(first, curve=first.curve - random.normal(1, 0.1, (50, 1)))
    estimate = first.difference(second)
    assert 0.9 < estimate.low < estimate.value < estimate.high < 1.1


def test_a_plots_simultaneous_band_is_wider_and_says_so(random):
    result = dataclasses.replace(result_of(np.ones(50)), curve=random.normal(size=(50, 2)))
    heights = {}
    for kind in ("pointwise", "simultaneous"):
        ax = result.plot(simultaneous=kind == "simultaneous")
        plt.close(ax.figure)
        assert kind in ax.get_legend().get_title().get_text()
        heights[kind] = np.ptp(ax.collections[0].get_paths()[0].vertices[:, 1])
    assert heights["simultaneous"] > heights["pointwise"]
