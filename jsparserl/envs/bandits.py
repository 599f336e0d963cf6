"""Sparse linear bandits: fixed arms, finitely many contexts, and Gaussian contexts."""

import math
from typing import Any

import numpy as np

from jsparserl.common import bits, checks
from jsparserl.common.arrays import distribution, real_array
from jsparserl.common.pytree import Array
from jsparserl.core.bandit.model import Bandit, FiniteContexts, GaussianContexts, sparse_theta

_DIM = 50
_SPARSITY = 5


def linear_bandit(
    arms: Any = 200,
    theta: Any = None,
    *,
    dim: int | None = None,
    sparsity: int | None = None,
    noise: float = 1.0,
    seed: int = 0,
) -> Bandit:
    """A bandit with fixed arms. Arm φ pays φᵀθ plus Gaussian noise.

    Args:
        arms: their features [K, d]; a number of arms with features uniform on [−1, 1]; or
            "badly-conditioned", for a₁ = e₁/√d and aᵢ = e₁ + eᵢ/√d.
        theta: [d]. By default `sparsity` random entries, uniform on [1, 2].
        dim: d, where no array gives it; 50 by default.
        sparsity: 5 by default, or d if that is less.
        noise: its standard deviation.
        seed: draws the features and θ. All seeds of a run share them.
    """
    theta = None if theta is None else _array("theta", theta, "d")
    if isinstance(arms, str) and not arms[:1].isdigit():
        arms = checks.choice("set of arms", arms, ("badly-conditioned",))
        size = _dim(dim, theta)
        checks.fits_memory("these arms", 32 * size**2)
        features: Array = np.eye(size) / math.sqrt(size)
        features[1:, 0] = 1
    elif _is_array(arms):
        features, arms = _array("arms", arms, "K, d"), None
    else:
        arms = checks.count("arms", arms)
        features = _random_features(seed, 1, arms, _dim(dim, theta))[0]
    bandit = _finite(features[None], np.ones(1), theta, dim, sparsity, noise, seed)
    if arms is None or theta is not None:
        return bandit
    return _named(bandit, "linear_bandit", {"arms": arms}, seed)


def contextual_bandit(
    contexts: Any = 32,
    theta: Any = None,
    probabilities: Any = None,
    *,
    arms: int | None = None,
    dim: int | None = None,
    sparsity: int | None = None,
    noise: float = 1.0,
    seed: int = 0,
) -> Bandit:
    """A bandit that shows one of finitely many contexts each round, drawn independently.

    Args:
        contexts: their arms' features [C, K, d], or a number of contexts with features uniform
            on [−1, 1].
        theta: [d]. By default `sparsity` random entries, uniform on [1, 2].
        probabilities: of the contexts, [C]; uniform by default.
        arms: K, where no array gives it; 8 by default.
        dim: d, where no array gives it; 50 by default.
        sparsity: 5 by default, or d if that is less.
        noise: its standard deviation.
        seed: draws the features and θ. All seeds of a run share them.
    """
    theta = None if theta is None else _array("theta", theta, "d")
    if _is_array(contexts):
        features = _array("contexts", contexts, "C, K, d")
        _check_agrees("arms", arms, features.shape[1], "the contexts have")
    else:
        arms = checks.count("arms", 8 if arms is None else arms)
        contexts = checks.count("contexts", contexts)
        features = _random_features(seed, contexts, arms, _dim(dim, theta))
    chances = _distribution(probabilities, len(features))
    bandit = _finite(features, chances, theta, dim, sparsity, noise, seed)
    if _is_array(contexts) or theta is not None or probabilities is not None:
        return bandit
    return _named(bandit, "contextual_bandit", {"contexts": contexts, "arms": arms}, seed)


def gaussian_bandit(
    arms: int = 2,
    dim: int = 200,
    sparsity: int = 5,
    correlation: float = 0.7,
    max_norm: float | None = 10.0,
    *,
    noise: float = 1.0,
) -> Bandit:
    """A bandit that draws new arms each round, and a new θ for each seed.

    Each coordinate is Gaussian across the arms, with unit variance. θ has `sparsity` entries
    uniform on [1, 2], at random places.

    Args:
        correlation: of a coordinate between any two arms, in [−1/(arms − 1), 1].
        max_norm: a longer arm is scaled down to this Euclidean length; None for no limit.
        noise: its standard deviation.
    """
    arms, dim = checks.count("arms", arms), checks.count("dim", dim)
    sparsity = _sparsity(sparsity, dim)
    correlation = checks.number("correlation", correlation, least=-1 / max(arms - 1, 1), most=1)
    limit = math.inf
    if max_norm is not None and max_norm != math.inf:
        limit = checks.number("max_norm", max_norm, least=0, strict=True)
    checks.fits_memory("one round's arms", 64 * arms * dim)
    known = GaussianContexts(_noise(noise), np.asarray(correlation), np.asarray(limit), (arms, dim))
    bandit = Bandit(known, None, sparsity)
    return _named(
        bandit, "gaussian_bandit", {"arms": arms}, correlation=correlation, max_norm=limit
    )


def _finite(
    features: Array,
    probabilities: Array,
    theta: Array | None,
    dim: Any,
    sparsity: Any,
    noise: Any,
    seed: Any,
) -> Bandit:
    size = features.shape[2]
    _check_agrees("dim", dim, size, "the arms have")
    if theta is None:
        wanted = min(_SPARSITY, size) if sparsity is None else _sparsity(sparsity, size)
        theta = sparse_theta(seed, size, wanted)
    if len(theta) != size:
        raise ValueError(f"theta has {len(theta)} entries, but the arms have {size} features")
    active = int(np.count_nonzero(theta))
    _check_agrees("sparsity", sparsity, active, "theta's nonzero entries number")
    return Bandit(FiniteContexts(_noise(noise), features, probabilities), theta, active)


def _named(
    bandit: Bandit, constructor: str, sizes: dict[str, Any], seed: Any = 0, **rest: float
) -> Bandit:
    """Named by the call that builds it, without a default noise or seed."""
    noise = float(bandit.known.noise)
    settings = {
        **sizes, "dim": bandit.dim, "sparsity": bandit.sparsity, **rest,
        "noise": None if noise == 1 else noise,
        "seed": (seed or None) if np.isscalar(seed) else None,
    }  # fmt: skip
    return bandit.named_by_call(constructor, **settings)


def _noise(noise: Any) -> Array:
    return np.asarray(checks.number("noise", noise, least=0))


def _is_array(value: Any) -> bool:
    return isinstance(value, list | tuple) or np.ndim(value) > 0


def _array(name: str, value: Any, axes: str) -> Array:
    array = real_array(name, value)
    if array.ndim != len(axes.split()):
        raise ValueError(f"{name} must have shape [{axes}], got {list(array.shape)}")
    return array


def _distribution(probabilities: Any, contexts: int) -> Array:
    if probabilities is None:
        return np.full(contexts, 1 / contexts)
    array = _array("probabilities", probabilities, "C")
    if len(array) != contexts:
        raise ValueError(f"probabilities has {len(array)} entries, for {contexts} contexts")
    return distribution("probabilities", array)


def _dim(dim: Any, theta: Array | None) -> int:
    if dim is None:
        return _DIM if theta is None else len(theta)
    return checks.count("dim", dim)


def _sparsity(sparsity: Any, dim: int) -> int:
    sparsity = checks.count("sparsity", sparsity)
    if sparsity > dim:
        raise ValueError(f"sparsity ({sparsity}) cannot exceed dim ({dim})")
    return sparsity


def _check_agrees(name: str, given: Any, found: int, source: str) -> None:
    if given is not None and checks.count(name, given, least=0) != found:
        raise ValueError(f"{name} is {given}, but {source} {found}")


def _random_features(seed: Any, contexts: int, arms: int, dim: int) -> Array:
    checks.fits_memory("these arms", 32 * contexts * arms * dim)
    return 2 * bits.uniforms(seed, (contexts, arms, dim)) - 1
