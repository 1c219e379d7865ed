"""A pose result and its analysis as tables."""

from typing import Any

from mhad_jax.pose.analysis.findings import Analysis
from mhad_jax.pose.analysis.localisation import KINDS
from mhad_jax.pose.kernels.licc import FIGURES
from mhad_jax.pose.metrics import title_of
from mhad_jax.pose.protocol import CROWDING_FIGURES
from mhad_jax.pose.result import PoseResult
from mhad_jax.report.tables.table import Estimate, Table

_ERRORS_CAPTION = (
    "Good: keypoint similarity of 0.85 or more. Jitter: 0.5 to 0.85. Inversion: on the other side's joint. "
    "Swap: on another person's. Miss: none of these. People who just miss a match are included."
)
_COSTS_CAPTION = "Each kind is mended alone, so the gains do not add up."
_PEOPLE_CAPTION = (
    "AP uses normalised precision, so a group's size does not change it; a group of whole images has its plain AP. "
    "In brackets: bootstrap intervals."
)


def heading(result: PoseResult) -> str:
    counts, settings = result.counts, result.settings
    files = "{predictions} against {ground_truth}: ".format(**settings["files"]) if "files" in settings else ""
    return (
        f"{files}{counts['results']:,} detections and {counts['people']:,} people in {counts['images']:,} images; "
        f"{settings['schema']} schema, {settings['keypoints']} keypoints"
        + "".join(f"; {name} {settings[name]}" for name in ("rescore", "nms") if settings.get(name))
    )


def tables(result: PoseResult) -> list[Table]:
    scores = result.metrics
    parts = ("", "50", "75", "_medium", "_large")
    rows = [[name.upper(), *(scores[name + part] for part in parts)] for name in ("ap", "ar")]
    found = [Table("OKS scores (0 to 1)", ["", "0.50:0.95", "OKS 0.50", "OKS 0.75", "Medium", "Large"], rows, 4)]
    if CROWDING_FIGURES[0] in scores:
        found.append(Table("AP by crowding", ["Easy", "Medium", "Hard"], [[scores[x] for x in CROWDING_FIGURES]], 4))
    if scores["licc"] is not None:
        names = [name for name in FIGURES if name in scores]
        header = [*map(title_of, names), "Conflicting labels"]
        row = [*(scores[name] for name in names), result.counts["conflicting_labels"]]
        found.append(Table("Limb consistency (0 to 1)", header, [row], 4))
    return found + (analysis_tables(result.analysis) if result.analysis else [])


def analysis_tables(analysis: Analysis) -> list[Table]:
    groups = [
        ("Keypoint group", analysis.by_keypoint_group, "AP and AR as if only the group's keypoints existed."),
        ("Number of limb differences", analysis.by_limb_difference_count, _PEOPLE_CAPTION),
        ("Place of limb difference", analysis.by_limb_difference_place, _PEOPLE_CAPTION),
        ("Occluded keypoints", analysis.by_occluded_keypoints, _PEOPLE_CAPTION),
    ]
    found = [_of_rows(f"By {name.lower()}", name, rows, caption) for name, rows, caption in groups if rows]
    if analysis.costs:
        costs = [[title_of(kind), gain] for kind, gain in sorted(analysis.costs.items(), key=lambda x: -x[1])]
        found.insert(
            0, Table("What to fix first", ["Kind of error", "AP gained without it"], costs, caption=_COSTS_CAPTION)
        )
    found += [_of_rows(f"By {name}", name, rows, _PEOPLE_CAPTION) for name, rows in analysis.by_field.items() if rows]
    found.append(_of_rows("Localisation errors (share of keypoints)", "", {"All": analysis.errors}, _ERRORS_CAPTION))
    if analysis.calibration:
        errors = [[title_of(name), each.error, sum(each.count)] for name, each in analysis.calibration.items()]
        found.append(Table("Calibration", ["Of", "Expected calibration error", "Count"], errors))
    if analysis.phantoms:
        caption = "Joints that the labels rule out, reported with confidence {phantom_confidence:g} or more."
        found.append(_of_rows("Phantom joints", "", {"All": analysis.phantoms}, caption.format(**analysis.settings)))
    by_keypoint = {name: {k: v for k, v in row.items() if k not in KINDS} for name, row in analysis.by_keypoint.items()}
    caption = "Similarity and PCK (within {pck_threshold:g} of the box's longer side) are over matched people."
    return [*found, _of_rows("By keypoint", "Keypoint", by_keypoint, caption.format(**analysis.settings))]


def _of_rows(title: str, first_column: str, rows: dict[str, dict[str, Any]], caption: str) -> Table:
    """Leaves out columns that are empty throughout."""
    keys = (key for key in next(iter(rows.values())) if key != "intervals")
    columns = [key for key in keys if any(row[key] is not None for row in rows.values())]

    def cell(row: dict[str, Any], key: str) -> Any:
        return (
            Estimate(row[key], row["intervals"][key] and tuple(row["intervals"][key]))
            if key in row.get("intervals", ())
            else row[key]
        )

    cells = [[name, *(cell(row, key) for key in columns)] for name, row in rows.items()]
    return Table(title, [first_column, *map(title_of, columns)], cells, caption=caption)
