"""The restricted eigenvalue of Definition 4.2, as a bracket.

C_min(Z, s) is the least βᵀZβ / ‖β_S‖₂² over |S| ≤ s and ‖β off S‖₁ ≤ 3‖β_S‖₁. The problem is not
convex, so no search can claim its answer. The lower value is proved; the upper one is attained.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy  # it loads scipy.linalg on first use
from numpy.typing import ArrayLike

from jsparserl.common import checks
from jsparserl.common.arrays import real_array
from jsparserl.common.pytree import Array
from jsparserl.core.guards import require_concrete
from jsparserl.core.model import MDP
from jsparserl.features.base import Policy
from jsparserl.theory import covariances

CONE = 3
REFINED_DIM = 1200  # above this, `policy_bracket` builds no d × d matrix of its own
_STARTS = 8  # of each kind; a small matrix gets more
_MULTIPLICATIONS = 1e10  # for each of the two searches
_ROUNDING = 1e-5  # a matrix summed in float32 is this far from symmetric and semi-definite


class RestrictedEigenvalue(NamedTuple):
    """lower ≤ C_min ≤ upper, to within rounding. Only `lower` may go into a bound."""

    lower: float
    upper: float
    witness: np.ndarray  # [d]: the β that attains `upper`, with S its s largest entries


def restricted_eigenvalue(matrix: ArrayLike, sparsity: int) -> RestrictedEigenvalue:
    """Brackets C_min(matrix, sparsity), in float64 on the host.

    The lower value is the larger of σ_min and a certificate from an approximate inverse. That can
    be positive for a singular matrix: for 256 rows of 512 random signs it is at s = 1 and 2. A
    lower value of 0 says nothing of the true one. The upper value comes from a local search.

    Args:
        matrix: positive semi-definite, [d, d] with d at most 10,000; such as `covariance`.
        sparsity: s.

    Returns:
        `.lower`, which is proved, and `.upper`, which the vector `.witness[d]` attains.

    >>> restricted_eigenvalue([[2, 0], [0, 3]], 1)[:2]
    (2.0, 2.0)
    """
    require_concrete("restricted_eigenvalue", matrix)
    matrix = real_array("matrix", matrix)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"matrix must be square, got shape {list(matrix.shape)}")
    sparsity = min(checks.count("sparsity", sparsity), len(matrix))
    diagonal = np.diag(matrix)
    if diagonal.min() >= 0 and np.count_nonzero(matrix) == np.count_nonzero(diagonal):
        return _by_diagonal(diagonal.min(), diagonal)
    covariances.require_small(len(matrix))
    checks.fits_memory("the restricted eigenvalue", 8 * matrix.nbytes)
    if np.abs(matrix - matrix.T).max() > _ROUNDING * np.abs(matrix).max():
        raise ValueError("matrix must be symmetric")
    matrix = (matrix + matrix.T) / 2
    values, vectors = scipy.linalg.eigh(matrix)
    if values[0] < -_ROUNDING * values[-1]:
        raise ValueError(f"matrix must be positive semi-definite, but has eigenvalue {values[0]:g}")
    upper, witness = _search(matrix, values, vectors, sparsity)
    lower = max(covariances.smallest_eigenvalue(matrix), _certify(values, vectors, sparsity))
    return RestrictedEigenvalue(float(min(lower, upper)), upper, witness)


def policy_bracket(mdp: MDP, policy: Policy, sparsity: int) -> RestrictedEigenvalue:
    """Brackets C_min(Σ^π, s). For a large d, by σ_min and the smallest diagonal entry."""
    if mdp.dim > REFINED_DIM or covariances.has_own_indicators(mdp):
        lower = float(covariances.sigma_min(mdp, policy))
        return _by_diagonal(lower, covariances.mean_squares(mdp, policy))
    return restricted_eigenvalue(covariances.covariance(mdp, policy), sparsity)


def _by_diagonal(lower: float, diagonal: Array) -> RestrictedEigenvalue:
    witness = (np.arange(len(diagonal)) == diagonal.argmin()).astype(float)
    return RestrictedEigenvalue(float(min(lower, diagonal.min())), float(diagonal.min()), witness)


def _certify(values: np.ndarray, vectors: np.ndarray, sparsity: int) -> float:
    """A lower value from an approximate inverse of Z.

    Let the rows of V lie in Z's range, and R = I − V. Then ‖β_S‖₂ ≤ ‖(Vβ)_S‖₂ + ‖(Rβ)_S‖₂. The
    first term is at most √(g·βᵀZβ), where g bounds the eigenvalues of every s × s principal block
    of V·Z⁺·Vᵀ. The second is at most γ·‖β‖₁ ≤ 4√s·γ·‖β_S‖₂, where γ is the largest norm of s
    entries of a column of R. So C_min ≥ (1 − 4√s·γ)² / g. With V = I this is Schur's complement.
    """
    # Dropping eigenvalues only lowers Z, and small ones would be inverted inaccurately.
    kept = values > 1e6 * covariances.rounding_level(values)
    basis, values = vectors[:, kept], values[kept]
    (dim, rank), allowed = basis.shape, 1 / ((1 + CONE) * sparsity)
    if dim - rank >= 4 * allowed**2 * rank * dim:
        return 0.0  # by Welch's bound, a V of this rank is too far from I

    def bound(coordinates: np.ndarray) -> float:
        residual = np.eye(dim) - basis @ coordinates.T
        leak = (1 + CONE) * math.sqrt(sparsity * _top_sums(residual**2, sparsity).max())
        if leak >= 1:
            return 0.0
        root = coordinates / np.sqrt(values)
        return (1 - leak) ** 2 / _largest_block_eigenvalue(root @ root.T, sparsity)

    def ridge(share: float) -> np.ndarray:
        """V = Z·(Z + t·I)⁻¹ with its diagonal scaled to 1, which trades γ for a smaller g."""
        coordinates = basis * (values / (values + share * np.median(values)))
        return coordinates / np.maximum(np.sum(coordinates * basis, axis=1), 1e-3)[:, None]

    exact = basis if rank == dim else _near_identity(basis, allowed / 2)
    return max(bound(exact), *(bound(ridge(share)) for share in (0.01, 0.05, 0.25)))


def _near_identity(basis: np.ndarray, level: float) -> np.ndarray:
    """A with A·basisᵀ entrywise near I: accelerated descent on the squared excess over `level`."""
    dim, rank = basis.shape
    identity, current, ahead = np.eye(dim), basis, basis
    for step in range(min(40, int(_MULTIPLICATIONS / (2 * dim**2 * rank)))):
        residual = identity - ahead @ basis.T
        following = ahead + (residual - residual.clip(-level, level)) @ basis
        current, ahead = following, following + step / (step + 3) * (following - current)
    return current


def _largest_block_eigenvalue(gram: np.ndarray, size: int) -> float:
    """An upper bound over all principal blocks of a size: by Gershgorin's discs, or the trace."""
    diagonal = np.diag(gram)
    discs = diagonal + _top_sums(np.abs(gram - np.diag(diagonal)), size - 1)
    return float(min(discs.max(), _top_sums(diagonal[None], size)[0]))


def _top_sums(rows: np.ndarray, count: int) -> np.ndarray:
    return np.sort(rows, axis=1)[:, rows.shape[1] - count :].sum(axis=1)


def _search(
    matrix: Array, values: np.ndarray, vectors: np.ndarray, sparsity: int
) -> tuple[float, np.ndarray]:
    """The best β of a projected descent with momentum, from several starts side by side."""
    dim = len(matrix)
    scaled = vectors / np.sqrt(np.maximum(values, 0) / values.mean() + 0.1)
    # The features that the others explain best, each with its ridge regression on them.
    explained = np.argsort(-np.sum(scaled**2, axis=1))[: max(_STARTS, 4096 // dim)]
    smallest = np.argsort(np.diag(matrix))[:_STARTS, None] == np.arange(dim)
    starts = np.concatenate([scaled[explained] @ scaled.T, vectors.T[:_STARTS], smallest])

    beta, head = _into_cone(starts, sparsity)
    best, witness, previous = math.inf, beta[0], beta
    earlier, momentum = np.full(len(beta), np.inf), np.zeros(len(beta))
    for _ in range(min(300, 1 + int(_MULTIPLICATIONS / (len(beta) * dim**2)))):
        image = beta @ matrix
        ratios = np.sum(beta * image, axis=1)
        if ratios.min() < best:
            best, witness = float(ratios.min()), beta[ratios.argmin()]
        momentum = np.where(ratios <= earlier, momentum + 1, 0)
        inertia = (momentum / (momentum + 3))[:, None] * (beta - previous)
        slope = image - ratios[:, None] * head
        previous, earlier = beta, ratios
        beta, head = _into_cone(beta + inertia - slope / (2 * values[-1]), sparsity)
    return max(best, 0.0), witness


def _into_cone(rows: np.ndarray, sparsity: int) -> tuple[np.ndarray, np.ndarray]:
    """Projects each β on the cone of its s largest entries, and scales it to ‖β_S‖₂ = 1.

    Returns β and β_S. No other S gives a lower ratio or a looser constraint.
    """
    order = np.argsort(-np.abs(rows), axis=1)
    sizes = np.take_along_axis(np.abs(rows), order, axis=1)
    excess = sizes[:, sparsity:].cumsum(axis=1) - CONE * sizes[:, :sparsity].sum(axis=1)[:, None]
    moved = np.arange(1, excess.shape[1] + 1) + CONE**2 * sparsity
    shift = (excess / moved).max(axis=1, initial=0)[:, None]
    inside = np.zeros(rows.shape, bool)
    np.put_along_axis(inside, order[:, :sparsity], True, axis=1)
    beta = np.copysign(np.maximum(np.abs(rows) + np.where(inside, CONE, -1) * shift, 0), rows)
    beta /= np.linalg.norm(beta * inside, axis=1, keepdims=True)
    return beta, beta * inside
