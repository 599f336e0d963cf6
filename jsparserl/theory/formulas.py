"""The paper's prescriptions for N1 and λ and its bounds, unrounded, with natural logarithms."""

import math

from jsparserl.common import checks

LENGTH_RULES = ("theorem", "remark-a2")
LAMBDA_RULES = ("theorem", "lemma")
BOUND_RULES = ("proved", "printed", "remark-a2", "remark-a2-printed")


def exploration_length(
    *,
    dim: int,
    horizon: int,
    episodes: float,
    sparsity: int | None = None,
    c_min: float | None = None,
    delta: float = 0.05,
    rule: str = "theorem",
) -> float:
    """N1, which may well exceed N.

    "theorem" (4.3): (2048·s²H⁴N²·log(2dH/δ) / C²)^⅓.
    "remark-a2": (512·H⁴N²·log(2dH/δ))^⅓, which needs neither s nor C.

    Args:
        dim: d, the number of features.
        horizon: H, the steps in an episode.
        episodes: N.
        sparsity: s, the number of active features.
        c_min: C, a lower value of the restricted eigenvalue.
        delta: δ, the probability with which the theory may fail.
        rule: one of the two above.
    """
    horizon = checks.count("horizon", horizon)
    episodes = checks.number("episodes", episodes, least=1)
    length = math.cbrt(512 * horizon**4 * _confidence(dim, delta, horizon))
    if checks.choice("rule for N1", rule, LENGTH_RULES) == "theorem":
        length *= math.cbrt(2 * _difficulty(sparsity, c_min)) ** 2
    return length * math.cbrt(episodes) ** 2


def break_even_episodes(
    *,
    dim: int,
    horizon: int,
    sparsity: int | None = None,
    c_min: float | None = None,
    delta: float = 0.05,
    rule: str = "theorem",
) -> float:
    """The N at which `exploration_length` equals N. Below it the rule never stops exploring.

    Args:
        dim: d, the number of features.
        horizon: H, the steps in an episode.
        sparsity: s, the number of active features.
        c_min: C, a lower value of the restricted eigenvalue.
        delta: δ, the probability with which the theory may fail.
        rule: as for `exploration_length`.
    """
    first = exploration_length(
        dim=dim, horizon=horizon, episodes=1, sparsity=sparsity, c_min=c_min, delta=delta, rule=rule
    )
    return first * first * first  # a power would raise on overflow


def regularization(
    *,
    dim: int,
    horizon: int,
    episodes: float | None = None,
    explore_episodes: float | None = None,
    delta: float = 0.05,
    rule: str = "theorem",
) -> float:
    """λ of eq. 4.1.

    "theorem" (4.3): H·√(log(2d) / N).
    "lemma" (A.1, which the proof needs): H·√(log(2d/δ) / N1), as a fold has R·H = N1 samples.

    Args:
        dim: d, the number of features.
        horizon: H, the steps in an episode.
        episodes: N, for the theorem's rule.
        explore_episodes: N1, for the lemma's.
        delta: δ, the probability with which the theory may fail.
        rule: one of the two above.
    """
    dim, horizon = checks.count("dim", dim), checks.count("horizon", horizon)
    if checks.choice("rule for lam", rule, LAMBDA_RULES) == "theorem":
        return horizon * math.sqrt(math.log(2 * dim) / checks.number("episodes", episodes, least=1))
    samples = checks.number("explore_episodes", explore_episodes, least=1)
    return horizon * math.sqrt(_confidence(dim, delta) / samples)


def regret_bound(
    *,
    dim: int,
    sparsity: int,
    horizon: int,
    episodes: float,
    c_min: float,
    delta: float = 0.05,
    rule: str = "proved",
) -> float:
    """A bound on R_N that holds with probability 1 − δ. It may well exceed the trivial H·N.

    With the theorem's N1:
    "proved": 2·H·N1, which Appendix A proves.
    "printed": 2·N1, which eq. 4.2 states, and which is smaller by a factor of H.

    With the N1 of Remark A.2:
    "remark-a2": (1 + 2s/C)·H·N1, which its derivation gives.
    "remark-a2-printed": 4·(s/C)·s^⅔·H·N1, which it states.

    Args:
        dim: d, the number of features.
        sparsity: s, the number of active features.
        horizon: H, the steps in an episode.
        episodes: N.
        c_min: C, a lower value of the restricted eigenvalue.
        delta: δ, the probability with which the theory may fail.
        rule: one of the four above.
    """
    rule = checks.choice("rule for the bound", rule, BOUND_RULES)
    horizon, sparsity = checks.count("horizon", horizon), checks.count("sparsity", sparsity)
    difficulty = _difficulty(sparsity, c_min)
    length_rule, multiple = {
        "proved": ("theorem", 2 * horizon),
        "printed": ("theorem", 2),
        "remark-a2": ("remark-a2", (1 + 2 * difficulty) * horizon),
        "remark-a2-printed": ("remark-a2", 4 * difficulty * math.cbrt(sparsity) ** 2 * horizon),
    }[rule]
    return multiple * exploration_length(
        dim=dim,
        horizon=horizon,
        episodes=episodes,
        sparsity=sparsity,
        c_min=c_min,
        delta=delta,
        rule=length_rule,
    )


def value_error_bound(
    *,
    dim: int,
    sparsity: int,
    horizon: int,
    explore_episodes: float,
    c_min: float,
    delta: float = 0.05,
) -> float:
    """Lemma A.1's bound on the record "value_error": 32√2·(s/C)·H³·√(log(2dH/δ) / N1).

    Like `weight_error_bound`, it assumes the lemma's λ, and an N1 above a threshold whose constant
    the paper leaves open. Neither is checked.

    Args:
        dim: d, the number of features.
        sparsity: s, the number of active features.
        horizon: H, the steps in an episode.
        explore_episodes: N1.
        c_min: C, a lower value of the restricted eigenvalue.
        delta: δ, the probability with which the theory may fail.
    """
    horizon = checks.count("horizon", horizon)
    samples = checks.number("explore_episodes", explore_episodes, least=1)
    deviation = math.sqrt(2 * _confidence(dim, delta, horizon) / samples)
    return 32 * _difficulty(sparsity, c_min) * horizon**3 * deviation


def weight_error_bound(
    *,
    dim: int,
    sparsity: int,
    horizon: int,
    explore_episodes: float,
    c_min: float,
    delta: float = 0.05,
) -> float:
    """Lemma B.1's bound on one stage of the record "weight_error": 16√2·(s/C)·λ, with A.1's λ.

    Args:
        dim: d, the number of features.
        sparsity: s, the number of active features.
        horizon: H, the steps in an episode.
        explore_episodes: N1.
        c_min: C, a lower value of the restricted eigenvalue.
        delta: δ, the probability with which the theory may fail.
    """
    lam = regularization(
        dim=dim, horizon=horizon, explore_episodes=explore_episodes, delta=delta, rule="lemma"
    )
    return 16 * math.sqrt(2) * _difficulty(sparsity, c_min) * lam


def _confidence(dim: int, delta: float, stages: int = 1) -> float:
    """log(2d·stages/δ)."""
    delta = checks.number("delta", delta, least=0, most=1, strict=True)
    return math.log(2 * checks.count("dim", dim) * stages) - math.log(delta)


def _difficulty(sparsity: int | None, c_min: float | None) -> float:
    """s/C."""
    return checks.count("sparsity", sparsity) / checks.number("c_min", c_min, least=0, strict=True)
