"""A job: everything but the seeds. It runs any range of them, here or on a worker."""

import collections
import dataclasses
import functools
import hashlib
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jsparserl.common import bits, checks, user_code
from jsparserl.common.compilation.stages import traced_code
from jsparserl.common.pytree import attributes, enable_x64, is_traced
from jsparserl.runs import devices as hardware
from jsparserl.runs.evaluation.rollouts import FAULTS
from jsparserl.runs.fingerprints import fingerprint
from jsparserl.runs.progress import announcing
from jsparserl.runs.setup import simulate
from jsparserl.runs.simulation import Loop, Outcome, Request, Simulation

MAX_SEEDS = 2**32


@dataclasses.dataclass(frozen=True)
class Job(Simulation):
    """Batch b is always seeds b·size to (b+1)·size − 1, so any split gives the same numbers."""

    checkpoints: np.ndarray
    batch_size: int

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
        metric: str = "regret",
        rollouts: int | None = None,
    ) -> "Job":
        """Checks the request and settles every choice, without compiling the loop."""
        if is_traced(env, seed, episodes, attributes(agent)):
            raise ValueError(
                "estimate_regret runs on the host, so it cannot be traced by jit, vmap or grad. "
                "Use run = jsparserl.regret_function(env, agent, episodes), and transform "
                "run(key), run(key, lam=...) or run(key, env=...)."
            )
        request = Request.checked(
            episodes, checkpoints, record, sampler, precision, metric, rollouts
        )
        num_seeds, root = checks.count("num_seeds", num_seeds, most=MAX_SEEDS), bits.key_bits(seed)
        size = 16 * num_seeds * len(request.checkpoints)
        checks.fits_memory("the result", size, "Use fewer seeds or checkpoints.")
        simulation = simulate(env, agent, request)
        devices = hardware.choose_devices(simulation.float64)
        chosen = hardware.choose_batch_size(devices, simulation, num_seeds)
        if batch_size is not None:
            chosen = checks.count("batch_size", batch_size, most=2**24)
            size = simulation.bytes_per_seed * (chosen // len(devices)) // 8  # surely no less
            advice, limit = "Set a smaller batch_size.", hardware.memory_per_device(devices)
            checks.fits_memory(f"a batch of {chosen:,} seeds", size, advice, limit)
        settings = {
            "agent": repr(agent),
            **simulation.settings,
            "episodes": request.episodes,
            "seed": (int(root[0]) << 32) + int(root[1]),
            "precision": "float64" if simulation.float64 else "float32",
            "batch_size": chosen,
        } | ({"metric": "return"} if request.metric == "return" else {})
        fields: dict[str, Any] = vars(simulation) | {"settings": settings}
        return cls(**fields, checkpoints=request.checkpoints, batch_size=chosen)

    def batches(self, first_seed: int, num_seeds: int) -> range:
        """The batches that hold these seeds."""
        checks.count("first_seed + num_seeds", first_seed + num_seeds, most=MAX_SEEDS)
        return range(first_seed // self.batch_size, -(-(first_seed + num_seeds) // self.batch_size))

    @functools.cached_property
    def digest(self) -> str | None:
        """Of one seed's traced code and its data, if a user's code is part of it."""
        if not user_code.holds_users_code(self.loop):
            return None
        with enable_x64(self.float64):
            code = traced_code(Loop.__call__, self.loop, bits.key_bits(0))
        code = re.sub(r".*callback.*", "", code)  # its address differs by process
        return hashlib.sha256((code + fingerprint(self.loop)).encode()).hexdigest()[:24]

    def compile(self, quiet: bool = False) -> Callable[[int], Outcome]:
        """A function from a batch's number to its outcome in NumPy, safe to call from threads.

        An agent may offer a program that compiles sooner and gives up on rare fits. Its full
        program is then compiled only when a batch needs it, and gives the same numbers.
        """
        quick, lock = self._quick_loop(), threading.Lock()
        runners = [self._runner(quick or self.loop, quiet)]

        def run(batch: int) -> Outcome:
            outcome = (runner := runners[-1])(batch)
            if quick and runner is runners[0] and outcome.unconverged.any():
                with lock:
                    if len(runners) == 1:
                        runners.append(self._runner(self.loop, quiet))
                outcome = runners[1](batch)
            return self._checked(outcome._replace(curve=outcome.curve[:, : len(self.checkpoints)]))

        return run

    def run(self, batches: Iterable[int], quiet: bool = False) -> Iterator[tuple[int, Outcome]]:
        """Yields each batch with its outcome, in order, keeping every core busy."""
        run = self.compile(quiet)
        lanes = hardware.concurrent_batches(hardware.choose_devices(self.float64))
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

    def _quick_loop(self) -> Loop | None:
        if user_code.holds_users_code(self.loop.agent):  # it may not report its unconverged fits
            return None
        agent = self.loop.agent._quick()
        return agent and self.loop.replace(agent=agent)

    def _runner(self, loop: Loop, quiet: bool) -> Callable[[int], Outcome]:
        """Compiles a loop. A batch that turns out not to fit in memory runs in smaller pieces."""
        devices, root = hardware.choose_devices(self.float64), bits.key_bits(self.settings["seed"])
        room = hardware.memory_per_device(devices) / hardware.concurrent_batches(devices)
        share = -(-self.batch_size // len(devices))
        with announcing("compiling", quiet), jax.core.eval_context(), enable_x64(self.float64):
            program = hardware.compile_batch(loop, share * len(devices), devices)
            while program.memory() > room and share > 1:
                share = max(1, min(share // 2, int(0.9 * share * room / program.memory())))
                program = hardware.compile_batch(loop, share * len(devices), devices)
            limit, width = hardware.memory_per_device(devices), share * len(devices)
            checks.fits_memory("a single seed of this job", program.memory(), limit=limit)

        def run(batch: int) -> Outcome:
            count = -(-self.batch_size // width) * width
            indices = np.arange(count, dtype=np.uint32) + np.uint32(batch * self.batch_size)
            keys = np.stack(bits.threefry(root, np.zeros_like(indices), indices), axis=1)  # fold_in
            with enable_x64(self.float64):  # it does not carry over to other threads
                pieces = [jax.device_get(program(x)) for x in keys.reshape(-1, width, 2)]
            return jax.tree.map(lambda *x: np.concatenate(x)[: self.batch_size], *pieces)

        return run

    def _checked(self, outcome: Outcome) -> Outcome:
        if np.any(faults := outcome.records.pop("fault", 0)):
            raise ValueError(f"in {self.settings['environment']}, {FAULTS[np.max(faults)]}")
        if not np.isfinite(outcome.curve).all():
            raise ValueError(
                f"{self.settings['agent']} has no finite regret: it played a policy that is not a "
                "distribution over the available actions (NaN, perhaps), or a longer phase than "
                "it declared. jsparserl.check_agent says more."
            )
        if "metric" in self.settings and "evaluation" not in self.settings:
            # An exact return is what the optimal policy earns, less the regret.
            best = np.reshape(outcome.records.get("optimal_value", self.optimal_value), (-1, 1))
            return outcome._replace(curve=best * self.checkpoints.astype(float) - outcome.curve)
        return outcome
