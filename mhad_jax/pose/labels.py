"""Ground truth as a pytree, for scoring inside `jit`."""

import dataclasses

import jax
from jaxtyping import Array, Bool, Float, Int

from mhad_jax.core.accumulation import static_field
from mhad_jax.pose.schema import Schema


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Labels:
    """G people, sorted by category and then by image. `GroundTruth.on_device` makes it.

    Attributes:
        label_counts: How many of each person's keypoints are labelled.
        image, category: Positions in the ground truth's lists, whose lengths are `images` and `categories`.
        scene: The same number for the people of one category in one image, and below `scenes`.
        is_scored: For each image, false if it was never labelled; None if all were.
        crowding: For each image, CrowdPose's level of it, if the ground truth has those.
        body_keypoints: How many leading keypoints give a detection its size, if not all do.
    """

    keypoints: Float[Array, "G K 3"]
    label_counts: Int[Array, " G"]
    areas: Float[Array, " G"]
    boxes: Float[Array, "G 4"]
    crowd: Bool[Array, " G"]
    ignored: Bool[Array, " G"]
    image: Int[Array, " G"]
    category: Int[Array, " G"]
    scene: Int[Array, " G"]
    is_scored: Bool[Array, " I"] | None
    crowding: Int[Array, " I"] | None
    schema: Schema = static_field()
    images: int = static_field()
    categories: int = static_field()
    scenes: int = static_field()
    body_keypoints: int | None = static_field()
    is_in_pixels: bool = static_field()

    def __repr__(self) -> str:
        return f"Labels({self.images} images, schema {self.schema.name!r})"
