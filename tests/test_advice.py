"""The advice in a message works when it is followed."""

import traceback

import pytest

import jsparserl as jsr


def test_arms_that_do_not_span():
    bandit = jsr.envs.linear_bandit(3, dim=5)
    with pytest.raises(ValueError, match="within_span=True"):
        jsr.theory.optimal_design(bandit.features)
    assert jsr.theory.optimal_design(bandit.features, within_span=True).sigma_min > 0

    with pytest.raises(ValueError, match="explore='uniform'") as refusal:
        jsr.estimate_regret(bandit, jsr.agents.ESTC(explore="design"), 100, 2)
    assert "within_span" not in "".join(traceback.format_exception(refusal.value))
    assert jsr.estimate_regret(bandit, jsr.agents.ESTC(explore="uniform"), 100, 2).mean > 0
