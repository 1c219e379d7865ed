"""The figures of a pose result."""

from mhad_jax.core.metric import Metric

_SUMMARIES = {"": "", "50": "50", "75": "75", "_medium": " medium", "_large": " large"}
_TITLES = {
    **{kind + part: kind.upper() + title for kind in ("ap", "ar") for part, title in _SUMMARIES.items()},
    **{f"ap_crowd_{level}": f"AP {level} crowding" for level in ("easy", "medium", "hard")},
    "licc": "LiCC",
    "licc_intact_baseline": "LiCC if always intact",
    "licc_residual_ends": "LiCC, residual ends",
    "licc_matched": "LiCC, matched people",
    "licc_all_keypoints": "LiCC, all keypoints",
}
METRICS = {name: Metric(name, higher_is_better=True, title=title) for name, title in _TITLES.items()}
METRICS["licc_tie_share"] = Metric("licc_tie_share", title="Share tied")


def title_of(name: str) -> str:
    """Of a metric, or of any other column of an analysis."""
    return METRICS[name].title if name in METRICS else "PCK" if name == "pck" else name.replace("_", " ").capitalize()
