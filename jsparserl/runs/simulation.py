"""What the batching machinery runs: one pure function of a key, and its inputs."""

import reprlib
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from jsparserl.common.pytree import Array, Node, static

SAMPLERS = ("auto", "episodes", "counts")
PRECISIONS = ("auto", "float32", "float64")


class Outcome(NamedTuple):
    """One seed's results or, with a first axis of seeds, a batch's."""

    curve: Array  # [C]: cumulative regret; NaN if the agent played an invalid policy
    unconverged: Array  # the number of fits that did not converge
    records: dict[str, Array]


class Request(NamedTuple):
    """What the user asked for, already checked."""

    episodes: int
    checkpoints: np.ndarray
    record: Any
    sampler: str
    precision: str


class Simulation(NamedTuple):
    """A job for one seed: `program(key, inputs)` returns an Outcome."""

    program: Callable[[Array, Any], Outcome]  # hashable: equal programs share a compilation
    inputs: Any  # a pytree of NumPy arrays that all seeds share
    float64: bool
    bytes_per_seed: int
    optimal_value: float
    settings: dict[str, Any]  # environment, sampler, oracles and the like, as JSON values


def record_items(record: Any) -> tuple[Any, ...]:
    """`record=` as a tuple, from None, one item or several."""
    if isinstance(record, Iterable) and not isinstance(record, str):
        return tuple(record)
    return () if record is None else (record,)


def choose_float64(precision: str, reasons: dict[str, bool]) -> bool:
    """Float64 where asked for or needed. `reasons` names what float32 could not do."""
    needed = [reason for reason, holds in reasons.items() if holds]
    if needed and precision == "float32":
        raise ValueError(f"precision='float32' would give wrong numbers for {needed[0]}")
    return precision == "float64" or bool(needed)


class Parameters(Node):
    """An agent as a pytree: its floats and arrays are data, and the rest is constant."""

    numbers: dict[str, Array]
    kind: type = static()
    constants: tuple[tuple[str, Hashable], ...] = static()

    @classmethod
    def of(cls, agent: Any) -> "Parameters":
        """Splits an agent by its attributes."""
        numbers, constants = {}, []
        for name, value in vars(agent).items():
            if isinstance(value, float | np.floating | np.ndarray | jax.Array):
                numbers[name] = np.asarray(value)
                continue
            value = tuple(value) if isinstance(value, list) else value
            try:
                hash(value)
            except TypeError:
                raise ValueError(
                    f"{type(agent).__name__}.{name} must be a number, an array or a hashable "
                    f"constant, got {reprlib.repr(value)}"
                ) from None
            constants.append((name, value))
        return cls(numbers, type(agent), tuple(constants))

    def agent(self) -> Any:
        """The agent again, with whatever its numbers have become."""
        agent: Any = object.__new__(self.kind)
        vars(agent).update(self.constants, **self.numbers)
        return agent
