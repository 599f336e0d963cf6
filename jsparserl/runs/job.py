"""A job: everything but the seeds. It runs any range of them, here or on a worker."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jsparserl.agents.round_protocol import BanditAgent
from jsparserl.bandit.model import Bandit
from jsparserl.common import bits, checks
from jsparserl.common.pytree import enable_x64, total_bytes
from jsparserl.evaluation.cumulative import choose_checkpoints
from jsparserl.mdp.model import MDP
from jsparserl.runs import devices as hardware
from jsparserl.runs.bandit_setup import simulate_bandit
from jsparserl.runs.mdp_setup import simulate_mdp
from jsparserl.runs.simulation import PRECISIONS, SAMPLERS, Outcome, Request, Simulation

MAX_SEEDS = 2**32


@dataclasses.dataclass(frozen=True)
class Job:
    """Batch b is always seeds b·size to (b+1)·size − 1, so any split gives the same numbers."""

    simulation: Simulation
    checkpoints: np.ndarray
    batch_size: int
    settings: dict[str, Any]  # JSON values that determine the numbers

    @classmethod
    def create(
        cls,
        env: Any,
        agent: Any,
        episodes: int,
        num_seeds: int,
        seed: int = 0,
        *,
        checkpoints: Any = None,
        record: Any = (),
        sampler: str = "auto",
        precision: str = "auto",
        batch_size: int | None = None,
    ) -> "Job":
        """Checks the request and settles every choice, without compiling the simulation."""
        episodes = checks.count("episodes", episodes)
        num_seeds = checks.count("num_seeds", num_seeds, most=MAX_SEEDS)
        words = bits.key_bits(seed)
        request = Request(
            episodes,
            choose_checkpoints(checkpoints, episodes),
            record,
            checks.choice("sampler", sampler, SAMPLERS),
            checks.choice("precision", precision, PRECISIONS),
        )
        checks.fits_memory(
            "the result",
            16 * num_seeds * len(request.checkpoints),
            "Use fewer seeds or checkpoints.",
        )
        simulation = _simulation(env, agent, request)
        if batch_size is None:
            devices = hardware.choose_devices(simulation.float64)
            shared = total_bytes(simulation.inputs)
            batch_size = hardware.choose_batch_size(
                devices, simulation.bytes_per_seed, shared, num_seeds
            )
        batch_size = checks.count("batch_size", batch_size, most=2**24)
        settings = {
            "agent": repr(agent),
            **simulation.settings,
            "episodes": episodes,
            "seed": (int(words[0]) << 32) + int(words[1]),
            "precision": "float64" if simulation.float64 else "float32",
            "batch_size": batch_size,
        }
        return cls(simulation, request.checkpoints, batch_size, settings)

    def batches(self, first_seed: int, num_seeds: int) -> range:
        """The batches that hold these seeds."""
        checks.count("first_seed + num_seeds", first_seed + num_seeds, most=MAX_SEEDS)
        return range(first_seed // self.batch_size, -(-(first_seed + num_seeds) // self.batch_size))

    def compile(self) -> Callable[[int], Outcome]:
        """A function from a batch's number to its outcome in NumPy, safe to call from threads."""
        program, float64 = self.simulation.program, self.simulation.float64
        devices = hardware.choose_devices(float64)
        root = bits.key_bits(self.settings["seed"])
        offsets = np.arange(self.batch_size + -self.batch_size % len(devices), dtype=np.uint32)
        with enable_x64(float64):
            inputs = hardware.replicate(self.simulation.inputs, devices)
            lowered = hardware.batch_function(program, devices).lower(root, offsets, inputs)
            compiled = lowered.compile()
        checks.fits_memory(
            f"a batch of {self.batch_size:,} seeds",
            hardware.working_memory(compiled.runtime_executable()),
            "Set a smaller batch_size.",
            limit=hardware.memory_per_device(devices),
        )

        def run(batch: int) -> Outcome:
            with enable_x64(float64):  # it does not carry over to other threads
                indices = offsets + np.uint32(batch * self.batch_size)
                outcome = jax.device_get(compiled(root, indices, inputs))
            outcome = jax.tree.map(lambda leaf: leaf[: self.batch_size], outcome)
            return self._checked(outcome._replace(curve=outcome.curve[:, : len(self.checkpoints)]))

        return run

    def run(self, batches: Iterable[int]) -> Iterator[tuple[int, Outcome]]:
        """Yields each batch with its outcome, in order, keeping every core busy."""
        run = self.compile()
        lanes = hardware.concurrent_batches(hardware.choose_devices(self.simulation.float64))
        started: collections.deque[tuple[int, Future[Outcome]]] = collections.deque()
        pool = ThreadPoolExecutor(lanes)
        try:
            for batch in batches:
                started.append((batch, pool.submit(run, batch)))
                if len(started) > 2 * lanes:
                    oldest, future = started.popleft()
                    yield oldest, future.result()
            for batch, future in started:
                yield batch, future.result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _checked(self, outcome: Outcome) -> Outcome:
        if not np.isfinite(outcome.curve).all():
            raise ValueError(
                f"{self.settings['agent']} has no finite regret: it played a policy that is not a "
                "distribution over the available actions (NaN, perhaps), or a longer phase than "
                "it declared. For an MDP agent, jsparserl.check_agent says more."
            )
        return outcome


def _simulation(env: Any, agent: Any, request: Request) -> Simulation:
    if isinstance(env, Bandit):
        return simulate_bandit(env, agent, request)
    if isinstance(env, MDP) or callable(env):
        if isinstance(agent, BanditAgent):
            raise ValueError(
                f"{agent!r} cannot run on an MDP or a family: bandit agents learn unknown rewards "
                "and do not plan over states. Use an MDP agent such as LassoFQI, or a bandit such "
                "as envs.gaussian_bandit()."
            )
        return simulate_mdp(env, agent, request)
    raise ValueError(
        "the environment must come from jsparserl.envs, or be a function from a key to an MDP; "
        f"got {type(env).__name__}"
    )
