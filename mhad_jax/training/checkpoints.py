"""Checkpoints: a folder with Orbax arrays and a JSON description, which appears whole or not at all."""

import dataclasses
import hashlib
import json
import os
import tempfile
from collections.abc import Iterable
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
from mhad_jax.data import Dataset, Signature, open_dataset
from mhad_jax.data.windows import Name
from mhad_jax.io.toml_files import convert
from mhad_jax.models import OwnConfig, build_model
from mhad_jax.training import attributes
from mhad_jax.training.config import TrainConfig
from mhad_jax.training.description import Description
from mhad_jax.training.loop import in_evaluation_mode

FORMAT_VERSION = 2
DESCRIPTION = "checkpoint.json"
_ARRAYS = "arrays"
_DAMAGED = "the checkpoint is damaged"


@dataclasses.dataclass(frozen=True, eq=False)
class Checkpoint:
    """A model and how it came to be. An unfinished run's also has the optimiser's arrays."""

    model: Any
    description: Description
    optimiser: tuple[np.ndarray, ...] = ()

    @classmethod
    def of(cls, model: nnx.Module, data: Dataset | PathLike, subjects: Iterable[Name] = ()) -> Checkpoint:
        """Wraps a model that you have trained yourself on `subjects` of the data: by default, on its train split."""
        dataset = open_dataset(data)
        config = TrainConfig(subjects=tuple(subjects), model=OwnConfig(name=type(model).__name__)).for_data(dataset)
        check_fits(model, dataset.signature)
        own = {"dataset": dataset.name, "signature": dataset.signature}
        return cls(model, Description(config=config, step=config.optimiser.steps, data="", **own))  # type: ignore[arg-type]


def check_fits(model: Any, signature: Signature) -> None:
    if not (isinstance(model, nnx.Module) and callable(model)):
        raise InputError(
            f"a model must be a callable nnx.Module, not {type(model).__name__}; for others, give `fit` and `predict`"
        )
    given, wanted = ((2, frames, len(signature.skeleton), 3) for frames in signature.frames)
    with blame(f"{type(model).__name__}", TypeError, ValueError, problem=f"cannot be called on shape {given}"):
        definition, state = nnx.split(in_evaluation_mode(model))
        found = jax.eval_shape(lambda x: nnx.merge(definition, state, copy=True)(x), np.zeros(given, np.float32))
    if getattr(found, "shape", None) != wanted:
        raise InputError(
            f"{type(model).__name__} must map shape {given} to {wanted}; it gives {jax.tree.map(np.shape, found)}"
        )


def save_checkpoint(checkpoint: Checkpoint, folder: PathLike) -> None:
    """Writes a new folder, which `load_checkpoint` opens."""
    if Path(folder).exists():
        raise InputError(f"{folder} exists, and a checkpoint is never overwritten")
    description, arrays = checkpoint.description, arrays_of(checkpoint.model)
    if not isinstance(description.config.model, OwnConfig) and not _is_as_configured(checkpoint):
        own = msgspec.structs.replace(description.config, model=OwnConfig(name=type(checkpoint.model).__name__))
        description = msgspec.structs.replace(description, config=own)
    if isinstance(description.config.model, OwnConfig):
        arrays |= attributes.attributes_of(checkpoint.model)
    arrays |= {f"optimiser.{i}": np.asarray(leaf) for i, leaf in enumerate(checkpoint.optimiser)}
    Path(folder).parent.mkdir(parents=True, exist_ok=True)
    with staged(folder) as scratch:
        scratch.mkdir()
        _write_arrays(arrays, scratch / _ARRAYS)
        files = sorted(path for path in scratch.rglob("*") if path.is_file())
        stored = {
            "format_version": FORMAT_VERSION,
            **msgspec.to_builtins(description),
            "sha256": {path.relative_to(scratch).as_posix(): _digest(path) for path in files},
        }
        (scratch / DESCRIPTION).write_text(json.dumps(stored, indent=1), encoding="utf-8")


def load_checkpoint(path: PathLike, model: nnx.Module | None = None) -> Checkpoint:
    """Opens a checkpoint's folder, or the last checkpoint of a finished run's workdir.

    For a model of your own, pass one that is built the same way; a copy of it gets the weights. No code is loaded.
    """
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

    is_own = model is not None
    if not is_own and isinstance(own := description.config.model, OwnConfig):
        raise InputError(f"{path}: holds a model of your own ({own.name}); open it with `load_checkpoint(path, model)`")
    model = (
        in_evaluation_mode(model) if model is not None else build_model(description.config.model, description.signature)
    )
    arrays = _read_arrays(folder, convert(stored.get("sha256"), dict[str, str], f"{folder}: {_DAMAGED}"))
    optimiser = tuple(arrays.pop(f"optimiser.{i}") for i in range(sum(x.startswith("optimiser.") for x in arrays)))
    plain = {name: arrays.pop(name) for name in list(arrays) if name.startswith(attributes.PREFIX)}
    wanted, found = ({(name, x.shape) for name, x in each.items()} for each in (arrays_of(model), arrays))
    if unfit := sorted({name for name, _ in wanted ^ found}) or attributes.restore_attributes(model, plain):
        cause = (
            "the model is not built as the stored one was"
            if is_own
            else f"{_DAMAGED}: its arrays do not fit its config"
        )
        raise InputError(f"{folder}: {cause} ({first_few(unfit, 3)})")
    for name, variable in _variables(model).items():
        variable.set_value(attributes.as_loaded(jax.numpy.asarray(variable[...]), arrays[name]))
    model.eval()
    return Checkpoint(model, description, optimiser)


def step_folder(workdir: Path, step: int) -> Path:
    return workdir / f"step_{step:09d}"


def step_folders(workdir: Path) -> list[Path]:
    """Oldest first."""
    return sorted(workdir.glob("step_" + "[0-9]" * 9))


def latest_checkpoint(workdir: Path) -> Path | None:
    return max(step_folders(workdir), default=None)


def arrays_of(model: nnx.Module) -> dict[str, np.ndarray]:
    return {name: attributes.as_stored(variable[...]) for name, variable in _variables(model).items()}


def _is_as_configured(checkpoint: Checkpoint) -> bool:
    def form(model: Any) -> Any:
        return type(model), {name: x.shape for name, x in _variables(model).items()}

    description = checkpoint.description
    return form(nnx.eval_shape(lambda: build_model(description.config.model, description.signature))) == form(
        checkpoint.model
    )


def _variables(model: nnx.Module) -> dict[str, nnx.Variable]:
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
