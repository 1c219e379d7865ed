"""What metrics are called in tables and figures."""

from collections.abc import Mapping

from mhad_jax.core.comparison import split_horizon

_NAMES = {
    "mse": "MSE",
    "mpjpe": "MPJPE",
    "pa_mpjpe": "PA-MPJPE",
    "licc": "LiCC",
    "licc_matched": "LiCC, matched people",
    "licc_all_keypoints": "LiCC, all keypoints",
    "licc_tie_share": "Share tied",
    "licc_intact_baseline": "LiCC if always intact",
    "licc_residual_ends": "LiCC, residual ends",
    "pck": "PCK",
}


def display_name(metric: str, units: Mapping[str, str] | None = None) -> str:
    """With `units`, followed by the metric's unit."""
    base, meaning, frame = split_horizon(metric.removeprefix("zero_velocity_"))
    head, _, area = base.partition("_")
    name = f"{head.upper()} {area.replace('_', ' ')}".strip() if head.rstrip("0123456789") in ("ap", "ar") else None
    name = name or _NAMES.get(base, base.replace("_", " ").capitalize())
    name = (
        ("Zero-velocity " if metric.startswith("zero_velocity_") else "")
        + name
        + (f" {meaning.replace('_', ' ')} frame {frame}" if frame else "")
    )
    return f"{name} ({units[metric]})" if units and units.get(metric, "fraction") != "fraction" else name
