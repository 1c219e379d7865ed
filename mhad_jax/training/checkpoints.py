"""Checkpoints: a folder with Orbax arrays and a JSON description, which appears whole or not at all."""

import dataclasses
import hashlib
import json
import os
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np
import orbax.checkpoint as ocp
from flax import nnx

from mhad_jax.core.errors import InputError, blame, first_few
from mhad_jax.core.files import PathLike, staged
from mhad_jax.core.results import check_format_version
from mhad_jax.io.ids import as_text
from mhad_jax.io.toml_files import convert
from mhad_jax.models import MotionModel, build_model
from mhad_jax.training.config import AdaptConfig, TrainConfig

FORMAT_VERSION = 1
DESCRIPTION = "checkpoint.json"
_ARRAYS = "arrays"
_DAMAGED = "the checkpoint is damaged"


class Description(msgspec.Struct, frozen=True, kw_only=True):
    """How a checkpoint came to be.

    Attributes:
        data: A hash of the training and validation recordings.
        log: The metrics log up to `step`.
        adaptations: The settings of each adaptation since, and `adapted_to` the UTD-MHAD subjects they saw.
    """

    config: TrainConfig
    step: int
    data: str
    log: list[dict[str, Any]] = []
    notes: list[str] = []
    adaptations: tuple[AdaptConfig, ...] = ()
    adapted_to: tuple[int, ...] = ()

    @property
    def finished(self) -> bool:
        return self.step >= self.config.optimiser.steps

    @property
    def subjects_seen(self) -> set[int]:
        return {*self.config.subjects, *self.adapted_to}

    def learnt_among(self, subjects: Any) -> list[int]:
        """Which of `subjects` the model has learnt from. 7, 7.0, "07" and "S7" are one subject."""
        numbers = (re.fullmatch(r"(?:s|subject)?\W?_?0*(\d+)(?:\.0)?", x, re.I) for x in as_text(np.unique(subjects)))
        return sorted(self.subjects_seen & {int(number[1]) for number in numbers if number})


@dataclasses.dataclass(frozen=True, eq=False)
class Checkpoint:
    """A model with its scaling. An unfinished run's also has the optimiser's arrays."""

    model: MotionModel
    description: Description
    optimiser: tuple[np.ndarray, ...] = ()


def save_checkpoint(checkpoint: Checkpoint, folder: PathLike) -> None:
    """Writes a new folder, which `load_checkpoint` opens."""
    if Path(folder).exists():
        raise InputError(f"{folder} exists, and a checkpoint is never overwritten")
    arrays = {name: np.asarray(variable[...]) for name, variable in _variables(checkpoint.model).items()}
    arrays |= {f"optimiser.{i}": np.asarray(leaf) for i, leaf in enumerate(checkpoint.optimiser)}
    with staged(folder) as scratch:
        scratch.mkdir()
        _write_arrays(arrays, scratch / _ARRAYS)
        files = sorted(path for path in scratch.rglob("*") if path.is_file())
        stored = {
            "format_version": FORMAT_VERSION,
            **msgspec.to_builtins(checkpoint.description),
            "sha256": {path.relative_to(scratch).as_posix(): _digest(path) for path in files},
        }
        (scratch / DESCRIPTION).write_text(json.dumps(stored, indent=1), encoding="utf-8")


def load_checkpoint(path: PathLike) -> Checkpoint:
    """Opens a checkpoint's folder, or the last checkpoint of a finished run's workdir."""
    folder = Path(path) if (Path(path) / DESCRIPTION).exists() else latest_checkpoint(Path(path))
    if folder is None:
        inside = sorted(str(each.parent) for each in Path(path).glob(f"*/{DESCRIPTION}"))
        raise InputError(f"{path}: holds no checkpoint" + (f"; name one of {', '.join(inside)}" if inside else ""))
    with blame(folder, ValueError, RecursionError, problem=_DAMAGED):
        stored = json.loads((folder / DESCRIPTION).read_bytes())
    check_format_version(stored, FORMAT_VERSION, folder)
    description = convert(stored, Description, f"{folder}: {_DAMAGED}")
    if folder != Path(path) and not description.finished:
        raise InputError(
            f"{path}: the run is unfinished; resume it with `mhad-jax train`, or name {folder} to use it as it is"
        )

    model = build_model(description.config.model)
    variables = _variables(model)
    arrays = _read_arrays(folder, convert(stored.get("sha256"), dict[str, str], f"{folder}: {_DAMAGED}"))
    if any(name not in arrays or arrays[name].shape != variable.shape for name, variable in variables.items()):
        raise InputError(f"{folder}: {_DAMAGED} (its arrays do not fit its config)")
    for name, variable in variables.items():
        variable.set_value(jax.numpy.asarray(arrays.pop(name)))
    return Checkpoint(model, description, tuple(arrays[f"optimiser.{i}"] for i in range(len(arrays))))


def step_folder(workdir: Path, step: int) -> Path:
    return workdir / f"step_{step:09d}"


def step_folders(workdir: Path) -> list[Path]:
    """Oldest first."""
    return sorted(workdir.glob("step_" + "[0-9]" * 9))


def latest_checkpoint(workdir: Path) -> Path | None:
    return max(step_folders(workdir), default=None)


def _variables(model: MotionModel) -> dict[str, nnx.Variable]:
    nodes = nnx.iter_graph(model)
    return {".".join(map(str, ("model", *path))): node for path, node in nodes if isinstance(node, nnx.Variable)}


def _write_arrays(arrays: dict[str, np.ndarray], folder: Path) -> None:
    # If the disk fills under TensorStore, its threads print tracebacks that cannot be caught; so try it first.
    with tempfile.TemporaryFile(dir=folder.parent) as trial:
        trial.write(os.urandom(2**18 + 2 * sum(array.nbytes for array in arrays.values())))
    try:
        # In a thread, so that Ctrl-C waits for Orbax, whose own threads would go on writing after the clean-up.
        with ThreadPoolExecutor(1) as writer:
            writer.submit(ocp.Checkpointer(ocp.StandardCheckpointHandler()).save, folder, arrays).result()
    except ValueError as error:  # How TensorStore reports a full disk.
        raise OSError(None, str(error).partition(" [")[0]) from error
    # Orbax writes the absolute path here, which has no place in a checkpoint that is passed on.
    (folder / "commit_success.txt").write_bytes(b"")


def _read_arrays(folder: Path, digests: dict[str, str]) -> dict[str, np.ndarray]:
    """Checks the files first: TensorStore is as noisy about damage as about a full disk."""
    if altered := [name for name, digest in digests.items() if _digest(folder / name) != digest]:
        raise InputError(f"{folder}: {_DAMAGED} (missing or altered: {first_few(altered)})")
    with blame(folder, Exception, problem=_DAMAGED):
        return ocp.Checkpointer(ocp.StandardCheckpointHandler()).restore(folder.resolve() / _ARRAYS)


def _digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
