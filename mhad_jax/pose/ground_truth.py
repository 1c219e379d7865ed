"""Labelled people, checked and arranged once for any number of models."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from mhad_jax.core import limits
from mhad_jax.core.errors import InputError, blame, first_few
from mhad_jax.core.files import PathLike
from mhad_jax.core.ordering import ascending
from mhad_jax.core.parallel.tiling import padded, padded_size
from mhad_jax.io.arrays import to_host, to_numpy
from mhad_jax.io.ids import IdIndex, as_ids
from mhad_jax.io.image_names import find_by_name, have_names
from mhad_jax.pose.checks.boxes import extents
from mhad_jax.pose.checks.labels import BOX_AREA_HELP, BOX_AREA_SHARE, check_sizes
from mhad_jax.pose.labels import Labels
from mhad_jax.pose.protocol import CROWDING_EDGES
from mhad_jax.pose.schema import AreaSource, Schema, load_schema

_PER_PERSON = ("image", "category", "keypoints", "areas", "boxes", "crowd", "ignored", "track_ids")


class People(NamedTuple):
    """The columns that the host's kernels read, aligned and padded."""

    keypoints: Any
    label_counts: Any
    areas: Any
    boxes: Any
    ignored: Any
    crowd: Any
    sigmas: Any


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class GroundTruth:
    """Made by `read_ground_truth` or `GroundTruth.from_arrays`. Its arrays must not be changed.

    People are sorted by *scene*: one category in one image, within which matching happens.

    Attributes:
        image, category: Each person's position in `images` and `categories`.
        ignored: Crowds and people with no keypoints, who are neither found nor missed.
        fields: Further values for each person, to break scores down by.
        image_fields: Values for each image, such as `file_name` and `video_id`.
        body_keypoints: How many leading keypoints give a detection its size, as WholeBody's 17 do.
        is_scored: For each image, false if it was never labelled, so that detections on it are left out.
        other_categories: Those that were set aside, whose detections are left out too.
        whole_image_fields: Which of `fields` are those of images and not of people.
    """

    schema: Schema
    images: IdIndex
    categories: IdIndex
    image: np.ndarray
    category: np.ndarray
    keypoints: np.ndarray
    areas: np.ndarray
    boxes: np.ndarray
    crowd: np.ndarray
    ignored: np.ndarray
    fields: dict[str, np.ndarray]
    image_fields: dict[str, np.ndarray]
    is_scored: np.ndarray
    track_ids: np.ndarray | None
    source: str
    notes: tuple[str, ...] = ()
    body_keypoints: int | None = None
    other_categories: IdIndex = dataclasses.field(default_factory=lambda: IdIndex(np.empty(0, np.int64)))
    whole_image_fields: tuple[str, ...] = ()

    @classmethod
    def from_arrays(
        cls,
        image_ids: Any,
        keypoints: Any,
        *,
        schema: Schema | PathLike,
        areas: Any = None,
        boxes: Any = None,
        crowd: Any = None,
        ignored: Any = None,
        category_ids: Any = None,
        all_image_ids: Any = None,
        all_category_ids: Any = None,
        unlabelled_image_ids: Any = (),
        area: AreaSource | None = None,
        fields: Mapping[str, Any] | None = None,
        image_fields: Mapping[str, Any] | None = None,
        track_ids: Any = None,
        source: str = "ground truth",
    ) -> GroundTruth:
        """G people from arrays, which are copied.

        Args:
            image_ids: (G,), each person's image.
            keypoints: (G, K, 3) as x, y and v, where v > 0 means labelled.
            areas: (G,), in square pixels; not needed when area comes from the box.
            boxes: (G, 4) as x, y, width and height; needed for people with no labelled keypoint.
            crowd: (G,), true for crowd regions.
            ignored: (G,); by default, people with no labelled keypoint. Crowds are always ignored.
            all_image_ids: Every image that is scored, those with nobody in them too.
            unlabelled_image_ids: Those of them that nobody has labelled, which are left out.
            area: "annotation" or "box", in place of the schema's choice.
            image_fields: Values for each entry of `all_image_ids`.
            track_ids: (G,); images that share one are resampled together.
        """
        chosen = load_schema(schema)
        if area not in (None, "annotation", "box"):
            raise InputError(f"area is {area!r}; choose annotation or box")
        chosen = dataclasses.replace(chosen, area=area or chosen.area)
        person_images = as_ids(image_ids, f"{source}: image_ids")
        count = len(person_images)

        def column(values: Any, name: str, shape: tuple[int, ...], default: Any) -> np.ndarray:
            if values is None or not count:
                return np.array(np.broadcast_to(default, shape), np.float64)
            is_flag = name in ("crowd", "ignored")
            array = to_numpy(values, f"{source}: {name}", flags=is_flag)
            if array.shape != shape:
                raise InputError(f"{source}: {name} need shape {shape}; got {array.shape}")
            return array.astype(np.float64)

        points = column(keypoints, "keypoints", (count, len(chosen), 3), 0)
        if not np.isfinite(points).all():
            absent = (points[..., 2:] == 0) | np.isnan(points).all(-1, keepdims=True)
            points[absent & ~np.isfinite(points)] = 0
            _refuse(~np.isfinite(points).all((1, 2)), source, "NaN, null or infinity in a labelled keypoint")
        unlabelled = ~(points[..., 2] > 0).any(1)
        person_boxes = column(boxes, "boxes", (count, 4), np.nan)
        is_crowd = column(crowd, "crowd", (count,), 0) != 0
        is_ignored = is_crowd | (column(ignored, "ignored", (count,), unlabelled) != 0)
        has_box = np.isfinite(person_boxes).all(1)
        _refuse(unlabelled & ~has_box, source, "no labelled keypoint and no bbox")
        if chosen.area == "box":
            _refuse(~has_box, source, "no bbox to take its area from")
            person_areas = person_boxes[:, 3] * person_boxes[:, 2] * BOX_AREA_SHARE
        else:
            person_areas = column(areas, "areas", (count,), np.nan)
            _refuse(~np.isfinite(person_areas), source, f"no area; {BOX_AREA_HELP}")
        _refuse(person_areas < 0, source, "a negative area")
        check_sizes(points, person_areas, person_boxes, np.flatnonzero(~unlabelled), source)
        person_boxes[~has_box] = extents(points[~has_box], points[~has_box, :, 2] > 0)

        listed_images = person_images if all_image_ids is None else as_ids(all_image_ids, f"{source}: images")
        person_categories = as_ids(np.ones(count) if category_ids is None else category_ids, f"{source}: category_ids")
        if len(person_categories) != count:
            raise InputError(f"{source}: category_ids need shape ({count},); got {person_categories.shape}")
        listed_categories = person_categories if count else np.ones(1, np.int64)
        if all_category_ids is not None:
            listed_categories = as_ids(all_category_ids, f"{source}: categories")
        images, categories = IdIndex(listed_images), IdIndex(listed_categories)
        if not len(images):
            raise InputError(f"{source}: lists no images")
        image, category = images.find(person_images), categories.find(person_categories)
        first_listing = np.unique(images.find(listed_images), return_index=True)[1]

        # A subset is often made by shortening the image list alone, and pycocotools scores it so.
        listed = (image >= 0) & (category >= 0)
        if count and not listed.any():
            raise InputError(f"{source}: no annotation is on a listed image and of a listed category")
        is_scored = np.isin(np.arange(len(images)), images.find(as_ids(unlabelled_image_ids, source)), invert=True)
        if not is_scored.any():
            raise InputError(f"{source}: none of its images is labelled")
        people = np.flatnonzero(listed & is_scored[image])
        notes = {
            "{} annotations on unlisted images or categories are left out.": count - listed.sum(),
            "{} images are marked as not labelled, and are left out.": (~is_scored).sum(),
            "{} labelled people have an area of 0, so only a pose that is exact can match them, as in pycocotools.": (
                ((person_areas == 0) & ~is_ignored)[people].sum()
            ),
        }
        truth = cls(
            *(chosen, images, categories, image, category, points, person_areas, person_boxes, is_crowd, is_ignored),
            fields=_columns(fields, count, source),
            image_fields={k: v[first_listing] for k, v in _columns(image_fields, len(listed_images), source).items()},
            is_scored=is_scored,
            track_ids=None if track_ids is None else _columns({"track_ids": track_ids}, count, source)["track_ids"],
            source=source,
            notes=tuple(note.format(number) for note, number in notes.items() if number),
        )
        truth = truth.select(people[ascending(truth.scene[people])])
        if truth.scene_sizes.max() > limits.PEOPLE_PER_IMAGE:
            busiest = images.ids[truth.scene_sizes.argmax() % len(images)]
            raise InputError(f"{source}: image {busiest} has more than the limit of {limits.PEOPLE_PER_IMAGE} people")
        return truth

    def __len__(self) -> int:
        return len(self.image)

    def __repr__(self) -> str:
        return f"GroundTruth({len(self)} people, {len(self.images)} images, schema {self.schema.name!r})"

    def on_device(self, *, shared_keypoints: bool = False) -> Labels:
        """The labels as a pytree for `pose.score`, in float32 unless JAX is in 64-bit mode.

        Args:
            shared_keypoints: On 25-keypoint truth, keep only COCO's 17.
        """
        return jax.device_put((self.with_shared_keypoints() if shared_keypoints else self).labels())

    def labels(self) -> Labels:
        """`on_device`'s pytree, still in NumPy. With no people it holds one who is ignored, to have a shape."""
        scenes, scene = np.unique(self.scene, return_inverse=True)
        columns = self.keypoints, self.label_counts, self.areas, self.boxes, self.crowd, self.ignored
        arrays: list[Any] = [*columns, *(each.astype(np.int32) for each in (self.image, self.category, scene))]
        if not len(self):
            arrays = [np.full((1, *each.shape[1:]), each.dtype == bool, each.dtype) for each in arrays]
        sizes = len(self.images), len(self.categories), max(1, len(scenes))
        is_scored = None if self.is_scored.all() else self.is_scored
        return Labels(*arrays, is_scored, self.crowding, self.schema, *sizes, self.body_keypoints, self.is_in_pixels)  # type: ignore[call-arg]

    def image_index(self, image_ids: Any) -> np.ndarray:
        """The position of each id in `images.ids`, in the same shape. An unknown id is an error."""
        return self._positions(functools.partial(self.find_images, numbers_as_names=False), image_ids, "image")

    def category_index(self, category_ids: Any) -> np.ndarray:
        """The position of each id in `categories.ids`, likewise."""
        return self._positions(self.categories.find, category_ids, "category")

    def _positions(self, find: Any, values: Any, kind: str) -> np.ndarray:
        with blame(f"{kind}_ids", ValueError, problem="not a rectangular array"):
            shape = np.shape(values)
        ids = as_ids(values if len(shape) == 1 else np.ravel(to_host(values)), f"{kind}_ids")
        positions = find(ids)
        if (positions < 0).any():
            raise InputError(f"{self.source} does not list the {kind} {first_few(np.unique(ids[positions < 0]))}")
        return positions.reshape(shape)

    def find_images(self, ids: np.ndarray, file_names: Any = None, *, numbers_as_names: bool = True) -> np.ndarray:
        """Each image's position, or -1: by the `file_names` given, by id, or else by reading the ids as file names."""
        own_names = self.image_fields.get("file_name")
        positions = self.images.find(ids)
        if file_names is not None and own_names is not None:
            try:
                if (by_name := find_by_name(own_names, file_names)) is not None:
                    return by_name
            except InputError:  # Then the ids settle it, if they agree with the names.
                if positions.min() < 0 or not have_names(own_names[positions], file_names):
                    raise
        if positions.min(initial=0) >= 0 or not (numbers_as_names or ids.dtype.kind == "U"):
            return positions
        return positions if (by_name := find_by_name(own_names, ids)) is None else by_name

    @property
    def chosen_category(self) -> Any:
        """The id of the one category that is scored, if others were set aside."""
        return self.categories.ids[0].item() if len(self.other_categories) and len(self.categories) == 1 else None

    def scene_of(self, image: np.ndarray, category: np.ndarray) -> np.ndarray:
        return category * len(self.images) + image

    @functools.cached_property
    def scene(self) -> np.ndarray:
        return self.scene_of(self.image, self.category)

    @functools.cached_property
    def scene_sizes(self) -> np.ndarray:
        return np.bincount(self.scene, minlength=len(self.images) * len(self.categories)).astype(np.int32)

    @functools.cached_property
    def scene_starts(self) -> np.ndarray:
        return np.cumsum(self.scene_sizes, dtype=np.int32) - self.scene_sizes

    @functools.cached_property
    def labelled(self) -> np.ndarray:
        return self.keypoints[..., 2] > 0

    @functools.cached_property
    def label_counts(self) -> np.ndarray:
        return self.labelled.sum(1, dtype=np.int32)

    @functools.cached_property
    def crowding(self) -> np.ndarray | None:
        """For each image, 0, 1 or 2 for CrowdPose's easy, medium and hard; None unless all have a `crowdIndex`."""
        values = self.image_fields.get("crowdIndex", [None])
        if not all(isinstance(value, int | float) for value in values):
            return None
        return np.searchsorted(CROWDING_EDGES, np.array(values, float), side="right").astype(np.int32)

    @functools.cached_property
    def padded_people(self) -> People:
        columns = self.keypoints, self.label_counts, self.areas, self.boxes, self.ignored, self.crowd
        return People._make([*(padded(x, padded_size(len(self))) for x in columns), np.array(self.schema.sigmas)])

    @functools.cached_property
    def is_in_pixels(self) -> bool:
        return not len(self) or bool((self.keypoints[..., :2].max(-1)[self.labelled] > 10).any())

    @functools.cached_property
    def conflicting_labels(self) -> int:
        """How many pairs of labels on one person exclude each other."""
        excludes = self.schema.exclusion_matrix
        first, second = np.nonzero(np.triu(excludes | excludes.T))
        return int((self.labelled[:, first] & self.labelled[:, second]).sum())

    def select(self, people: np.ndarray) -> GroundTruth:
        """Some of the people, on the same list of images."""
        arrays = {name: getattr(self, name)[people] for name in _PER_PERSON if getattr(self, name) is not None}
        return dataclasses.replace(self, fields={name: v[people] for name, v in self.fields.items()}, **arrays)

    def with_keypoints(self, keypoints: Sequence[int], schema: Schema) -> GroundTruth:
        """Some of the keypoints. People who have none of them labelled are ignored."""
        points = np.ascontiguousarray(self.keypoints[:, list(keypoints)])
        ignored = self.ignored | ~(points[..., 2] > 0).any(1)
        schema = dataclasses.replace(schema, area=self.schema.area)
        return dataclasses.replace(self, schema=schema, keypoints=points, ignored=ignored, body_keypoints=None)

    def with_shared_keypoints(self) -> GroundTruth:
        """Of 25-keypoint truth, COCO's 17. Any other is returned as it is."""
        return self._shared if load_schema("inclusive").fits(self.schema.keypoints) else self

    @functools.cached_property
    def _shared(self) -> GroundTruth:
        coco, note = load_schema("coco"), "Only the 17 COCO keypoints of the truth are scored."
        return dataclasses.replace(self.with_keypoints(range(len(coco)), coco), notes=(*self.notes, note))


def _refuse(faulty: np.ndarray, source: str, problem: str) -> None:
    if faulty.any():
        raise InputError(f"{source}: annotation {first_few(np.flatnonzero(faulty), 3)} (counting from 0): {problem}")


def _columns(columns: Mapping[str, Any] | None, count: int, source: str) -> dict[str, np.ndarray]:
    for name, values in (columns or {}).items():
        if len(values) != count:
            raise InputError(f"{source}: the field {name!r} needs {count} values; got {len(values)}")
    return {
        name: np.fromiter(values.tolist() if hasattr(values, "tolist") else values, object, count)
        for name, values in (columns or {}).items()
    }
