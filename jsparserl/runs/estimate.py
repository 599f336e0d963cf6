"""`estimate_regret`: from a job's batches to a result."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jsparserl.common import checks
from jsparserl.common.pytree import total_bytes
from jsparserl.regressors.solvers.solve import ConvergenceWarning
from jsparserl.runs.evaluation.optimum import warn_if_beaten
from jsparserl.runs.job import MAX_SEEDS, Job
from jsparserl.runs.policy_records import feature_function
from jsparserl.runs.progress import progress_bar
from jsparserl.runs.results.metrics import metric
from jsparserl.runs.results.result import Result, library_versions
from jsparserl.runs.simulation import Outcome


def estimate_regret(
    env: Any,
    agent: Any,
    episodes: int = 20_000,
    num_seeds: int = 1024,
    seed: int = 0,
    *,
    first_seed: int = 0,
    checkpoints: Any = None,
    record: Any = (),
    sampler: str = "auto",
    precision: str = "auto",
    batch_size: int | None = None,
    progress: bool | None = None,
    rollouts: int | None = None,
) -> Result:
    """Runs an agent once for each seed, and sums V* − V^π over the episodes' policies.

    That is exact, except in a simulator, where it is estimated from fresh rollouts.

    It adds up the gaps V* − Q* of the policy's actions, which are solved once in float64, so that
    no two large numbers are subtracted. Actions whose values differ only by rounding count as tied.
    Run i draws from `fold_in(key(seed), i)`, and i is below 2³².

    The sampler "episodes" plays step by step, with probabilities rounded to multiples of 2⁻³¹, and
    a probability of 0 never happens. "counts" draws how often each transition happened, with the
    same distribution. It needs tabular actions, and an agent that does not ask for whole episodes.

    Float64 is required for counts, for 2³¹ steps or more, and for a family. It is also chosen in
    these cases, in which forcing float32 warns:

    - Values or features lie outside 1e-8 to 1e8.
    - Gaps are below 2⁻¹⁶ of the largest return, and confusing those actions in all N episodes would
      cost 1% or more of √N episodes of uniform play.
    - The agent asks for it. Built-in ones do so for a λ too small to check convergence, and the
      optimistic ones where a known reward lies far from all others, or where over 10,000 unknown
      rewards are added up.

    A simulator's policy gets 256 rollouts by default, 16 if the agent has over 200 policies, and 2
    if it changes after every episode. Their noise also widens the quantiles of single seeds.

    Args:
        env: an MDP, a bandit, a simulator with `optimal_q` or `optimal_value`, or a traceable
            function from a key to an MDP, which gives each seed its own instance.
        agent: a learner from `jsparserl.agents`, or your own.
        episodes: N, at most 1e15.
        num_seeds: the number of independent runs.
        seed: the root of all randomness.
        first_seed: the index of the first run. Run i sees the same draws in any call.
        checkpoints: the episodes at which the curve is kept, or a number of even ones.
        record: diagnostics to keep for each seed, such as "weights", "support" or "gap".
        sampler: "episodes", "counts", or "auto" for the cheaper.
        precision: "float32", "float64", or "auto" for the first that is enough.
        batch_size: seeds that run side by side; by default what suits the devices' memory.
        progress: whether to show a bar and say when it compiles. By default a log file gets
            only the long waits.
        rollouts: in a simulator, the rollouts that evaluate each phase's policy, however long it
            is played. By default 256, and fewer for an agent with many phases.

    Returns:
        A `Result`, with each seed's cumulative regret in `.curve[seeds, checkpoints]`.
    """
    return _estimate("regret", **locals())


def estimate_return(
    env: Any,
    agent: Any,
    episodes: int = 20_000,
    num_seeds: int = 1024,
    seed: int = 0,
    *,
    first_seed: int = 0,
    checkpoints: Any = None,
    record: Any = (),
    sampler: str = "auto",
    precision: str = "auto",
    batch_size: int | None = None,
    progress: bool | None = None,
    rollouts: int | None = None,
) -> Result:
    """Runs an agent once for each seed, and sums the mean return V^π over the episodes' policies.

    It needs no optimum. The arguments are those of `estimate_regret`.

    Returns:
        A `Result`, with each seed's cumulative return in `.curve[seeds, checkpoints]`.
    """
    return _estimate("return", **locals())


def _estimate(
    metric: str, *, num_seeds: int, first_seed: int, progress: bool | None, **options: Any
) -> Result:
    num_seeds = checks.count("num_seeds", num_seeds, most=MAX_SEEDS)
    first_seed = checks.count("first_seed", first_seed, least=0, most=MAX_SEEDS)
    job = Job.create(num_seeds=num_seeds, metric=metric, **options)
    outcomes = job.run(job.batches(first_seed, num_seeds), quiet=progress is False)
    return assemble(job, _with_progress(outcomes, job, num_seeds, progress), first_seed, num_seeds)


def _with_progress(
    outcomes: Iterable[tuple[int, Outcome]], job: Job, num_seeds: int, show: bool | None
) -> Iterator[tuple[int, Outcome]]:
    with progress_bar(num_seeds, show) as bar:
        for item in outcomes:
            bar.update(min(job.batch_size, num_seeds - bar.n))
            yield item


def assemble(
    job: Job, outcomes: Iterable[tuple[int, Outcome]], first_seed: int, num_seeds: int
) -> Result:
    """Puts the wanted seeds of (batch, outcome) pairs, in any order, into one result."""
    whole: Any = None
    missing = set(job.batches(first_seed, num_seeds))
    for batch, outcome in outcomes:
        if whole is None:
            size = total_bytes(outcome) // job.batch_size * num_seeds
            checks.fits_memory("the result", size, "Record less, or use fewer seeds.")
            whole = jax.tree.map(lambda x: np.empty((num_seeds, *x.shape[1:]), x.dtype), outcome)
            whole = whole._replace(curve=np.empty(whole.curve.shape, np.float64))
        offset = batch * job.batch_size - first_seed
        start, stop = max(offset, 0), min(offset + job.batch_size, num_seeds)
        for target, part in zip(jax.tree.leaves(whole), jax.tree.leaves(outcome), strict=True):
            target[start:stop] = part[start - offset : stop - offset]
        missing.remove(batch)
    if missing:
        raise RuntimeError(f"batch {min(missing)} never arrived")

    if failures := int(whole.unconverged.sum()):
        advice = " Try precision='float64'." * (job.settings["precision"] == "float32")
        warnings.warn(
            f"{failures:,} fits in {np.count_nonzero(whole.unconverged):,} of {num_seeds:,} seeds "
            f"did not converge; see result.unconverged.{advice}",
            ConvergenceWarning,
            stacklevel=4,
        )
    if crowded := np.count_nonzero(whole.records.get("overflow", 0)):
        warnings.warn(
            f"in {crowded:,} of {num_seeds:,} seeds more columns matter than the learner can hold, "
            "so its policy ignores some; see result.records['overflow']. Raise max_columns, or "
            "give it features that sum the columns up.",
            stacklevel=4,
        )
    if job.settings.get("evaluation") == "returns" and metric(job.settings) == "regret":
        warn_if_beaten(whole.curve, job.checkpoints, job.optimal_value)
    values = whole.records.get("optimal_value", job.optimal_value)
    return Result(
        checkpoints=job.checkpoints,
        curve=whole.curve,
        unconverged=whole.unconverged,
        optimal_value=float(np.mean(values)),
        records=whole.records,
        settings={**job.settings, "first_seed": first_seed},
        versions=library_versions(),
        feature_function=feature_function(job.loop, job.settings),
    )
