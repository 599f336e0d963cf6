"""MDP files: NumPy's .npz or MATLAB's .mat, with the arguments of `from_arrays` as keys."""

import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jsparserl.common import checks
from jsparserl.common.files import PathLike, replacing
from jsparserl.core.guards import require_mdp
from jsparserl.core.model import MDP
from jsparserl.envs import matlab
from jsparserl.envs.arrays import from_arrays
from jsparserl.envs.unknown_rewards import with_unknown_rewards
from jsparserl.theory.covariances import has_own_indicators

FORMAT_VERSION = 1

_SPELLINGS = {
    "transitions": ("P", "T", "transition"),
    "rewards": ("R", "reward"),
    "horizon": ("H",),
    "features": ("phi", "feature"),
    "initial": ("xi", "xi0", "mu0", "init", "initial_distribution"),
    "psi": (),
    "available": (),
    "exploratory": (),
    "successors": (),
    "support": (),
    "reward_noise": (),
    "reward_range": (),
    "format_version": (),
}
_KEYS = {checks.plain(name): key for key, short in _SPELLINGS.items() for name in (key, *short)}
_NOTES = {"gamma", "discount", "name", "description", "seed", "s", "a", "d", "allowpickle"}
# Files that arrays are often kept in, by their first bytes.
_OTHER_KINDS = {
    b"\x93NUMPY": "one array from numpy.save (.npy)",
    b"\x89HDF": "an HDF5 or netCDF file",
    b"\x80": "a pickle, which is never loaded",
    b"MATLAB 7.3": "a MATLAB file of version 7.3 (HDF5)",
    b"# Created by Octave": "a text file from Octave",
}


def load(path: PathLike, horizon: int | None = None) -> MDP:
    """Reads an MDP from an .npz or a .mat file. Pickled objects are refused.

    An unknown key is refused, since a misspelt `initial` would silently change the MDP. MATLAB's
    files are read up to `-v7`, and a cell array in one holds a matrix for each action.

    Args:
        path: a file whose keys are the arguments of `from_arrays`, in any letter case, or the short
            names P or T, R, H, phi, and xi or mu0. `successors` count from 0 in MATLAB's files too.
            `format_version` is 1, and notes such as `gamma` and `name` are ignored with a warning.
            With `reward_noise`, and perhaps `reward_range`, the rewards are unknown.
        horizon: supplies or overrides the file's.

    Returns:
        The MDP, named after the file.
    """
    with checks.about(path):
        arrays = _read(Path(path))
        if checks.count("format_version", arrays.pop("format_version", 1)) > FORMAT_VERSION:
            raise ValueError("a newer jsparserl wrote this file; upgrade to read it")
        if horizon is not None:
            arrays["horizon"] = horizon
        if "horizon" not in arrays:
            raise ValueError("the key 'horizon' (or H) is missing: add it, or pass a horizon")
        noise, reward_range = arrays.pop("reward_noise", None), arrays.pop("reward_range", None)
        if noise is None and reward_range is not None:
            raise ValueError(
                "reward_range is for unknown rewards: add reward_noise, which may be 0"
            )
        mdp = from_arrays(**arrays)
        if noise is not None:
            mdp = with_unknown_rewards(mdp, noise, reward_range=reward_range)
        return mdp.named(Path(path).name)


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            start = file.peek()
            if kind := next((x for mark, x in _OTHER_KINDS.items() if start.startswith(mark)), ""):
                raise _unsupported(kind)
            if start.startswith(b"PK") or (not start and path.suffix.lower() == ".npz"):
                return _read_npz(file)
            if start.startswith(b"MATLAB") or path.suffix.lower() == ".mat":
                found = matlab.variables(file)
                names = _names(list(found))
                return matlab.with_numpy_axes({key: found[name] for key, name in names.items()})
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror or error}") from None
    named = path.suffix.lower() not in ("", ".npz")
    raise _unsupported(f"a {path.suffix} file" if named else "a file of an unknown kind")


def _unsupported(kind: str) -> ValueError:
    return ValueError(
        f"it is {kind}, not an .npz from numpy.savez('mine.npz', P=P, R=R) or a .mat from "
        "save('mine.mat', 'P', 'R', '-v7'). Save the arrays in one of these ways, or read them "
        "yourself and pass them to envs.from_arrays"
    )


def _read_npz(file: BinaryIO) -> dict[str, Any]:
    try:
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            members = zipfile.ZipFile(file).infolist()
            if other := [x.filename for x in members if not x.filename.endswith(".npy")]:
                raise _unsupported(f"a {Path(file.name).suffix} zip archive that holds {other[0]}")
            if {"format", "shape", "data"} <= set(archive.files):
                raise _unsupported("one sparse matrix from scipy.sparse.save_npz")
            checks.fits_memory("it", sum(member.file_size for member in members))
            return {key: _array(archive, name) for key, name in _names(archive.files).items()}
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise ValueError("it is truncated or damaged") from None


def _names(found: list[str]) -> dict[str, str]:
    """The file's name for each of our keys. A misspelt key would silently change the MDP."""
    names: dict[str, str] = {}
    for name in found:
        if checks.plain(name) in _NOTES:
            warnings.warn(f"the key {name!r} is not used and was ignored", stacklevel=2)
            continue
        key = _KEYS.get(checks.plain(name)) or checks.choice("key", name, _SPELLINGS)
        if key in names:
            raise ValueError(f"the keys {names[key]!r} and {name!r} both mean {key}; keep one")
        names[key] = name
    return names


def _array(archive: Any, name: str) -> Any:
    try:
        return archive[name]
    except ValueError as error:
        if "allow_pickle" in str(error):
            raise ValueError(
                f"{name!r} holds pickled objects, which are never loaded; save plain numeric arrays"
            ) from None
        raise ValueError(f"{name!r} is truncated or damaged") from None


def save(path: PathLike, mdp: MDP) -> None:
    """Writes an MDP with tabular actions, so that `load` gives it back.

    Args:
        path: an .npz file.
        mdp: a tabular MDP.
    """
    require_mdp(mdp).known.require_tabular("save")
    dynamics = mdp.outcomes
    # A full table would merge outcomes that share a state and differ in their reward.
    sparse = dynamics.successors is not None and (
        dynamics.rewards is not None or mdp.num_states > 1024
    )
    arrays = {
        "format_version": FORMAT_VERSION,
        "transitions": dynamics.probabilities if sparse else dynamics.dense(),
        "successors": dynamics.successors if sparse else None,
        "rewards": mdp.rewards if dynamics.rewards is None else dynamics.rewards,
        "horizon": mdp.horizon,
        "features": None if has_own_indicators(mdp) else mdp.features,
        "initial": mdp.initial,
        "available": mdp.available,
        "exploratory": mdp.exploratory,
        "psi": mdp.psi,
        "support": mdp.support,
    }
    if mdp.hidden_rewards is not None:
        arrays["reward_noise"] = mdp.hidden_rewards.noise
        arrays["reward_range"] = mdp.known.actions.reward_range()
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, **{key: x for key, x in arrays.items() if x is not None})
