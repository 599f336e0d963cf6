"""Keeps users off releases of JAX that are known to give wrong numbers."""

import jaxlib.version

# 0.10.2 miscompiles some sums on a CPU, with no error (github.com/jax-ml/jax/issues/39103).
# Runs on an accelerator use the CPU too, for their set-up.
_REPLACEMENT = {"0.10.2": "0.10.1"}


def refuse_faulty_jax() -> None:
    """Raises an ImportError that says what to install, if the installed JAX is a faulty one."""
    installed = jaxlib.version.__version__
    if sound := _REPLACEMENT.get(installed):
        raise ImportError(
            f"JAX {installed} computes some sums wrongly, with no error, so jsparserl does not run "
            f'on it. Run: pip install "jax=={sound}" (with an accelerator, name its extra, as in '
            f'"jax[cuda12]=={sound}"), and restart Python'
        )
