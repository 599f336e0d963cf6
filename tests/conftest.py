"""Settings for every test. They go through the environment, so subprocesses share them."""

import os
from importlib import metadata

os.environ.setdefault("JAX_NUMPY_RANK_PROMOTION", "raise")
# On a GPU the first process would take most of the memory, and leave workers and subprocesses none.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# Most of the suite's time is compilation, so its small programs are not optimised, and workers
# share what they compile. XLA_FLAGS="" tests optimised code, and JAX_COMPILATION_CACHE_DIR=""
# leaves the programs to the library's own cache, as users have it.
_FLAGS = "--xla_backend_optimization_level=0"
if metadata.version("jaxlib").startswith("0.10."):
    _FLAGS += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _FLAGS)
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", os.environ["JSPARSERL_TEST_CACHE"] + "/jax")
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.3")
