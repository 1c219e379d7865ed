"""Kernels that work whatever mesh their arguments are sharded on."""

import functools
from collections.abc import Callable
from typing import Any, cast

import jax
from jax.sharding import NamedSharding, PartitionSpec, auto_axes, get_abstract_mesh


def on_any_mesh[Function: Callable[..., Any]](item_axes: int | None = None) -> Callable[[Function], Function]:
    """Decorates a function, beneath its `jit`, to leave the sharding inside it to the compiler.

    On the Explicit axes of `jax.make_mesh`, every gather, scatter and reshape would otherwise need a
    sharding of its own. If all but the last `item_axes` of the first array are batch axes, outputs are
    sharded as those are; by default they are replicated.
    """

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        @jax.numpy_dtype_promotion("standard")
        def run(*args: Any, **kwargs: Any) -> Any:
            leaves, structure = jax.tree.flatten((args, kwargs))
            arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
            shardings = [jax.typeof(array).sharding for array in arrays.values()]
            meshes = (get_abstract_mesh(), *(sharding.mesh for sharding in shardings))
            mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
            if mesh is None:
                return function(*args, **kwargs)

            def with_arrays(arrays: dict[int, jax.Array]) -> Any:
                args, kwargs = jax.tree.unflatten(structure, [arrays.get(i, x) for i, x in enumerate(leaves)])
                return function(*args, **kwargs)

            batch = tuple(shardings[0].spec)[:-item_axes] if item_axes and shardings else ()
            output = NamedSharding(mesh, PartitionSpec(*batch))
            return auto_axes(with_arrays, axes=mesh.explicit_axes, out_sharding=output)(arrays)

        return cast(Function, run)

    return decorate
