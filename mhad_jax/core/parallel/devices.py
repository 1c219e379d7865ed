"""Where arrays are, where work runs, and moving results back in one piece."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mhad_jax.core.parallel import distributed

# One thread stages each upload, at a fraction of the bus's speed, so a large array goes in parts.
_LARGE_UPLOAD_BYTES, _UPLOAD_PARTS = 2**26, 16


def is_accelerator(device: Any) -> bool:
    return device.platform != "cpu"


def on_accelerator(array: Any) -> bool:
    return isinstance(array, jax.Array) and any(map(is_accelerator, array.devices()))


def has_float64(array: jax.Array) -> bool:
    """Whether the devices that hold `array` compute in float64. TPUs do not."""
    return all(device.platform != "tpu" for device in array.devices())


def accelerators() -> tuple[Any, ...]:
    return tuple(filter(is_accelerator, jax.local_devices()))


def host_devices() -> tuple[Any, ...]:
    """Empty if `JAX_PLATFORMS` leaves the CPU out."""
    try:
        return tuple(device for device in jax.local_devices(backend="cpu") if not is_accelerator(device))
    except RuntimeError:
        return ()


@dataclasses.dataclass(frozen=True)
class Placement:
    """The devices that a job on host arrays runs on, and whether other processes take a share of it."""

    devices: tuple[Any, ...]
    across_processes: bool = False

    @classmethod
    def local(cls, *, float64: bool = False, across_processes: bool = False) -> Placement:
        """The accelerators, if there are any that can do the job."""
        able = tuple(device for device in accelerators() if not (float64 and device.platform == "tpu"))
        return cls._on(able or host_devices(), across_processes)

    @classmethod
    def host(cls, *, across_processes: bool = False) -> Placement:
        """The CPU, if JAX may use it."""
        return cls._on(host_devices(), across_processes)

    @classmethod
    def _on(cls, devices: tuple[Any, ...], across_processes: bool) -> Placement:
        return cls(devices or accelerators(), across_processes and jax.process_count() > 1)

    @property
    def is_accelerated(self) -> bool:
        return is_accelerator(self.devices[0])

    @functools.cached_property
    def split(self) -> NamedSharding:
        return NamedSharding(Mesh(np.array(self.devices), ("batch",)), PartitionSpec("batch"))

    @functools.cached_property
    def replicated(self) -> NamedSharding:
        return NamedSharding(self.split.mesh, PartitionSpec())

    @property
    def device_count(self) -> int:
        return len(self.devices) * (jax.process_count() if self.across_processes else 1)

    @contextmanager
    def active(self, *, float64: bool) -> Iterator[None]:
        """Runs our programs on these devices, whatever the caller has set for their own."""
        with own_settings(float64=float64), jax.default_device(self.devices[0]):
            yield

    def send(self, arrays: Any, *, whole: bool = False) -> Any:
        """Splits arrays between the devices, or gives each the `whole`. A call on one CPU takes them itself, sooner."""
        if len(self.devices) == 1 and not self.is_accelerated:
            return arrays
        return jax.device_put(arrays, self.replicated if whole else self.split)

    def share(self, count: int) -> slice:
        return distributed.share(count) if self.across_processes else slice(0, count)

    def concatenate(self, rows: np.ndarray) -> np.ndarray:
        return distributed.concatenate(rows) if self.across_processes else rows


@contextmanager
def own_settings(*, float64: bool) -> Iterator[None]:
    """Sets aside the caller's mesh and debugging checks: NaN is how an undefined score is returned."""
    with (
        jax.set_mesh(None),
        jax.enable_x64(float64),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


def on_host() -> AbstractContextManager[None]:
    """Where the host schedule runs: on the CPU, in float64."""
    return Placement.host().active(float64=True)


def beside(resident: jax.Array, array: Any, *, split: bool = False) -> Any:
    """`array` as it is, if a program can take it together with `resident`; or else `sent_to` its devices."""
    if isinstance(array, jax.Array) and _same_devices(array.sharding, resident.sharding):
        return array
    if isinstance(array, np.ndarray) and array.nbytes >= _LARGE_UPLOAD_BYTES and len(resident.devices()) == 1:
        return jnp.concatenate(sent_to(resident, np.array_split(array, _UPLOAD_PARTS)))
    return sent_to(resident, array, split=split)


def sent_to(resident: jax.Array, arrays: Any, *, split: bool = False) -> Any:
    """`arrays` on the devices that hold `resident`: whole on each, or `split` as its first axis is."""
    sharding = resident.sharding
    if isinstance(sharding, NamedSharding):
        sharding = NamedSharding(sharding.mesh, PartitionSpec(*tuple(sharding.spec)[:1] if split else ()))
    return jax.device_put(arrays, sharding)


def _same_devices(a: Any, b: Any) -> bool:
    return getattr(a, "mesh", a.device_set) == getattr(b, "mesh", b.device_set)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Parcel:
    """A program's outputs in one buffer, so that a single transfer brings them all to the host."""

    buffer: jax.Array
    structure: Any = dataclasses.field(metadata={"static": True})
    forms: tuple[tuple[tuple[int, ...], Any], ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, outputs: Any) -> Parcel:
        """Integers must be small enough for the default float type to hold."""
        leaves, structure = jax.tree.flatten(outputs)
        buffer = jnp.concatenate([leaf.astype(float).ravel() for leaf in leaves])
        return cls(buffer, structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves))

    def fetch(self) -> Any:
        parts = np.split(jax.device_get(self.buffer), np.cumsum([math.prod(shape) for shape, _ in self.forms]))
        leaves = [part.reshape(shape).astype(dtype) for part, (shape, dtype) in zip(parts, self.forms, strict=False)]
        return jax.tree.unflatten(self.structure, leaves)
