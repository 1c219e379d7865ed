"""A test set as a manifest or a command's flags describe it, and the `Task` that follows from that."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import msgspec
import numpy as np

from mhad_jax.core.errors import InputError, first_few
from mhad_jax.core.task import Task
lazy from mhad_jax import motion, pose
lazy from mhad_jax.data import open_dataset
lazy from mhad_jax.motion import MotionTask
lazy from mhad_jax.pose import PoseTask

Unit = Literal["m", "cm", "mm"]


class TestSet(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True, omit_defaults=True):
    """A setting that is None keeps `evaluate`'s default.

    Attributes:
        kind: "pose" or "motion".
        paths: The settings that name files.
        per_submission: Those that describe a model's output, which a submission may have its own of.
    """

    kind: ClassVar[str]
    paths: ClassVar[tuple[str, ...]]
    per_submission: ClassVar[tuple[str, ...]]

    name: str = ""
    columns: tuple[str, ...] = ()
    private_share: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0
    resample_by: str | None = None

    def task(self) -> Task:
        """Reads the labels."""
        raise NotImplementedError

    def varied(self, task: Any, settings: Mapping[str, Any]) -> Task:
        """`task` with a submission's own settings, on the labels that it has read."""
        raise NotImplementedError

    def files(self) -> list[Path]:
        """Every file that a score depends on."""
        return [Path(path) for path in self.given(*self.paths).values() if Path(path).is_file()]

    def given(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def scoring_settings(self) -> dict[str, Any]:
        """Without what only says where its files are, or how scores are shown."""
        settings = self.given(
            *(name for name in self.__struct_fields__ if name not in ("name", "columns", "private_share"))
        )
        return {name: Path(value).name if name in self.paths else value for name, value in settings.items()}

    def relative_to(self, folder: Path) -> Self:
        return msgspec.structs.replace(
            self, **{name: located(name, x, folder) for name, x in self.given(*self.paths).items()}
        )

    def chosen_columns(self, task: Task, own: Any = ()) -> list[str]:
        """`own` are the names of the submissions' own columns."""
        if unknown := [name for name in self.columns if name not in task.columns and name not in own]:
            raise InputError(
                f"{self.name}: there is no column {first_few(unknown)}; there are {first_few(task.columns, 24)}"
            )
        shown = list(self.columns) or [name for name in task.usual_columns if not task.columns[name].meaning]
        if not task.columns.keys() & set(shown):
            raise InputError(f"{self.name}: `columns` needs at least one score")
        return shown


class PoseTestSet(TestSet, frozen=True, kw_only=True):
    kind = "pose"
    paths = ("ground_truth", "schema", "prediction_schema")
    per_submission = (
        *("prediction_schema", "box_format"),
        *("rescore", "rescore_threshold", "nms", "nms_threshold", "input_size"),
    )

    ground_truth: str
    schema: str | None = None
    area: Literal["annotation", "box"] | None = None
    category: int | str | None = None
    fields: tuple[str, ...] = ()
    shared_keypoints: bool | None = None
    max_results: int | None = None
    rules: str | None = None
    rescore: str | None = None
    rescore_threshold: float | None = None
    nms: str | None = None
    nms_threshold: float | None = None
    input_size: str | tuple[int, int] | None = None
    prediction_schema: str | None = None
    box_format: Literal["xywh", "xyxy"] | None = None

    def task(self) -> PoseTask:
        by_field = () if self.resample_by in (None, "image", "folder", "video_id") else (self.resample_by,)
        fields: Any = dict.fromkeys((*self.fields, *by_field))
        return self._on(
            pose.read_ground_truth(
                self.ground_truth, self.schema, area=self.area, fields=fields, category=self.category
            )
        )

    def varied(self, task: PoseTask, settings: Mapping[str, Any]) -> PoseTask:
        return msgspec.structs.replace(self, **settings)._on(task.truth) if settings else task

    def _on(self, truth: Any) -> PoseTask:
        options = self.given("resample_by", "max_results", "rules", "shared_keypoints", *self.per_submission[2:])
        return pose.PoseTask.of(
            truth, reading={"schema": self.prediction_schema, "box_format": self.box_format}, **options
        )


class MotionTestSet(TestSet, frozen=True, kw_only=True):
    kind = "motion"
    paths = ("data", "targets", "observed", "labels", "mask", "lengths")
    per_submission = ("prediction_unit", "layout")

    data: str | None = None
    split: str | None = None
    subjects: tuple[int | str, ...] | None = None
    skip_last_window: bool | None = None
    allow_subset: bool | None = None
    targets: str | None = None
    observed: str | None = None
    labels: str | None = None
    unit: Unit | None = None
    joints: tuple[Annotated[int, msgspec.Meta(ge=0)], ...] | None = None
    mask: str | None = None
    lengths: str | None = None
    metrics: tuple[str, ...] | None = None
    samples: Annotated[int, msgspec.Meta(ge=1)] | None = None
    horizons: tuple[int | str, ...] | None = None
    frame_rate: float | None = None
    root: int | None = None
    root_relative: bool | None = None
    drop_root: bool | None = None
    pck_threshold: float | None = None
    multimodal_threshold: float | None = None
    prediction_unit: Unit | None = None
    layout: str | None = None

    def __post_init__(self) -> None:
        if not (self.data or self.targets):
            raise InputError("give `data` (--data) for a data set, or `targets` (--targets) for arrays of your own")
        others = (
            ("targets", "observed", "labels", "unit")
            if self.data
            else ("split", "subjects", "skip_last_window", "allow_subset")
        )
        if stray := self.given(*others):
            flags = " and ".join(f"--{name}" for name in stray)
            raise InputError(f"{flags} cannot be used with --{'data' if self.data else 'targets'}")

    def task(self) -> MotionTask:
        options = self.given(*self.__struct_fields__[self.__struct_fields__.index("mask") :], "resample_by")
        if self.data:
            split = self._dataset().read(self.split or "test", self.subjects, **self.given("allow_subset"))
            task: Any = split.task(**self.given("skip_last_window"), **options)
        else:
            task = motion.MotionTask.of(self.targets, self.observed, **self.given("labels", "unit"), **options)
        if not self.joints:
            return task
        if max(self.joints) >= (count := task.targets.shape[2]):
            raise InputError(
                f"`joints` (--joints) names joint {max(self.joints)}, but there are {count}, counting from 0"
            )
        return self.varied(task, {"joint_mask": np.isin(np.arange(count), self.joints)})

    def varied(self, task: MotionTask, settings: Mapping[str, Any]) -> MotionTask:
        return dataclasses.replace(task, options={**task.options, **settings}) if settings else task

    def files(self) -> list[Path]:
        return list(dict.fromkeys([*super().files(), *(self._dataset().files() if self.data else ())]))

    def _dataset(self) -> Any:
        return open_dataset(self.data or "")


def located(setting: str, value: Any, folder: Path) -> Any:
    """A path relative to a manifest's `folder`. A schema without a suffix is a built-in one."""
    is_path = setting in (*PoseTestSet.paths, *MotionTestSet.paths) and (Path(value).suffix or "schema" not in setting)
    return str(folder / value) if is_path else value
