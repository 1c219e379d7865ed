"""The adaptation protocol: learn from a person's first trial of every action, and score their other trials."""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Unpack

import msgspec
import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.core.files import PathLike
from mhad_jax.core.progress import progress_bar
from mhad_jax.data import Dataset, Recording, Split, Windows, open_dataset
from mhad_jax.data.dataset import HELD_OUT, check_apart
from mhad_jax.data.people import AdaptationResult, Options, People, of_people, of_stages
from mhad_jax.data.windows import Name
from mhad_jax.motion import MotionResult
from mhad_jax.motion.inputs.sequences import Sequences
from mhad_jax.training import inference
from mhad_jax.training.adaptation import NEEDS_MEMORY, adapt, checked, replay_memory
from mhad_jax.training.checkpoints import Checkpoint, save_checkpoint
from mhad_jax.training.config import AdaptConfig


class _Learner:
    """Fits and runs a checkpoint, or any model through a user's two functions."""

    def __init__(
        self,
        general: Any,
        people: People,
        config: AdaptConfig | None,
        usual: str,
        folder: PathLike | None,
        functions: Any,
    ) -> None:
        self._people, self._folder, (self._fit, self._predict) = people, folder, functions
        self.is_ours = isinstance(general, Checkpoint) and not any(functions)
        if not (self.is_ours or (all(functions) and config is None and folder is None)):
            raise InputError(
                "give a Checkpoint; or any model with both `fit` and `predict`, and no `config` or `folder`"
            )
        self.config, self.settings, self.notes = (config or AdaptConfig()).or_else(usual), {}, []
        self._memory: list[list[Recording]] = []
        if isinstance(general, Checkpoint):
            general.description.check_unseen(dataclasses.replace(people.everything, name="adapted"))
        elif others := [each for each in people.subjects if each not in people.dataset.splits.get("test", ())]:
            self.notes = [
                f"Subjects {others} are not in the test split, so the general model may have learnt from them."
            ]
        if self.is_ours:
            self.settings, self.notes = _settings(general, self.config), list(general.description.notes)
            if self.config.strategy in NEEDS_MEMORY:
                self._memory = [_remembered(general, people.dataset, people.allow_subset, self.notes, people.subjects)]

    def fit(self, model: Any, examples: list[Recording], met: Sequence[list[Recording]] = ()) -> Any:
        if self.is_ours:
            return adapt(model, examples, self.config, [*self._memory, *met], data=self._people.dataset)
        copied = copy.deepcopy(model)  # `fit` may change it in place.
        fitted = self._fit(copied, self._people.dataset.cut(examples))
        return copied if fitted is None else fitted

    def predict(self, model: Any, rows: Any = slice(None)) -> np.ndarray:
        observed, task = np.array(self._people.observed[rows]), self._people.task
        if self.is_ours:
            return inference.predict(model, observed, data=self._people.dataset)
        given, shape = task.read(self._predict(model, observed)), (len(observed), *task.targets.shape[1:])
        if given.array.shape != shape:
            raise InputError(f"`predict` gave shape {given.array.shape}, and not {shape}")
        return np.array(given.array)

    def score(self, predictions: np.ndarray) -> MotionResult:
        return self._people.task.score(Sequences.of(predictions, "predictions"), blind=self.is_ours)

    def save(self, model: Any, name: str) -> None:
        if self._folder is not None:
            save_checkpoint(model, Path(self._folder, name))


def adapt_to_each(
    general: Any,
    data: Dataset | PathLike,
    config: AdaptConfig | None = None,
    *,
    fit: Callable[[Any, Windows], Any] | None = None,
    predict: Callable[[Any, np.ndarray], Any] | None = None,
    amounts: Sequence[int] = (),
    folder: PathLike | None = None,
    progress: bool = False,
    **options: Unpack[Options],
) -> AdaptationResult:
    """Adapts a general model to each person afresh.

    Args:
        general: A `Checkpoint`; or a model of any framework, with `fit` and `predict`.
        fit: Takes a deep copy of a model and a person's `Windows` in the data's unit, and gives the adapted model or
            changes it in place.
        predict: Takes a model and observed frames, and gives its predictions.
        amounts: Also adapt on only so many of each person's recordings.
        folder: Where to save the adapted checkpoints.
        options: See `Options`.
    """
    people = People(data, **options)
    learner = _Learner(general, people, config, "all", folder, (fit, predict))
    most = min(len(people.examples(subject)) for subject in people.subjects)
    fewer = sorted({amount for amount in amounts if 0 < amount < most})
    unadapted = learner.predict(general)
    scores = {0: (learner.score(unadapted), 0)}
    with progress_bar(progress, total=len(people.subjects) * (len(fewer) + 1), unit=" models", desc="Adapting") as bar:
        for amount in (*fewer, most):
            predictions, frames = np.empty_like(unadapted, float), []
            for place, subject in enumerate(people.subjects):
                examples, rows = people.examples(subject), people.rows(subject)
                if amount < most:
                    rng = np.random.default_rng([learner.config.seed, subject if isinstance(subject, int) else place])
                    examples = [examples[i] for i in rng.permutation(len(examples))[:amount]]
                adapted = learner.fit(general, examples)
                predictions[rows] = learner.predict(adapted, rows)
                frames.append(sum(len(each.frames) for each in examples))
                if amount == most:
                    learner.save(adapted, f"subject_{subject}")
                bar.update(1)
            scores[amount] = learner.score(predictions), round(np.mean(frames))
    by_amount = {amount: {"mse": each.metrics["mse"], "frames": frames} for amount, (each, frames) in scores.items()}
    result = of_people(scores[most][0], scores[0][0], people.subjects)
    return dataclasses.replace(result, by_amount=by_amount).with_context(learner.settings, learner.notes)


def adapt_in_turn(
    general: Any,
    data: Dataset | PathLike,
    config: AdaptConfig | None = None,
    *,
    fit: Callable[[Any, Windows], Any] | None = None,
    predict: Callable[[Any, np.ndarray], Any] | None = None,
    folder: PathLike | None = None,
    progress: bool = False,
    **options: Unpack[Options],
) -> AdaptationResult:
    """Continual learning: one model meets the people one after another. The arguments are `adapt_to_each`'s."""
    people = People(data, **options).several()
    learner = _Learner(general, people, config, "replay", folder, (fit, predict))
    examples = [people.examples(subject) for subject in people.subjects]
    stages, current = [learner.score(learner.predict(general))], general
    with progress_bar(progress, total=len(examples), unit=" stages", desc="Adapting") as bar:
        for stage, own in enumerate(examples):
            current = learner.fit(current, own, examples[:stage])
            stages.append(learner.score(learner.predict(current)))
            learner.save(current, f"stage_{stage + 1}")
            bar.update(1)
    return of_stages(stages, people.subjects).with_context(learner.settings, learner.notes)


def adapt_to_own(
    general: Checkpoint,
    examples: Sequence[Recording],
    held_out: Sequence[Recording] = (),
    config: AdaptConfig | None = None,
    *,
    data: Dataset | PathLike | None = None,
    folder: PathLike,
    allow_subset: bool = False,
    **options: Any,
) -> AdaptationResult:
    """Adapts to a user's recordings, and scores it on others of theirs if there are any.

    `data` gives their skeleton, and what replay and EWC remember. `options` are `horizons` and `frame_rate`.
    """
    config, notes = (config or AdaptConfig()).or_else("all"), list(general.description.notes)
    known = None if data is None else open_dataset(data)
    signature = known.signature if known else general.description.signature
    examples, held_out = ([checked(each, signature) for each in group] for group in (examples, held_out))
    check_apart(examples, held_out)
    if general.description.has_learnt(held_out):
        raise InputError("a held-out recording is also among those that the model has learnt from")
    own = Dataset("your recordings", signature, {}, reader=None)  # type: ignore[arg-type]
    task = Split(list(held_out), [], [], own, HELD_OUT, ()).task(metrics=["mse"], **options) if held_out else None
    memory = [_remembered(general, known, allow_subset, notes)] if known and config.strategy in NEEDS_MEMORY else []
    adapted = adapt(general, examples, config, memory, data=known)
    save_checkpoint(adapted, Path(folder, "adapted"))
    if task is None:
        result = AdaptationResult.without_scores(
            "There are no scores because no held-out recordings were given (--held_out)."
        )
    else:
        after, before = (
            task.score(inference.predict(x, task.observed, data=own), blind=True) for x in (adapted, general)
        )
        result = of_people(after, before, ())
    return result.with_context(_settings(general, config), notes)


def _remembered(
    general: Checkpoint, dataset: Dataset, allow_subset: bool, notes: list[str], scored: Sequence[Name] = ()
) -> list[Recording]:
    split = replay_memory(general, dataset, allow_subset=allow_subset)
    notes += split.notes if split.left_out else []
    return [each for each in split.recordings if each.subject not in scored]


def _settings(general: Checkpoint, config: AdaptConfig) -> dict[str, Any]:
    return msgspec.to_builtins(config) | {"model": msgspec.to_builtins(general.description.config.model)}
