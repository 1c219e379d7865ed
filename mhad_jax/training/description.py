"""What a checkpoint knows of its past, and so whom it must not be tested on."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.data.dataset import ADAPTATION, HELD_OUT, Split
from mhad_jax.data.utd_mhad import UTD_MHAD
from mhad_jax.data.windows import Name, Recording, Signature
from mhad_jax.io.ids import as_text
from mhad_jax.training.config import AdaptConfig, TrainConfig

_FOR_LEARNING = ("train", "fit", ADAPTATION)
_SUBJECT_LABEL = re.compile(r"(subj|subject|person|participant)s?[_ ]?(ids?)?", re.I)


class Description(msgspec.Struct, frozen=True, kw_only=True):
    """How a checkpoint came to be. Format 1 has none of the last five, and was always for UTD-MHAD.

    Attributes:
        data: A hash of the training and validation recordings.
        log: The metrics log up to `step`.
        adaptations: The settings of each adaptation since, and `adapted_to` the subjects of `dataset` that they saw.
        trained_on, adapted_on: The fingerprints of the recordings in training, and in each adaptation.
        earlier_subjects: Those that the weights had learnt from before this run.
    """

    config: TrainConfig
    step: int
    data: str
    log: list[dict[str, Any]] = []
    notes: list[str] = []
    adaptations: tuple[AdaptConfig, ...] = ()
    adapted_to: tuple[Name, ...] = ()
    dataset: str = UTD_MHAD.name
    signature: Signature = UTD_MHAD.signature
    trained_on: tuple[str, ...] = ()
    adapted_on: tuple[tuple[str, ...], ...] = ()
    earlier_subjects: tuple[Name, ...] = ()

    @property
    def finished(self) -> bool:
        return self.step >= self.config.optimiser.steps

    @property
    def subjects_seen(self) -> set[Name]:
        return {*self.config.subjects, *self.earlier_subjects, *self.adapted_to}

    def check_labels(self, labels: Mapping[str, np.ndarray]) -> list[str]:
        """Refuses windows of subjects whom the model has learnt from. 7, 7.0, "07" and "S7" are one subject."""
        named = [values for name, values in labels.items() if _SUBJECT_LABEL.fullmatch(str(name))]
        given = {_plain(subject) for values in named for subject in as_text(np.unique(values))}
        if seen := sorted((each for each in self.subjects_seen if _plain(str(each)) in given), key=str):
            raise InputError(f"the model has learnt from subjects {seen}, so it has no test score")
        return [] if named else ["With no `subject` label, the model may have learnt from these people."]

    def after(self, before: Description) -> Description:
        """For a run that starts from an earlier checkpoint's weights."""
        subjects = before.subjects_seen if before.dataset == self.dataset else set()
        seen = {*self.trained_on, *before.trained_on}.union(*before.adapted_on)
        return msgspec.structs.replace(
            self, earlier_subjects=tuple(sorted(subjects, key=str)), trained_on=tuple(sorted(seen))
        )

    def has_learnt(self, recordings: Iterable[Recording]) -> list[Recording]:
        seen = set(self.trained_on).union(*self.adapted_on)
        return [each for each in recordings if len(each.frames) and each.fingerprint in seen]

    def check_unseen(self, split: Split) -> list[str]:
        """Refuses a split that is for testing if the model has learnt from it. For any other, gives a note."""
        knows_trials = split.name == HELD_OUT and len(self.adapted_on) == len(self.adaptations)
        by_name = {*self.config.subjects, *self.earlier_subjects} if knows_trials else self.subjects_seen
        seen = {each.subject for each in self.has_learnt(split.recordings)}
        seen |= by_name & set(split.subjects) if split.dataset.name == self.dataset else set()
        listed = [each for each in split.subjects if each in seen]
        if listed and split.name not in _FOR_LEARNING:
            hint = "; score an adapted model on the held_out split" if self.adaptations and split.name == "test" else ""
            raise InputError(
                f"the model has already learnt from subjects {listed}, so it has no {split.name} score{hint}"
            )
        return [f"This is training error: the model has learnt from subjects {listed}."] * bool(listed)


def fingerprints(recordings: Iterable[Recording]) -> tuple[str, ...]:
    return tuple(each.fingerprint for each in recordings)


def _plain(subject: str) -> str:
    number = re.fullmatch(r"(?:s|subject)?\W?_?0*(\d+)(?:\.0)?", subject, re.I)
    return number[1] if number else subject
