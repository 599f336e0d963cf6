"""`measure_proof`: the proof of Theorem 3.4, measured on a given learner."""

from typing import Any, NamedTuple

import numpy as np

from jsparserl.common import checks
from jsparserl.core.model import MDP
from jsparserl.runs.estimate import estimate_regret
from jsparserl.runs.hard_recorders import Divergence, Measurements, StoppingTime
from jsparserl.runs.job import MAX_SEEDS
from jsparserl.runs.results.result import Result
from jsparserl.theory import lower_bound

_CANDIDATES = 32  # the features whose cross terms are measured


class Proof(NamedTuple):
    """What `measure_proof` found."""

    stopping_time: float  # E τ_k
    z_tilde: np.ndarray  # [d − 1], for `envs.hard(alternative=)`
    exact: bool  # whether every z̃ was compared; if not, this one is below their average
    kl: float  # KL(M_k ‖ alternative) before the gate is found
    kl_bound: float  # at the measured mean number of such episodes
    regret_floor: float | None  # None where it is not proved: ε > 1/(8(s − 1)) or H < 3
    result: Result  # the regret, and each seed's "stopping_time", "found_gate" and "kl"


def measure_proof(
    mdp: MDP, agent: Any, episodes: int | None = None, num_seeds: int = 256, seed: int = 0
) -> Proof:
    """Measures τ_k, the least-measured z̃ of eq. 3.5 and the KL divergence, beside its bound.

    z̃ minimises a mean over `num_seeds` runs. The rest comes from as many fresh runs, since the
    smallest of d noisy means would understate the KL.

    The KL is exact for each policy, for s up to 33. For s ≥ 3, z̃ comes from the 32 least-measured
    features, which is enough for the bound.

    Args:
        mdp: M_k from `envs.hard`, or its table.
        agent: any learner. The lower bound holds for those without the exploratory policy.
        episodes: N; the number of gates by default.
        num_seeds: the runs in each of the two sets.
        seed: the root of all randomness.

    Returns:
        `.stopping_time`, the mean of τ_k; `.z_tilde[d − 1]`, and `.exact` if every z̃ was compared;
        `.kl` and `.kl_bound`; `.regret_floor`, or None where it is not proved; and the run's
        `.result`.
    """
    gates, sparsity, eps, _, theta = lower_bound.with_alternatives(mdp)
    episodes = gates if episodes is None else episodes
    num_seeds = checks.count("num_seeds", num_seeds, most=MAX_SEEDS // 2)

    def run(record: Any, first_seed: int) -> Result:
        options = {"first_seed": first_seed, "record": record, "precision": "float64"}
        return estimate_regret(mdp, agent, episodes, num_seeds, seed, **options)

    def measured(places: tuple[int, ...] | None) -> np.ndarray:
        return run(Measurements(places), num_seeds).records["measurements"].mean(axis=0)

    free = places = np.flatnonzero(theta == 0)
    if len(free) > _CANDIDATES:
        kept = 1 if sparsity == 2 else _CANDIDATES
        places = free[np.argsort(measured(None)[free], kind="stable")[:kept]]
    signs, exact = np.ones(1), True
    if len(places) > 1:
        signs, exact = lower_bound.smallest_form(measured(tuple(places.tolist())), sparsity - 1)
        exact = exact and len(places) == len(free)
    z_tilde = np.zeros(gates - 1)
    z_tilde[places] = signs

    chosen = np.flatnonzero(z_tilde)
    divergence = Divergence(tuple(chosen.tolist()), tuple(z_tilde[chosen].tolist()))
    result = run((StoppingTime(), divergence), 0)
    stopping_time, found = (result.records[x].mean() for x in ("stopping_time", "found_gate"))
    sizes: dict[str, Any] = {"gates": gates, "sparsity": sparsity, "eps": eps}
    least_regret = None
    if lower_bound.bound_is_proved(sparsity, mdp.horizon, eps):
        least_regret = lower_bound.regret_floor(**sizes, horizon=mdp.horizon, episodes=episodes)
    bound = lower_bound.kl_bound(**sizes, episodes=stopping_time - found)
    kl = float(result.records["kl"].mean())
    return Proof(float(stopping_time), z_tilde, exact, kl, bound, least_regret, result)
