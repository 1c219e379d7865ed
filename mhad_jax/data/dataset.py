"""A motion data set as a value, and its splits."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from mhad_jax.core.errors import InputError, first_few
from mhad_jax.data.windows import Name, Recording, Signature, Windows, cut_windows
from mhad_jax.motion.inputs.sequences import Sequences
from mhad_jax.motion.inputs.units import prediction_scale
from mhad_jax.motion.task import MotionTask

# The first trial of each action is for adapting to a person, and the others for scoring that.
ADAPTATION, HELD_OUT = "adaptation", "held_out"


class Contents(NamedTuple):
    """Recordings in order of action, subject and trial; what is wrong with any others; and further remarks."""

    recordings: list[Recording]
    left_out: list[str]
    notes: list[str]


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """`open_dataset` gives one.

    Attributes:
        splits: Subjects by split. None shares one with "test".
        reader: Gives the `Contents` of some subjects from `location`, and never opens another's files. Its third
            argument allows it to leave out what is missing or damaged.
        lister: Gives all files at `location` that recordings are read from.
        unit: That of its windows, and so of the predictions for them. Recordings are always in metres.
    """

    name: str
    signature: Signature
    splits: Mapping[str, tuple[Name, ...]]
    reader: Callable[[Path, tuple[Name, ...], bool], Contents]
    lister: Callable[[Path], list[Path]] = lambda _: []
    location: Path = Path()
    unit: str = "m"
    stride: int = 1
    action_names: Mapping[Name, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, subjects in self.splits.items():
            if name != "test" and (shared := [each for each in subjects if each in self.splits.get("test", ())]):
                raise InputError(f"{self.location}: the {name} and test splits share subject {first_few(shared)}")

    def subjects(self, split: str) -> tuple[Name, ...]:
        """Besides its own splits: "fit", which is "train" without "validation"; "adaptation"; and "held_out"."""
        known = dict(self.splits)
        if {"train", "validation"} <= known.keys():
            known.setdefault("fit", tuple(each for each in known["train"] if each not in known["validation"]))
        if "test" in known:
            known |= dict.fromkeys((ADAPTATION, HELD_OUT), known["test"])
        if split not in known:
            raise InputError(f"unknown split {split!r}; {self.name} has {', '.join(known)}")
        return known[split]

    def named(self, subjects: Iterable[Name]) -> tuple[Name, ...]:
        """As the data set names them: 7, "7" and "07" are one."""
        known = {str(canonical(each)): each for split in self.splits.values() for each in split}
        listed = [str(canonical(each)) for each in subjects]
        if not set(listed) <= known.keys() or len(set(listed)) < len(listed):
            raise InputError(f"subjects is {first_few(listed)}; give distinct ones from {first_few(known, 20)}")
        return tuple(known[each] for each in listed)

    def read(self, split: str = "test", subjects: Iterable[Name] | None = None, *, allow_subset: bool = False) -> Split:
        """A split, or some `subjects` of it. Those of "adaptation" and "held_out" may be anyone."""
        everyone = self.subjects(split)
        chosen = everyone if subjects is None else self.named(subjects)
        if split not in (ADAPTATION, HELD_OUT) and (others := [each for each in chosen if each not in everyone]):
            raise InputError(f"subject {first_few(others)} is not in the {split} split")
        whole = self.read_subjects(chosen, allow_subset=allow_subset)
        return dataclasses.replace(whole.trials(split) if split in (ADAPTATION, HELD_OUT) else whole, name=split)

    def read_subjects(self, subjects: Iterable[Name], *, allow_subset: bool = False) -> Split:
        chosen = tuple(subjects)
        return Split(*self.reader(self.location, chosen, allow_subset), self, "", chosen)

    def files(self) -> list[Path]:
        return self.lister(self.location)

    def cut(self, recordings: Iterable[Recording], skip_last_window: bool = False) -> Windows:
        scale = prediction_scale(self.unit, "m")
        return cut_windows(
            recordings, self.signature.frames, stride=self.stride, skip_last_window=skip_last_window, scale=scale
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """Some subjects' recordings, ordered by action, subject and trial, and the files left out of a subset."""

    recordings: list[Recording]
    left_out: list[str]
    remarks: list[str]
    dataset: Dataset
    name: str
    subjects: tuple[Name, ...]

    def windows(self, *, skip_last_window: bool = False) -> Windows:
        return self.dataset.cut(self.recordings, skip_last_window)

    def trials(self, part: str) -> Split:
        """The first trial, for `ADAPTATION`, or the others, for `HELD_OUT`."""
        first = min((each.trial for each in self.recordings), key=_in_counting_order, default=None)
        check_apart(
            *([each for each in self.recordings if (each.trial == first) == wanted] for wanted in (True, False))
        )
        chosen = [each for each in self.recordings if (each.trial == first) == (part == ADAPTATION)]
        if lacking := [each for each in self.subjects if not any(x.subject == each for x in chosen)]:
            raise InputError(
                f"subject {first_few(lacking)} needs recordings of the first `trial` ({first}) and of another"
            )
        return dataclasses.replace(self, recordings=chosen, name=part)

    @functools.cached_property
    def too_short(self) -> int:
        return sum(len(each.frames) < sum(self.dataset.signature.frames) for each in self.recordings)

    @property
    def notes(self) -> list[str]:
        notes, count = list(self.remarks), len(self.left_out)
        if count:
            notes.append(
                f"SUBSET, not comparable with the full protocol: {count} recordings left out "
                f"({first_few(self.left_out)})."
            )
        if self.too_short:
            notes.append(f"{self.too_short} of the {len(self.recordings)} recordings are too short for a window.")
        return notes

    def settings(self, skip_last_window: bool = False) -> dict[str, Any]:
        """What a result says of its data."""
        dataset = self.dataset
        return {
            "data": dataset.name,
            "split": self.name,
            "subjects": list(self.subjects),
            "observed_frames": dataset.signature.observed_frames,
            "stride": dataset.stride,
            "skip_last_window": skip_last_window,
            "subset": bool(self.left_out),
            "recordings": len(self.recordings),
            "recordings_too_short": self.too_short,
            "skeleton": msgspec.json.decode(msgspec.json.encode(dataset.signature.skeleton)),
            "action_names": {str(action): name for action, name in dataset.action_names.items()},
        }

    def task(self, *, skip_last_window: bool = False, **options: Any) -> SplitTask:
        """For scoring predictions of its windows. `options` are those of `motion.evaluate`."""
        windows, signature = self.windows(skip_last_window=skip_last_window), self.dataset.signature
        known = {"frame_rate": signature.frame_rate, "root": signature.skeleton.root}
        fixed = {"labels": {name: windows.labels[name] for name in ("subject", "action")}, "unit": self.dataset.unit}
        return SplitTask.of(
            Sequences.of(windows.targets, f"the {self.name} split's windows"),
            Sequences.of(windows.observed, "observed"),
            **known | {name: value for name, value in options.items() if value is not None} | fixed,
            settings=self.settings(skip_last_window),
            notes=tuple(self.notes),
            split=self,
        )


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class SplitTask(MotionTask):
    """A `MotionTask` that knows its recordings."""

    split: Split


def check_apart(examples: Sequence[Recording], held_out: Sequence[Recording]) -> None:
    """Refuses a held-out recording that is mostly a copy of frames to adapt on."""

    def frames_of(recording: Recording) -> set[bytes]:
        return {frame.tobytes() for frame in np.asarray(recording.frames, np.float32)}

    seen = set().union(*map(frames_of, examples))
    for each in held_out:
        if len((own := frames_of(each)) & seen) > len(own) / 2:
            which = f" (subject {each.subject}, action {each.action}, trial {each.trial})" * bool(each.subject)
            raise InputError(
                f"a held-out recording{which} is also among those to adapt to, in whole or for the most part"
            )


def _in_counting_order(name: Name) -> list[Any]:
    """take2 comes before take10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", str(name)))]


def canonical(name: Name) -> Name:
    return int(name) if isinstance(name, str) and name.isascii() and name.isdecimal() else name
