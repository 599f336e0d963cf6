"""How often a GPU would wait for the host in one batch, counted on a CPU.

It waits at each turn of a loop whose length is not known when compiling, and at each branch.
"""

import contextlib
from unittest import mock

import jax
import numpy as np

import jsparserl as jsr
from jsparserl.common import tuning
from jsparserl.runs.job import Job


@contextlib.contextmanager
def accelerator_choices():
    """Inside, code is traced with an accelerator's tuning."""
    jax.clear_caches()
    try:
        with mock.patch.object(tuning, "CPU", tuning.ACCELERATOR):
            yield
    finally:
        jax.clear_caches()


def traced_batch(loop, seeds):
    """A batch of runs as one traced function, and its arguments."""
    arguments = loop, np.random.default_rng(0).integers(2**32, size=(seeds, 2), dtype="u4")
    return jax.jit(jax.vmap(type(loop).__call__, (None, 0))).trace(*arguments), arguments


def host_waits(mdp, agent, seeds, quick=True):
    """Walks the batch's jaxpr, and runs its loops and branches in Python to count them."""
    job = Job.create(mdp, agent, 20_000, seeds)
    traced, arguments = traced_batch((quick and job._quick_loop()) or job.loop, seeds)
    waits = 0

    def call(closed, *inputs):
        if not _has_control_flow(closed.jaxpr):
            return jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *inputs)
        jaxpr = closed.jaxpr
        values = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *inputs], strict=True)
        )

        def read(atom):
            return atom.val if hasattr(atom, "val") else values[atom]

        for equation in jaxpr.eqns:
            results = run(jaxpr, equation, list(map(read, equation.invars)))
            values.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def run(jaxpr, equation, inputs):
        nonlocal waits
        name, params = equation.primitive.name, equation.params
        if not _has_control_flow(jaxpr.replace(eqns=[equation])):
            pairs = zip(equation.invars, inputs, strict=True)
            bound = {atom: value for atom, value in pairs if not hasattr(atom, "val")}
            alone = jaxpr.replace(
                constvars=[], invars=list(bound), outvars=equation.outvars, eqns=[equation]
            )
            return jax.core.eval_jaxpr(alone, [], *bound.values())
        if name == "cond":
            waits += not params.get("branches_platforms")  # the compiler makes that choice
            return call(params["branches"][int(inputs[0])], *inputs[1:])
        if name == "while":
            first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
            carry, waits = inputs[second:], waits + 1
            while np.any(call(params["cond_jaxpr"], *inputs[:first], *carry)[0]):
                carry, waits = call(params["body_jaxpr"], *inputs[first:second], *carry), waits + 1
            return carry
        if name == "scan":
            first, second = params["num_consts"], params["num_consts"] + params["num_carry"]
            carry, kept, order = inputs[first:second], [], -1 if params["reverse"] else 1
            for index in range(params["length"])[::order]:
                rows = [stacked[index] for stacked in inputs[second:]]
                results = call(params["jaxpr"], *inputs[:first], *carry, *rows)
                carry, kept = results[: len(carry)], [*kept, results[len(carry) :]]
            return [*carry, *map(np.stack, zip(*kept[::order], strict=True))]
        return call(params.get("jaxpr") or params.get("call_jaxpr") or params["call"], *inputs)

    call(traced.jaxpr, *jax.tree.leaves(arguments))
    return waits


def _has_control_flow(jaxpr):
    inner = (x for equation in jaxpr.eqns for x in equation.params.values() if hasattr(x, "eqns"))
    return any(x.primitive.name in ("while", "cond") for x in jaxpr.eqns) or any(
        _has_control_flow(getattr(x, "jaxpr", x)) for x in inner
    )


def main():
    with accelerator_choices():
        for lam in (0.08, None):
            agent = jsr.agents.LassoFQI(2000, lam)
            print(f"{agent}: {host_waits(jsr.envs.random_sparse(), agent, 256)} waits, 256 seeds")


if __name__ == "__main__":
    main()
