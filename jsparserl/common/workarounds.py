"""Faults and quirks of particular releases of JAX, and all of our uses of its private names."""

import contextlib
import functools
import math
import os
import time
import weakref
from collections.abc import Iterator
from typing import Any

import jax
import jaxlib.utils
import jaxlib.version
import numpy as np
from jax.interpreters import mlir, xla

# 0.10.2 miscompiles some sums on a CPU, with no error (github.com/jax-ml/jax/issues/39103).
# Runs on an accelerator use the CPU too, for their set-up.
_REPLACEMENT = {"0.10.2": "0.10.1"}
_SERIAL_WORK = 5000  # matrices·n³ that no LAPACK routine shares between threads
_MOST_TRACING_SECONDS = 25  # so that tracing a run again adds little
_tracing_seconds = 0.0
# Earlier ones drop an `optimization_barrier` before they fuse kernels for a CPU.
BARRIERS_HOLD = jax.__version_info__ >= (0, 11, 2)


def refuse_faulty_jax() -> None:
    """Raises an ImportError that says what to install, if the installed JAX is a faulty one."""
    installed = jaxlib.version.__version__
    if sound := _REPLACEMENT.get(installed):
        raise ImportError(
            f"JAX {installed} computes some sums wrongly, with no error, so jsparserl does not run "
            f'on it. Run: pip install "jax=={sound}" (with an accelerator, name its extra, as in '
            f'"jax[cuda12]=={sound}"), and restart Python'
        )


@functools.cache
def convert_arrays_afresh() -> None:
    """Makes JAX check its copy of a NumPy constant before it reuses it.

    From 0.8 on, it keeps that copy by the array's identity for as long as any trace holds it, even
    after the array was edited in place or the precision was switched.
    """
    handlers, probe = xla.canonicalize_dtype_handlers, np.zeros(2)
    converted = handlers[np.ndarray](probe)
    if converted is not handlers[np.ndarray](probe):
        return
    kind, copies = type(converted), weakref.WeakValueDictionary[int, Any]()

    def convert(array: np.ndarray) -> Any:
        fresh = np.asarray(array, jax.dtypes.canonicalize_dtype(array.dtype))
        kept = copies.get(id(array))
        # Comparing bytes tells 0 from −0. JAX stores a constant once if it gets the same object.
        if kept is None or _content(kept) != _content(fresh):
            kept = copies[id(array)] = kind(fresh.copy(order="K") if fresh is array else fresh)
        return kept

    handlers[np.ndarray] = convert


def _content(array: np.ndarray) -> tuple[Any, ...]:
    return array.dtype, array.shape, array.tobytes()


@functools.cache
def keep_the_precision_of_literals() -> None:
    """JAX 0.7 widens a float32 function's Python numbers when it batches it in x64 mode."""
    if jax.__version_info__ < (0, 8):
        internals: Any = jax._src
        for kind in internals.literals.literal_scalar_types:
            internals.dtypes.canonicalize_value_handlers.setdefault(kind, lambda literal: literal)


@contextlib.contextmanager
def forgetting_old_traces() -> Iterator[None]:
    """Drops JAX's traces once so much time has passed inside. Compiled programs stay.

    JAX keeps every trace of a function that lives on, such as those of `jnp`, and each version of
    a user's code adds some. Their memory grows with the time that it took to make them.
    """
    global _tracing_seconds
    if _tracing_seconds > _MOST_TRACING_SECONDS:
        internals: Any = jax._src
        _tracing_seconds = 0.0
        older = getattr(internals.pjit, "_create_pjit_jaxpr", None)
        (older or internals.interpreters.partial_eval.trace_to_jaxpr).cache_clear()
    start = time.thread_time()
    yield
    _tracing_seconds += time.thread_time() - start


def embedding_constants() -> contextlib.AbstractContextManager[Any]:
    """Keeps large constants in the lowered code, which is our key. JAX 0.12 moves them out."""
    limit = getattr(jax._src.config, "embedded_constants_max_bytes", None)
    return contextlib.nullcontext() if limit is None else limit(2**62)


@functools.cache
def keep_lapack_from_hanging() -> None:
    """Lowers a large batch of LAPACK calls as a loop, on the releases where it could hang.

    There such a call hands its matrices to XLA's threads and waits, although it may be on one of
    those threads itself. The change holds for the whole process, since users jit our code too.
    """
    if not (0, 10) <= jax.__version_info__ < (0, 11, 2):
        return
    internals: Any = jax._src
    usual = internals.interpreters.mlir._platform_specific_lowerings["cpu"]
    for name, primitive in vars(internals.lax.linalg).items():
        if name.endswith("_p") and primitive in usual:
            rule = functools.partial(_serial_lapack, primitive, usual[primitive].rule)
            mlir.register_lowering(primitive, rule, platform="cpu")


def _serial_lapack(primitive: Any, usual: Any, context: Any, *operands: Any, **options: Any) -> Any:
    array = max(context.avals_in, key=lambda x: x.ndim)
    if not all(isinstance(size, int) for size in array.shape) or any(array.sharding.spec):
        return usual(context, *operands, **options)  # an export, or a user's own sharding
    batch, at_once = array.shape[:-2], max(1, _SERIAL_WORK // max(1, *array.shape[-2:]) ** 3)
    if math.prod(batch) <= at_once:
        return usual(context, *operands, **options)

    def in_turn(*arrays: Any) -> Any:
        flat = [x.reshape(math.prod(batch), *x.shape[len(batch) :]) for x in arrays]
        results = jax.lax.map(lambda x: primitive.bind(*x, **options), flat, batch_size=at_once)
        return jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), results)

    return mlir.lower_fun(in_turn, primitive.multiple_results)(context, *operands)


@contextlib.contextmanager
def without_false_alarms() -> Iterator[None]:
    """Loading a program on an Intel CPU, XLA logs its tuning hints as features that it lacks."""
    set_level = getattr(jaxlib.utils, "absl_set_min_log_level", None)
    if not set_level or jax.config.values["jax_logging_level"] not in (None, "NOTSET"):
        yield
        return
    set_level(3)
    try:
        yield
    finally:
        set_level(int(os.environ.get("TF_CPP_MIN_LOG_LEVEL", "1")))
