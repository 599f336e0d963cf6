"""Settings for every test. They go through the environment, so subprocesses share them."""

import os
from importlib import metadata
from pathlib import Path

os.environ.setdefault("MPLBACKEND", "agg")
os.environ.setdefault("JAX_NUMPY_RANK_PROMOTION", "raise")

# Most of the suite's time is compilation, so its small programs are not optimised, and workers
# share what they compile. Set XLA_FLAGS="" to test optimised code.
_FLAGS = "--xla_backend_optimization_level=0"
if metadata.version("jaxlib").startswith("0.10."):
    _FLAGS += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _FLAGS)
_CACHES = Path(__file__).parents[1] / ".jax_cache"
os.environ.setdefault("JSPARSERL_CACHE", str(_CACHES / "jsparserl"))
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(_CACHES))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.3")
