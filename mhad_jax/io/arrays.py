"""Numeric arrays from files and from other frameworks. Nothing is ever unpickled."""

import functools
import math
import tokenize
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any, cast

import jax
import jax.numpy as jnp
import numpy as np
lazy import scipy.io

from mhad_jax.core import limits
from mhad_jax.core.errors import InputError, blame, first_few
from mhad_jax.core.files import PathLike
from mhad_jax.core.parallel.devices import accelerators, on_accelerator, own_settings
from mhad_jax.core.parallel.tiling import aligned
from mhad_jax.io.archives import ZIP_ERRORS, zip_members

_GPU_ALIGNMENT = 16  # XLA fails on an argument off this boundary, where a slice such as `tensor[1:]` may start.
_NPY_ERRORS = (*ZIP_ERRORS, SyntaxError, tokenize.TokenError, TypeError, OverflowError, MemoryError)
_NPY_PROBLEM = "not a whole NumPy file of numbers; pickles and object arrays are never loaded"


def to_host(values: Any) -> Any:
    """A PyTorch tensor, or a list of them, as NumPy can read it. Anything else is returned as it is."""
    if isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        return [np.asarray(to_host(each)) for each in values]
    if not hasattr(values, "detach"):
        return values
    values = values.detach().cpu()
    return values.float() if str(values.dtype) == "torch.bfloat16" else values


def to_numpy(values: Any, name: object, *, flags: bool = False) -> np.ndarray:
    """A NumPy view of real numbers, or with `flags` also booleans, held by NumPy, JAX, PyTorch or nested lists."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise InputError(f"{name}: has masked entries, which would be scored as numbers; fill or remove them")
    with blame(name, ValueError, TypeError, RuntimeError, problem="not a rectangular array of numbers"):
        array = np.asarray(to_host(values))
    if array.dtype == np.dtype("V2"):  # How NumPy stores bfloat16, which it does not know.
        array = array.view(jnp.bfloat16)
    return _real(array, name, flags)


def to_array(values: Any, name: object, *, flags: bool = False) -> Any:
    """Real numbers where they are: a JAX array if they are on an accelerator that JAX has, or else a NumPy one."""
    if isinstance(values, jax.core.Tracer):
        raise InputError(f"{name}: this runs outside `jit`; inside it, use the kernels or an accumulator")
    if getattr(values, "is_cuda", False) and accelerators():
        tensor = values.detach().contiguous()
        with own_settings(float64=True):  # In 32-bit mode JAX would round float64 as it takes it.
            values = jax.dlpack.from_dlpack(tensor.clone() if tensor.data_ptr() % _GPU_ALIGNMENT else tensor)
    return _real(values, name, flags) if on_accelerator(values) else to_numpy(values, name, flags=flags)


def in_native_type(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float64 if array.dtype.itemsize > 8 else array.dtype.newbyteorder("="), copy=False)


def takes_any_array[Function: Callable[..., Any]](kernel: Function) -> Function:
    """Decorates a kernel, above its `jit`, to take PyTorch's tensors too: on their GPU, if JAX has that.

    It also stops NumPy arrays that `jit` would misread: masked ones, and those in the other byte order.
    """

    def converted(values: Any, mutable: list[Any]) -> Any:
        if type(values) in (tuple, list):
            return type(values)(converted(each, mutable) for each in values)
        if isinstance(values, np.ndarray):
            mutable.append(values)
            is_plain = type(values) is np.ndarray and values.dtype.isnative
            return values if is_plain else in_native_type(to_numpy(values, "an array", flags=True))
        if hasattr(values, "detach"):
            mutable.append(values)
            return to_array(values, "a tensor", flags=True)
        return values

    @functools.wraps(kernel)
    def run(*args: Any, **kwargs: Any) -> Any:
        mutable: list[Any] = []
        outputs = kernel(*converted(args, mutable), **{name: converted(x, mutable) for name, x in kwargs.items()})
        if mutable:  # JAX reads them in place and in its own time, and the caller may overwrite them after this.
            jax.block_until_ready([leaf for leaf in jax.tree.leaves(outputs) if not isinstance(leaf, jax.core.Tracer)])
        return outputs

    return cast(Function, run)


def _real(array: Any, name: object, flags: bool) -> Any:
    if not (array.dtype.kind in "iuf" + "b" * flags or array.dtype == jnp.bfloat16):
        raise InputError(f"{name}: holds {array.dtype}, not real numbers")
    return array


def read_array(path: PathLike, role: str, *, flags: bool = False) -> np.ndarray:
    """The array in a .npy (mapped, not read), .npz or .mat file; of several, the one named `role`."""
    suffix = Path(path).suffix.lower()
    if suffix == ".npy":
        with blame(path, *_NPY_ERRORS, problem=_NPY_PROBLEM):
            return to_numpy(np.lib.format.open_memmap(path, mode="r"), path, flags=flags)
    if suffix in (".npz", ".zip"):
        (array,) = read_npz(path, role).values()
        return aligned(to_numpy(array, path, flags=flags).ravel()).reshape(array.shape)
    if suffix == ".mat":
        with blame(path), Path(path).open("rb") as file:
            return read_mat(file, path, role)
    raise InputError(
        f"{path}: arrays are read from .npy, .npz and .mat files only; pickles are never loaded, so "
        "load yours where you trust it and use numpy.save"
    )


def read_npz(path: PathLike, role: str | None = None) -> dict[str, np.ndarray]:
    """Every array in the archive, or only the one that plays `role`."""
    with blame(path, *_NPY_ERRORS, problem=_NPY_PROBLEM), zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy"): member for name, member in zip_members(archive).items()}
        names = list(members) if role is None else [_choose(members, role, path)]
        _check_unpacked_size(sum(members[name].file_size for name in names), path)
        if strays := [name for name in names if not members[name].filename.endswith(".npy")]:
            raise InputError(f"{path}: holds {first_few(strays)}, which is not a .npy array; pickles are never loaded")
        return {name: np.lib.format.read_array(archive.open(members[name])) for name in names}


def read_mat(file: IO[bytes], source: object, role: str) -> np.ndarray:
    # SciPy raises a dozen unrelated types on a damaged file.
    with blame(source, Exception, problem="not a readable MATLAB file; save it with -v7"):
        shapes = {name: shape for name, shape, _ in scipy.io.whosmat(file)}
        name = _choose(shapes, role, source)
        _check_unpacked_size(8 * math.prod(shapes[name]), source)
        return to_numpy(scipy.io.loadmat(file, variable_names=[name])[name], source)


def _choose(names: Iterable[str], role: str, source: object) -> str:
    listed = list(names)
    if role not in listed and len(listed) != 1:
        raise InputError(f"{source}: needs one array, or one named {role!r}; it has {first_few(listed) or 'none'}")
    return role if role in listed else listed[0]


def _check_unpacked_size(size: int, source: object) -> None:
    if size > limits.DECOMPRESSED_BYTES:
        limit = limits.in_words(limits.DECOMPRESSED_BYTES)
        raise InputError(f"{source}: unpacks to more than the limit of {limit}; save it as .npy, which has none")
