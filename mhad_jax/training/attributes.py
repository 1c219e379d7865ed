"""Numbers that a user's model holds outside any `nnx.Variable`, such as a fitted scale. They are stored too."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx

from mhad_jax.core.errors import InputError, first_few

PREFIX = "attribute."


class _Attribute(NamedTuple):
    """One attribute of a module, flattened. `names` has the stored name of each leaf, by its position."""

    module: nnx.Module
    key: str
    name: str
    leaves: list[Any]
    structure: Any
    names: dict[int, str]


def attributes_of(model: nnx.Module) -> dict[str, np.ndarray]:
    return {name: as_stored(each.leaves[i]) for each in _attributes(model) for i, name in each.names.items()}


def restore_attributes(model: nnx.Module, stored: Mapping[str, np.ndarray]) -> list[str]:
    """Changes `model`. Gives the stored names that it has no place for."""
    left = dict(stored)
    for module, key, _, leaves, structure, names in list(_attributes(model)):
        new = {i: as_loaded(leaves[i], left.pop(name)) for i, name in names.items() if name in left}
        if new:
            setattr(module, key, jax.tree.unflatten(structure, [new.get(i, leaf) for i, leaf in enumerate(leaves)]))
    return sorted(left)


@contextlib.contextmanager
def only_numbers_change(model: nnx.Module) -> Iterator[None]:
    """Refuses any other change within the block, since a model that is built afresh could not take it."""
    before = _form(model)
    yield
    if changed := sorted({name.removeprefix(PREFIX) for name, _ in before ^ _form(model)}):
        raise InputError(
            f"`fit_statistics` changed {first_few(changed)} in a way that a checkpoint cannot keep; it may only give "
            "new values to numbers, arrays and variables that `__init__` has made"
        )


def as_stored(value: Any) -> np.ndarray:
    return np.asarray(jax.random.key_data(value) if _is_key(value) else value)


def as_loaded(old: Any, new: np.ndarray) -> Any:
    """Flax keeps arrays and plain numbers apart, so each stays what it was where it can."""
    if _is_key(old):
        return jax.random.wrap_key_data(jax.numpy.asarray(new), impl=jax.random.key_impl(old))
    if isinstance(old, jax.Array):
        return jax.numpy.asarray(new)
    if isinstance(old, np.ndarray):
        return np.asarray(new)
    return new[()] if isinstance(old, np.generic) or new.ndim else new.item()


def _form(model: nnx.Module) -> set[tuple[str, str]]:
    def of(leaf: Any) -> Any:
        if isinstance(leaf, nnx.Variable):
            return jax.tree.map(np.shape, leaf.get_value())
        return "stored" if isinstance(leaf, nnx.Pytree) or _is_number(leaf) else leaf

    return {(each.name, repr((each.structure, [*map(of, each.leaves)]))) for each in _attributes(model)}


def _attributes(model: nnx.Module) -> Iterator[_Attribute]:
    for path, module in nnx.iter_graph(model):
        # Flax's layers hold only their settings, which are the user's to change.
        if not isinstance(module, nnx.Module) or type(module).__module__.startswith("flax.nnx.nn"):
            continue
        for key, value in vars(module).items():
            if str(key).startswith("_pytree__"):
                continue
            leaves, structure = jax.tree.flatten(value, lambda node: isinstance(node, nnx.Pytree | nnx.Variable))
            name = PREFIX + ".".join(map(str, (*path, key)))
            names = {i: f"{name}.{i}" for i, leaf in enumerate(leaves) if _is_number(leaf)}
            yield _Attribute(module, key, name, leaves, structure, names)


def _is_number(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic | jax.Array):
        return leaf.size > 0 and (_is_key(leaf) or leaf.dtype == bool or jax.dtypes.issubdtype(leaf.dtype, np.number))
    return type(leaf) in (float, bool) or (type(leaf) is int and abs(leaf) < 2**63)


def _is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
