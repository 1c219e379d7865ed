"""Numbers that a user's model holds outside any `nnx.Variable`, such as a fitted scale. They are stored too."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx

PREFIX = "attribute."


class _Attribute(NamedTuple):
    """One attribute of a module, flattened. `names` has the stored name of each leaf, by its position."""

    module: nnx.Module
    key: str
    leaves: list[Any]
    structure: Any
    names: dict[int, str]


def attributes_of(model: nnx.Module) -> dict[str, np.ndarray]:
    return {name: np.asarray(each.leaves[i]) for each in _attributes(model) for i, name in each.names.items()}


def restore_attributes(model: nnx.Module, stored: Mapping[str, np.ndarray]) -> list[str]:
    """Changes `model`. Gives the stored names that it has no place for."""
    left = dict(stored)
    for module, key, leaves, structure, names in list(_attributes(model)):
        new = {i: _like(leaves[i], left.pop(name)) for i, name in names.items() if name in left}
        if new:
            setattr(module, key, jax.tree.unflatten(structure, [new.get(i, leaf) for i, leaf in enumerate(leaves)]))
    return sorted(left)


def _attributes(model: nnx.Module) -> Iterator[_Attribute]:
    for path, module in nnx.iter_graph(model):
        # Flax's layers hold only their settings, which are the user's to change.
        if not isinstance(module, nnx.Module) or type(module).__module__.startswith("flax.nnx.nn"):
            continue
        for key, value in vars(module).items():
            leaves, structure = jax.tree.flatten(value, lambda node: isinstance(node, nnx.Pytree | nnx.Variable))
            name = PREFIX + ".".join(map(str, (*path, key)))
            names = {i: f"{name}.{i}" for i, leaf in enumerate(leaves) if _is_number(leaf)}
            yield _Attribute(module, key, leaves, structure, names)


def _is_number(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic | jax.Array):
        return leaf.size > 0 and (leaf.dtype == bool or jax.dtypes.issubdtype(leaf.dtype, np.number))
    return type(leaf) is float or (type(leaf) is int and abs(leaf) < 2**63)


def _like(old: Any, new: np.ndarray) -> Any:
    """Flax keeps arrays and plain numbers apart, so each stays what it was where it can."""
    if isinstance(old, jax.Array):
        return jax.numpy.asarray(new)
    if isinstance(old, np.ndarray):
        return np.asarray(new)
    return new[()] if isinstance(old, np.generic) or new.ndim else new.item()
