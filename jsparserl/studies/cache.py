"""The batch cache: FOLDER/digest of the run spec/batch size-sampler-precision/batch.npz."""

import contextlib
import dataclasses
import errno
import io
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from jsparserl.common.files import replacing
from jsparserl.runs.results.result import RECORD
from jsparserl.runs.simulation import SAMPLERS, Outcome


class CannotStore(OSError):
    """The folder takes no more. It stops a study, unlike the failure of a cell."""


@contextlib.contextmanager
def writing_to(place: Path) -> Iterator[None]:
    """Says what a failed write means."""
    try:
        yield
    except OSError as error:
        raise CannotStore(
            f"cannot write to {place}: {error.strerror or error}. What was finished is kept, and "
            "the same command continues once the cause is gone."
        ) from None


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other runs out, with a lock that the system frees when a process dies.

    Where the file system has no such locks, runs share the folder: batches are whole and equal
    whoever writes them, whereas a lock file would outlive a killed run and block the next.
    """
    lock = FileLock(folder / "lock", timeout=0, fallback_to_soft=False)
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise ValueError(
                f"another run is using {folder}; wait for it, or choose another output"
            ) from None
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
    try:
        for scratch in folder.glob("*/*/.*.tmp.npz") if lock.is_locked else ():
            scratch.unlink()  # left by a killed process
        yield
    finally:
        lock.release()


def choices_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """What a job chose by itself, as the options that make another job choose the same."""
    sampler = settings["sampler"] if settings["sampler"] in SAMPLERS else "auto"
    return {
        "batch_size": int(settings["batch_size"]),
        "sampler": sampler,
        "precision": settings["precision"],
    }


@dataclasses.dataclass(frozen=True)
class BatchCache:
    """One job's batches. Its choices are in the folder's name, where they cannot be damaged."""

    path: Path

    @staticmethod
    def earlier_choices(folder: Path, digest: str, earlier_key: str = "") -> dict[str, Any]:
        """Those of the batches with this digest, in the folder or under a key from elsewhere."""
        pattern = digest + r"/(?P<batch_size>\d+)-(?P<sampler>[a-z]+)-(?P<precision>float\d+)"
        caches = (
            BatchCache(x) for x in sorted(folder.glob(f"{digest}/*")) if any(x.glob("[0-9]*"))
        )
        for key in (earlier_key, *(cache.key for cache in caches)):
            if match := re.match(pattern, key):
                return choices_of(match.groupdict())
        return {}

    @classmethod
    def of(cls, folder: Path, digest: str, settings: Mapping[str, Any]) -> "BatchCache":
        """The place of a job with these settings."""
        return cls(folder / digest / "-".join(map(str, choices_of(settings).values())))

    @property
    def key(self) -> str:
        """Batches of one number under one key are the same."""
        return "/".join(self.path.parts[-2:])

    def write(self, batch: int, outcome: Outcome) -> None:
        """The file appears whole or not at all."""
        arrays = {RECORD + name: values for name, values in outcome.records.items()}
        arrays |= {"curve": outcome.curve, "unconverged": outcome.unconverged}
        with writing_to(self.path.parents[1]), replacing(self.path / f"{batch}.npz") as scratch:
            np.savez(scratch, allow_pickle=False, seal=self._seal(batch, arrays), **arrays)

    def read(self, batch: int) -> Outcome | None:
        """None if the batch is missing, or with a warning if it fails its checksums."""
        path = self.path / f"{batch}.npz"
        if not path.exists():
            return None
        content = path.read_bytes()  # a file that cannot be read just now is not damaged
        try:
            with np.load(io.BytesIO(content), allow_pickle=False) as archive:
                intact, arrays = archive.zip.testzip() is None, dict(archive)
            intact &= str(arrays.pop("seal")) == self._seal(batch, arrays)
        except Exception:  # zipfile and NumPy have a dozen errors for broken bytes
            intact = False
        if not intact:
            warnings.warn(f"{path} is damaged, so that batch is computed again", stacklevel=2)
            return None
        curve, unconverged = arrays.pop("curve"), arrays.pop("unconverged")
        return Outcome(curve, unconverged, {k.removeprefix(RECORD): x for k, x in arrays.items()})

    def _seal(self, batch: int, arrays: Mapping[str, Any]) -> str:
        """Gives away a file that is sound in itself, but incomplete or in another's place."""
        return " ".join([*self.path.parts[-2:], str(batch), *sorted(arrays)])
