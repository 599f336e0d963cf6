"""All that the set-up does differently for finite MDPs and for simulators.

A finite MDP has exact values, and a table has counts too. A simulator has only rollouts.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.agents.protocol import Needs, Until
from jsparserl.common import bits, checks, user_code
from jsparserl.common.functions import in_callers_precision
from jsparserl.common.pytree import enable_x64, in_float64, total_bytes
from jsparserl.core.model import MDP
from jsparserl.core.planning import exactly
from jsparserl.core.sampling import cells
from jsparserl.core.simulator import Simulator
from jsparserl.features.structured.sets import StructuredFeatures
from jsparserl.runs.collect import Collector, OneEpisode, choose_collector
from jsparserl.runs.evaluation.exact import in_float32_range, survey
from jsparserl.runs.evaluation.optimum import checked_optimal_value
from jsparserl.runs.evaluation.rollouts import RolloutEvaluator
from jsparserl.runs.evaluation.single_episodes import EpisodeEvaluator
from jsparserl.runs.fingerprints import fingerprint
from jsparserl.runs.policy_records import policy_settings
from jsparserl.runs.simulation import Request

_STEP_WORK = 32  # a table's step takes about as long as touching so many bytes
# In one fit. XLA's older CPU emitters compile sooner, but may compute these as scalar code.
_MANY_FEATURES = 2**19


class Plan(NamedTuple):
    """How an environment is played and evaluated for one agent. Sizes are as in float64."""

    collect: Collector
    evaluator: Any
    optimal_value: float
    bytes_per_seed: int
    work: float = 0  # the bytes that playing touches
    passes: int = 1  # over a seed's bytes, in each phase
    impossible: Mapping[str, bool] = {}  # reasons against float32, as for `choose_precision`
    unreliable: Mapping[str, bool] = {}
    settings: Mapping[str, Any] = {}
    heavy: bool = False
    smallest_batch: int = 16


class Finite:
    """An MDP, or a family that draws one from each seed's key."""

    def __init__(self, env: Any, request: Request) -> None:
        self._request, self.version = request, user_code.version_of(env)
        self.family = None if isinstance(env, MDP) else env
        if self.family is None:
            self.env, self.name = jax.tree.map(np.asarray, env), env.name
        else:
            with user_code.tracing(self.version):
                self.env, name = _member(env)
            self.name = f"family of {name.split('(')[0]}"
        self.fingerprint = fingerprint((self.env, self.env.horizon, self.family is None))

    def plan(self, needs: Needs, policy: list[Any], asked: Any, history: int | None) -> Plan:
        """`policy` has the shapes of the agent's first."""
        mdp, episodes, actions = self.env, self._request.episodes, self.env.known.actions
        stationary, is_shared = actions.is_stationary(*policy), self.family is None
        collect = choose_collector(mdp, needs, self._request, stationary, is_shared)
        policy_bytes = total_bytes(policy) * (mdp.horizon if stationary else 1)
        checks.fits_memory("planning over this horizon", 4 * policy_bytes)
        with user_code.tracing(None):
            solved = exactly(survey, mdp, np.asarray(float(episodes)))

        steps = max(collect.drawn_folds * collect.width, (history or 0) * (not collect.tallies))
        steps *= mdp.horizon
        if isinstance(actions, StructuredFeatures):
            # Each transition is a row: its action, its draws and a working set's columns.
            size = steps * (256 + 12 * actions.layout.width + 16 * math.isqrt(mdp.dim))
        else:
            per_cell = 24 if mdp.known.rewards_known else 56
            size = 40 * collect.drawn_folds * collect.width * mdp.horizon
            size += collect.tallies * per_cell * collect.drawn_folds * cells(mdp)
            size += (history is not None) * per_cell * mdp.num_states * mdp.rewards.size
        played = min((needs.longest or episodes) * (needs.phases - 1), episodes)
        is_single = isinstance(collect, OneEpisode)
        return Plan(
            collect,
            EpisodeEvaluator(solved.evaluator.gaps) if is_single else solved.evaluator,
            float(solved.optimal_value),
            size + 4 * policy_bytes + 256 * mdp.dim + (0 if is_shared else 3 * total_bytes(mdp)),
            work=_STEP_WORK * played * mdp.horizon * (collect.sampler == "episodes"),
            impossible={
                "sampled counts": collect.sampler == "counts",
                "a family of MDPs, each solved as it is drawn": not is_shared,
            },
            unreliable={
                "gaps between actions this small beside the values": not solved.suits_float32,
                "features of this size": not in_float32_range(actions.feature_sizes()),
            },
        )


def _member(family: Any) -> tuple[MDP, str]:
    """One member on the host, so that its values can be checked and its shapes read."""
    mdp, name = in_float64(
        lambda: ((member := family(bits.as_key(0))), getattr(member, "name", ""))
    )
    if not isinstance(mdp, MDP):
        raise ValueError(
            f"a family must map a key to a finite MDP, but this one gave {type(mdp).__name__}. "
            "To run functions such as reset and step, pass them to jsparserl.envs.from_functions."
        )
    return mdp, name


class Simulated:
    """An environment that is given by functions."""

    family = None

    def __init__(self, env: Simulator, request: Request) -> None:
        if request.metric == "regret" and not env.has_optimum:
            raise ValueError(
                "regret is measured against the optimum, and this simulator has neither optimal_q "
                "nor optimal_value. Give one to from_functions, or use jsparserl.estimate_return, "
                'which needs none; in a study, that is metric = "return".'
            )
        # Its precision is what the caller asks for or works in, so all learners meet the same one.
        is_auto, works_in_float64 = (
            request.precision == "auto",
            jnp.result_type(float) == np.float64,
        )
        self._needs_float64 = is_auto and works_in_float64
        with enable_x64(self._needs_float64 or request.precision == "float64"):
            self.env, self.name, self._request = in_callers_precision(env), env.name, request
            code = self.env.code()
        # Results pair by the fingerprint, and the exploratory policy is no part of the problem.
        problem, self.version = np.frombuffer(code.problem.encode(), np.uint8), code.version()
        self.fingerprint = fingerprint((problem, env.horizon, env.num_actions, env))

    def plan(self, needs: Needs, policy: list[Any], asked: Any, history: int | None) -> Plan:
        """As for `Finite`."""
        env, request = self.env, self._request
        if isinstance(asked, Until):
            raise ValueError("this agent searches for a state, so it needs a finite MDP")
        collect = choose_collector(env, needs, request, stationary=False, shared=True)
        state_bytes = 2 * env.state_bytes()

        # A fold's features are stored while it is fitted; those of all actions seldom are.
        rows = max(collect.width, history or 0) * env.horizon
        size = collect.drawn_folds * rows * (3 * state_bytes + 64)
        size += 2 * 8 * rows * env.actions.width + 64 * env.horizon * env.dim
        checks.fits_memory(
            f"one seed's {collect.drawn_folds * rows:,} transitions and their features",
            (size + needs.memory) * (1 if needs.float64 else 0.5),
            "In a simulator every exploring episode is played and kept: lower explore_episodes.",
        )
        method = "gaps" if request.metric == "regret" and env.optimal_q is not None else "returns"
        # The errors of many phases average out, so each needs few rollouts.
        enough = 2 if needs.phases >= request.episodes else 256 if needs.phases <= 200 else 16
        rollouts = request.rollouts or enough
        played = collect.drawn_folds * collect.width + rollouts
        precision = enable_x64(not env.transition.in_float32)
        with jax.core.eval_context(), precision, user_code.tracing(self.version):
            optimal_value = checked_optimal_value(env, played)
        return Plan(
            collect,
            RolloutEvaluator(rollouts, method, request.metric),
            optimal_value,
            size + rollouts * (3 * state_bytes + 16 * env.horizon + 8 * env.num_actions * 64),
            passes=env.horizon,
            unreliable={"a simulator in JAX's x64 mode": self._needs_float64},
            settings={"evaluation": method, "rollouts": rollouts}
            | policy_settings(env, request.recorders),
            heavy=rows * env.actions.width >= _MANY_FEATURES,
            smallest_batch=1,
        )
