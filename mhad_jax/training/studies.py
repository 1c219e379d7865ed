"""The adaptation protocol: fine-tune on trial 1 of every action, and score trials 2 to 4."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.core.parallel.devices import Placement
from mhad_jax.core.progress import progress_bar
from mhad_jax.core.results import Result
from mhad_jax.data.windows import Recording, Windows, cut_windows
from mhad_jax.training.adaptation import adapt
from mhad_jax.training.checkpoints import Checkpoint, save_checkpoint
from mhad_jax.training.config import AdaptConfig
from mhad_jax.training.inference import score

SCORES = ("mse", "unadapted_mse", "zero_velocity_mse")
TRANSFER = ("forgetting", "backward_transfer", "forward_transfer")
Memory = Sequence[Sequence[Recording]]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class AdaptationResult(Result):
    """Errors are in cm², on held-out trials.

    Attributes:
        by_subject: Each subject's scores and windows.
        by_amount: For each number of recordings adapted on: MSE, and the frames in them, per person.
        matrix: In continual mode, each subject's MSE before any adaptation and after each stage.
    """

    kind = "adaptation"
    by_subject: dict[int, dict[str, float]] = dataclasses.field(default_factory=dict)
    by_amount: dict[int, dict[str, float]] = dataclasses.field(default_factory=dict)
    matrix: dict[int, list[float]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Person:
    subject: int
    examples: list[Recording]
    held_out: Windows


def people_of(recordings: Sequence[Recording], subjects: Sequence[int], checkpoint: Checkpoint) -> list[Person]:
    if seen := sorted(checkpoint.description.subjects_seen & set(subjects)):
        raise InputError(f"the checkpoint has already learnt from subjects {seen}, so their scores would mean nothing")
    people = []
    for subject in subjects:
        own = [each for each in recordings if each.subject == subject]
        examples, held_out = ([each for each in own if each.trial == 1], [each for each in own if each.trial != 1])
        if not (examples and held_out):
            raise InputError(f"subject {subject} needs recordings of trial 1 and of another trial")
        people.append(Person(subject, examples, cut_windows(held_out)))
    return people


def adapt_to_each(
    general: Checkpoint,
    people: Sequence[Person],
    config: AdaptConfig,
    memory: Memory,
    folder: Path,
    *,
    amounts: Sequence[int] = (),
    progress: bool = False,
) -> AdaptationResult:
    """Adapts the general model to each person afresh, also on only `amounts` of their recordings."""
    most = min(len(person.examples) for person in people)
    fewer = sorted({amount for amount in amounts if 0 < amount < most})
    rows: dict[int, dict[str, float]] = {}
    partial: dict[int, list[dict[str, float]]] = {amount: [] for amount in (0, *fewer, most)}
    with progress_bar(progress, total=len(people) * (len(fewer) + 1), unit=" models", desc="Adapting") as bar:
        for person in people:
            order = np.random.default_rng([config.seed, person.subject]).permutation(len(person.examples))
            for amount in partial:
                examples = person.examples if amount == most else [person.examples[i] for i in order[:amount]]
                adapted = adapt(general, examples, config, memory) if amount else general
                frames = sum(len(each.frames) for each in examples)
                partial[amount].append(score(adapted.model, person.held_out).metrics | {"frames": frames})
                bar.update(int(amount > 0))
            save_checkpoint(adapted, folder / f"subject_{person.subject}")
            rows[person.subject] = _row(partial[most][-1], partial[0][-1])
    by_amount = {
        amount: {"mse": _pooled(each, "mse"), "frames": round(np.mean([row["frames"] for row in each]))}
        for amount, each in partial.items()
    }
    return _result(general, config, list(rows.values()), by_subject=rows, by_amount=by_amount)


def adapt_in_turn(
    general: Checkpoint,
    people: Sequence[Person],
    config: AdaptConfig,
    memory: Memory,
    folder: Path,
    *,
    progress: bool = False,
) -> AdaptationResult:
    """One model meets the people one after another. `mse` is that of the last stage."""
    if len(people) < 2:
        raise InputError("continual mode needs at least two subjects")
    stages, current = [[score(general.model, person.held_out).metrics for person in people]], general
    with progress_bar(progress, total=len(people), unit=" stages", desc="Adapting") as bar:
        for stage, person in enumerate(people, 1):
            current = adapt(current, person.examples, config, [*memory, *(met.examples for met in people[: stage - 1])])
            stages.append([score(current.model, each.held_out).metrics for each in people])
            save_checkpoint(current, folder / f"stage_{stage}")
            bar.update(1)
    rows = {
        person.subject: _row(last, first) for person, last, first in zip(people, stages[-1], stages[0], strict=True)
    }
    matrix = np.array([[scores["mse"] for scores in stage] for stage in stages]).T
    result = _result(
        general, config, list(rows.values()), by_subject=rows, matrix=dict(zip(rows, matrix.tolist(), strict=True))
    )
    result.metrics.update(transfer(matrix))
    result.units.update(dict.fromkeys(TRANSFER, "cm²"))
    return result


def adapt_to_own(
    general: Checkpoint,
    examples: Sequence[Recording],
    held_out: Sequence[Recording],
    config: AdaptConfig,
    memory: Memory,
    folder: Path,
) -> AdaptationResult:
    """Adapts to a user's recordings, and scores it on others of theirs if there are any."""
    if any(np.array_equal(seen.frames, unseen.frames) for seen in examples for unseen in held_out):
        raise InputError("a held-out recording is also among those to adapt to")
    windows = cut_windows(held_out) if held_out else None
    adapted = adapt(general, examples, config, memory)
    save_checkpoint(adapted, folder / "adapted")
    if windows is None:
        result = _result(general, config, [])
        result.notes.append("There are no scores because no held-out recordings were given (--held_out).")
        return result
    return _result(
        general, config, [_row(score(adapted.model, windows).metrics, score(general.model, windows).metrics)]
    )


def transfer(matrix: np.ndarray) -> dict[str, float]:
    """From (S subjects, S + 1 stages) errors, where stage 0 is the general model and stage j + 1 learns subject j.

    Forgetting is positive when error has risen from its best since the subject was learnt.
    Transfer is positive when other people lowered a subject's error: later ones for backward
    transfer, earlier ones for forward transfer.
    """
    earlier, later = range(len(matrix) - 1), range(1, len(matrix))
    return {
        "forgetting": float(np.mean([matrix[j, -1] - matrix[j, j + 1 : -1].min() for j in earlier])),
        "backward_transfer": float(np.mean([matrix[j, j + 1] - matrix[j, -1] for j in earlier])),
        "forward_transfer": float(np.mean([matrix[j, 0] - matrix[j, j] for j in later])),
    }


def _row(adapted: dict[str, Any], unadapted: dict[str, Any]) -> dict[str, float]:
    return {name: adapted[name] for name in ("mse", "zero_velocity_mse", "windows")} | {
        "unadapted_mse": unadapted["mse"]
    }


def _pooled(rows: Sequence[dict[str, float]], name: str) -> float:
    return float(np.average([row[name] for row in rows], weights=[row["windows"] for row in rows]))


def _result(
    general: Checkpoint, config: AdaptConfig, rows: Sequence[dict[str, float]], **tables: Any
) -> AdaptationResult:
    return AdaptationResult(
        metrics={name: _pooled(rows, name) if rows else None for name in SCORES}
        | {"windows": sum(row["windows"] for row in rows)},
        units=dict.fromkeys(SCORES, "cm²"),
        settings=msgspec.to_builtins(config) | {"model": msgspec.to_builtins(general.description.config.model)},
        devices=Placement.local().device_count,
        notes=list(general.description.notes),
        **tables,
    )
