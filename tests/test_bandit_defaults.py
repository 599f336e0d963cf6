"""Bandit learners learn with no arguments, in any units."""

import numpy as np
import pytest
from sklearn.datasets import load_wine

import jsparserl as jsr
from jsparserl.agents import ESTC, DRLasso, LassoBandit, LinTS, LinUCB, SALasso, ThresholdedLasso
from jsparserl.studies.paper.bandits import costly_information

SCALES, ORIGINS = 10.0 ** np.array([-3, 0, 3, 1, -1]), np.array([5, -200, 0, 1e3, 3])


def quick_and_slow(quick, slow):
    return [*quick, *(pytest.param(agent, marks=pytest.mark.slow) for agent in slow)]


@pytest.mark.parametrize(
    "agent", quick_and_slow([LinUCB, ThresholdedLasso], [LinTS, SALasso, LassoBandit, ESTC])
)
def test_units_of_data_do_not_change_the_regret_or_the_fit(agent):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 5))
    pay = np.c_[x[:, 0], -x[:, 0], x[:, 1] + 0.5] + 0.1 * rng.normal(size=(300, 3))

    def play(x, pay):
        bandit, record = jsr.envs.from_rewards(x, pay), ["weights", "intercepts"]
        result = jsr.estimate_regret(bandit, agent(), 400, 4, record=record)
        weights, intercepts = (result.records[name][0] for name in record)
        assert not result.unconverged.any()
        return result.final, x @ weights.reshape(3, 5).T + intercepts

    regret, fitted = play(x, pay)
    moved, moved_fit = play((x + ORIGINS) * SCALES, 50 * pay - 1e4)
    np.testing.assert_allclose(moved / 50, regret, rtol=1e-3)
    np.testing.assert_allclose((moved_fit + 1e4) / 50, fitted, atol=0.02)
    assert regret.mean() < 0.45 * 400 * (pay.max(axis=1) - pay.mean(axis=1)).mean()
    assert np.corrcoef(fitted.max(axis=1), pay.max(axis=1))[0, 1] > 0.9


@pytest.mark.parametrize(
    "agent", quick_and_slow([DRLasso], [LinUCB, LinTS, SALasso, ThresholdedLasso, ESTC])
)
def test_units_of_shared_features_do_not_change_the_regret(agent):
    features, theta = np.random.default_rng(1).uniform(-1, 1, (32, 3, 5)), np.array([2, 0, 0, 1, 0])
    plain = jsr.envs.contextual_bandit(features, theta, noise=0.3)
    moved = jsr.envs.contextual_bandit((features + ORIGINS) * SCALES, 7 * theta / SCALES, noise=2.1)
    first, second = (jsr.estimate_regret(x, agent(), 1000, 8).mean for x in (plain, moved))
    assert second / 7 == pytest.approx(first, rel=0.02)
    assert first < 0.3 * 1000 * plain.gaps().mean()


@pytest.mark.parametrize("agent", quick_and_slow([LinUCB], [LinTS]))
def test_every_plain_arm_is_tried_whatever_the_noise_and_the_sign(agent):
    for noise, shift in [(1, 0), (0.1, 0), (0, 0), (0.1, -100)]:
        means = np.array([1, 1.5, 2, 2.5, 3]) + shift
        bandit = jsr.envs.linear_bandit(np.eye(5), means, noise=noise)
        result = jsr.estimate_regret(bandit, agent(), 2000, 32, record="weights")
        assert result.mean < (200 if noise == 1 else 30)  # uniform play has 2,000
        assert np.median(result.records["weights"][:, -1]) == pytest.approx(means[-1], abs=0.05)


@pytest.mark.slow
def test_lasso_bandit_is_no_worse_with_less_noise():
    bandits = (jsr.envs.gaussian_bandit(5, 20, 5, 0.7, None, noise=x) for x in (0.5, 0.05))
    loud, quiet = (jsr.estimate_regret(x, LassoBandit(), 2000, 16).mean for x in bandits)
    assert quiet < loud < 400  # uniform play has 4,300


@pytest.mark.slow
@pytest.mark.parametrize("agent", [LinUCB, LinTS, SALasso, ThresholdedLasso, LassoBandit, ESTC])
def test_wine_works_as_it_comes(agent):
    wine = jsr.envs.from_labels(*load_wine(return_X_y=True))
    assert jsr.estimate_regret(wine, agent(), 1000, 8).mean < 250  # uniform play has 667


@pytest.mark.parametrize("explore", [None, "design"])
def test_estc_fits_the_columns_that_its_design_identifies(explore):
    # On the arms of the raw design, the costly feature is always 1.
    bandit, agent = costly_information(8), jsr.agents.ESTC(2000, explore=explore)
    result = jsr.estimate_regret(bandit, agent, 3000, 16, record="gap")
    assert not result.records["gap"].any()
