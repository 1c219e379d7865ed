"""PCK, PCKh, AUC, EPE and NME as a running state for use inside `jit`."""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from mhad_jax.core.accumulation import Accumulator, Total, padding_mask, static_field
from mhad_jax.core.errors import InputError
from mhad_jax.core.numerics import ratio
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.io.arrays import takes_any_array
from mhad_jax.pose.kernels import paired


class _Settings(NamedTuple):
    pck_threshold: float
    pckh_threshold: float
    auc_size: float
    auc_steps: int


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PairedAccumulator(Accumulator):
    """For each metric, each keypoint's hits or distances, its labels, and how many people came without its size."""

    sums: dict[str, Total]
    labels: dict[str, Total]
    without_size: dict[str, Total]
    settings: _Settings = static_field()

    @classmethod
    def empty(
        cls,
        keypoints: int,
        *,
        pck_threshold: float = 0.05,
        pckh_threshold: float = 0.5,
        auc_size: float = 30.0,
        auc_steps: int = 20,
    ) -> PairedAccumulator:
        """The settings are those of the kernels `pck`, `pckh` and `auc`."""
        rows = {"pck": 1, "pckh": 1, "auc": auc_steps, "epe": 1, "nme": 1}
        return cls(
            {name: Total.zeros((count, keypoints)) for name, count in rows.items()},
            {name: Total.zeros((keypoints,)) for name in rows},
            {name: Total.zeros() for name in rows},
            _Settings(pck_threshold, pckh_threshold, auc_size, auc_steps),
        )

    @takes_any_array
    @jax.jit
    @on_any_mesh()
    def update(
        self,
        predicted: ArrayLike,
        truth: ArrayLike,
        *,
        box_size: ArrayLike | None = None,
        head_size: ArrayLike | None = None,
        nme_size: ArrayLike | None = None,
        mask: ArrayLike | None = None,
    ) -> Self:
        """Adds the people where `mask` is true. The three sizes are for PCK, PCKh and NME; without one, it is NaN."""
        keypoints, settings = self.labels["pck"].high.shape[-1], self.settings
        if jnp.shape(truth)[-2:-1] != (keypoints,):
            raise InputError(f"truth needs shape (..., {keypoints}, 2 or 3); got {jnp.shape(truth)}")
        real = padding_mask(mask, jnp.shape(truth)[:-2])
        sizes = {"pck": box_size, "pckh": head_size, "auc": settings.auc_size, "epe": 1.0, "nme": nme_size}
        thresholds = {
            "pck": np.array([settings.pck_threshold]),
            "pckh": np.array([settings.pckh_threshold]),
            "auc": np.arange(settings.auc_steps) / settings.auc_steps,
        }
        sums, labels, without_size = dict(self.sums), dict(self.labels), dict(self.without_size)
        for name, size in sizes.items():
            if size is None:
                without_size[name] = without_size[name].add(real.sum())
                continue
            if name in thresholds:
                added, counted = paired.hit_counts(predicted, truth, size, thresholds[name], real)
            else:
                distances, labelled = paired.scaled_distances(predicted, truth, size, real)
                added, counted = distances.sum(0)[None], labelled.sum(0)
            sums[name], labels[name] = sums[name].add(added), labels[name].add(counted)
        return type(self)(sums, labels, without_size, settings)

    @jax.jit
    @on_any_mesh()
    def _figures(self) -> dict[str, Array]:
        figures = {}
        for name, total in self.sums.items():
            sums = jnp.where((self.without_size[name].value > 0)[..., None, None], jnp.nan, total.value)
            labels, is_distance = self.labels[name].value, name in ("epe", "nme")
            figures[name] = (
                ratio(sums.sum((-2, -1)), labels.sum(-1)) if is_distance else paired.mean_share(sums, labels)
            )
            figures[f"{name}_by_keypoint"] = ratio(sums.mean(-2), labels)
        return figures

    def compute(self) -> dict[str, Array]:
        """`pck`, `pckh`, `auc`, `epe` and `nme`, and each as `<metric>_by_keypoint`. NaN if empty."""
        with jax.debug_nans(False):
            return self._figures()
