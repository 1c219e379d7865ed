"""The flags that say which pose labels to score against, shared by several commands."""

from pathlib import Path
from typing import Any

from mhad_jax.cli.options import Options
from mhad_jax.core.errors import InputError
lazy from mhad_jax.leaderboard.test_sets import PoseTestSet

OPTIONS = ("max_results", "rescore", "rescore_threshold", "nms", "nms_threshold", "input_size", "rules")
FLAGS = (
    *OPTIONS,
    "schema",
    "shared_keypoints",
    "area",
    "fields",
    "photographs",
    "category",
    "prediction_schema",
    "box_format",
)


def define_schema(options: Options) -> None:
    options.text(
        "schema",
        "The ground truth's: a built-in name, such as coco, or a TOML file. By default its keypoint names decide.",
    )
    options.switch("shared_keypoints", "On 25-keypoint truth, score only COCO's 17.")
    options.text("prediction_schema", "The detections' own, such as halpe26 or body25, to match keypoints by name.")
    options.choice("box_format", ("xywh", "xyxy"), "How the detections' boxes are given, if not as in COCO.")
    options.text("category", "The id or name of the one category to score.")


def define(options: Options) -> None:
    options.text("ground_truth", "A COCO keypoint file.")
    define_schema(options)
    options.choice(
        "area",
        ("annotation", "box"),
        "A person's area: their own, or 0.53 times their box's. By default the schema decides.",
    )
    options.integer("max_results", "How many detections count in each image.", 20, least=1)
    options.choice("rescore", ("none", "bbox", "bbox_keypoint", "keypoint", "bbox_rle"), "MMPose's score_mode.")
    options.number("rescore_threshold", "With --rescore=bbox_keypoint: only confidences above this count.", 0.2)
    options.choice("nms", ("none", "oks", "soft_oks"), "Suppress duplicate poses, after rescoring.")
    options.number("nms_threshold", "With --nms: the OKS above which a pose is a duplicate.", 0.9)
    options.text("input_size", "With --nms: a top-down model's height and width, such as 256x192.")
    options.choice(
        "rules", ("pycocotools", "xtcocotools"), "Whose to follow where they differ. MMPose uses the latter."
    )
    options.listing("fields", "Annotation or image fields to break scores down by.")
    options.text("photographs", "With --report: the folder of images to draw the worst cases on.")


def test_set(options: Options) -> PoseTestSet:
    if options.photographs and not (options.report and Path(options.photographs).is_dir()):
        raise InputError("--photographs must be a folder, and needs --report")
    options.forbid(() if options.nms else ("nms_threshold",), "without --nms")
    options.forbid(() if options.rescore else ("rescore_threshold",), "without --rescore")
    return PoseTestSet(
        **options.values("ground_truth", "resample_by", *(name for name in FLAGS if name != "photographs"))
    )


def define_resampling(options: Options) -> None:
    options.text("resample_by", "What intervals redraw: image, folder or an image field; for motion, a label.")


def reading(options: Options) -> dict[str, Any]:
    """The arguments of `read_predictions`."""
    return {"schema": options.prediction_schema, "box_format": options.box_format}
