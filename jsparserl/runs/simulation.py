"""What MDPs and bandits share: a request, the loop that answers it, and the choices made for it."""

import dataclasses
import warnings
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import checks, user_code
from jsparserl.common.compilation.stages import Stage, inline
from jsparserl.common.pytree import Array, Node, static
from jsparserl.runs.evaluation.cumulative import choose_checkpoints, padded
from jsparserl.runs.fingerprints import plain_values
from jsparserl.runs.recorders import Ending, Phase, Recorder, as_recorders
from jsparserl.runs.results.metrics import METRICS

SAMPLERS = ("auto", "episodes", "counts")
HEAVY_BYTES = 16_000  # of one seed's state
PRECISIONS = ("auto", "float32", "float64")


class Outcome(NamedTuple):
    """One seed's results or, with a first axis of seeds, a batch's."""

    curve: Array  # [C]: cumulative regret; NaN if the agent played an invalid policy
    unconverged: Array  # the number of fits that did not converge
    records: dict[str, Array]

    @property
    def final(self) -> Array:
        """The regret after N episodes."""
        return self.curve[..., -1]


class Request(NamedTuple):
    """What the user asked for."""

    episodes: int
    checkpoints: np.ndarray
    recorders: tuple[Recorder, ...]
    sampler: str
    precision: str
    metric: str
    rollouts: int | None

    @classmethod
    def checked(
        cls,
        episodes: Any,
        checkpoints: Any,
        record: Any,
        sampler: str,
        precision: str,
        metric: str = "regret",
        rollouts: Any = None,
    ) -> "Request":
        """From the arguments of `estimate_regret`."""
        episodes = checks.count("episodes", episodes)
        return cls(
            episodes,
            choose_checkpoints(checkpoints, episodes),
            as_recorders(record),
            checks.choice("sampler", sampler, SAMPLERS),
            checks.choice("precision", precision, PRECISIONS),
            checks.choice("metric", metric, METRICS),
            None if rollouts is None else checks.count("rollouts", rollouts, least=2, most=2**24),
        )


class Loop(Node):
    """One seed's whole run, as a function of its key.

    Static fields are all that is fixed at compile time. Changing the others compiles nothing.
    """

    agent: Any
    checkpoints: Array  # they end at N
    recorders: tuple[Recorder, ...] = static()
    heavy: bool = static()  # whether it is worth XLA's slower compilation, for large arrays

    @staticmethod
    def shared_fields(agent: Any, request: Request) -> tuple[Any, Array, tuple[Recorder, ...]]:
        """The first three fields, for a prepared agent."""
        agent = jax.tree.map(lambda leaf: leaf, agent)  # a copy, whose floats are arrays
        return agent, padded(request.checkpoints), request.recorders

    def version(self) -> Hashable:
        """That of its users' code, as it is now."""
        return user_code.version_of(self)

    def __call__(self, key: Array, stage: Stage = inline) -> Outcome:
        with jax.default_matmul_precision("highest"), jax.threefry_partitionable(True):
            return self.run(stage, key)

    def run(self, stage: Stage, key: Array) -> Outcome:
        """The loop itself, from a key's bits. All its arithmetic is in calls of `stage`."""
        raise NotImplementedError

    def observe(
        self, key: Array, env: Any, notes: tuple[Any, ...], phase: Phase
    ) -> tuple[Any, ...]:
        """The recorders' notes after a phase."""
        pairs = zip(self.recorders, notes, strict=True)
        return tuple(recorder.observe(key, env, kept, phase) for recorder, kept in pairs)

    def conclude(
        self, curve: Array, notes: tuple[Any, ...], ending: Ending, records: dict[str, Array]
    ) -> Outcome:
        """The outcome, with the recorders' results added to `records`."""
        for recorder, kept in zip(self.recorders, notes, strict=True):
            records = records | recorder.finish(kept, ending)
        if "overflow" in ending.report:  # a run warns of it, whatever it records
            records = records | {"overflow": ending.report["overflow"]}
        return Outcome(curve, jnp.int32(ending.report.get("unconverged", 0)), records)


@dataclasses.dataclass(frozen=True)
class Simulation:
    """A loop, with what is needed to run it."""

    loop: Loop
    float64_reason: str | None  # why float32 will not do
    float64: bool
    bytes_per_seed: int  # in float64
    work: float  # roughly, the bytes that one seed's run touches
    optimal_value: float
    settings: dict[str, Any]  # JSON values that determine the numbers
    # Fewer seeds leave vector units idle, unless each has long rows of its own.
    smallest_batch: int = dataclasses.field(default=16, kw_only=True)


def choose_precision(
    precision: str, impossible: Mapping[str, bool], unreliable: Mapping[str, bool]
) -> tuple[str | None, bool]:
    """Why float64 is needed, if it is, and whether to use it.

    Forcing float32 is refused for the reasons in `impossible`, and warns for the `unreliable`.
    """
    reason = next((text for text, holds in {**impossible, **unreliable}.items() if holds), None)
    if reason is not None and precision == "float32":
        if reason in impossible:
            raise ValueError(f"precision='float32' would give wrong numbers for {reason}")
        warnings.warn(
            f"precision='float32' may give wrong numbers for {reason}. Leave precision out, or "
            "use 'float64'.",
            stacklevel=2,
        )
    return reason, precision == "float64" or (precision == "auto" and reason is not None)


def describe(env: Any, name: str, digest: str, agent: Any, sampler: str) -> dict[str, Any]:
    """The settings that every result records of an environment and a prepared agent."""
    return {
        "environment": name,
        "fingerprint": digest,
        "sizes": env.sizes(),
        "parameters": plain_values(vars(agent)),
        "sampler": sampler,
    }
