"""Lays games, learners and starts out along a sweep's named axes."""

import dataclasses
import inspect
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.core import fields
from jaxlearn.core.memory import check_fits
from jaxlearn.core.values import constant
from jaxlearn.engine.packing import Batch


def is_function(given: Any) -> bool:
    return callable(given) and not isinstance(given, eqx.Module | type)


def evaluated(given: Any, over: Mapping[str, np.ndarray]) -> tuple[list[Any], list[str]]:
    """A function's values at each combination of the axes that it takes, and those. Anything else is one value."""
    if not is_function(given):
        return [given], []
    parameters = inspect.signature(given).parameters
    if lacking := [name for name, own in parameters.items() if name not in over and own.default is own.empty]:
        raise ValueError(f"a function takes {lacking[0]!r}, which is no axis: over= has {', '.join(over) or 'none'}")
    names = [name for name in over if name in parameters]
    combinations = itertools.product(*(over[name].tolist() for name in names))
    return [given(**dict(zip(names, values, strict=True))) for values in combinations], names


def stacked(
    trees: Sequence[Any], leading: Sequence[str], trailing: Sequence[str], sizes: Mapping[str, int], what: str
) -> Any:
    """One pytree with a batch axis for each of `sizes`, from one for each combination of the `leading` axes.

    Their own batch axes become the `trailing` ones.
    """
    batches = [Batch.of(tree) for tree in trees]
    first = batches[0]
    if any((own.skeleton, own.one(), own.shape) != (first.skeleton, first.one(), first.shape) for own in batches):
        raise ValueError(f"the {what} of one sweep must have the same kinds, sizes and options: sweep the others apart")
    shared = [bool(leaf.declaration and leaf.declaration.shared) for leaf in fields.declared_leaves(trees[0])]

    def stack(index: int) -> Any:
        arrays, rank = [np.asarray(own.arrays[index]) for own in batches], first.ranks[index]
        same = all(np.array_equal(arrays[0], other) for other in arrays[1:])
        if shared[index] and not same:
            raise ValueError(f"{first.paths[index]} is never batched, so it cannot vary in a sweep")
        if same and arrays[0].ndim == rank:
            return first.arrays[index]
        check_fits(len(arrays) * arrays[0].nbytes, f"the {what}", "sweep fewer at a time")
        array = arrays[0] if same else np.stack(np.broadcast_arrays(*arrays))
        own = array.shape[not same :]
        lengths = dict(zip(trailing[::-1], own[: len(own) - rank][::-1], strict=False))
        lengths |= {} if same else {name: sizes[name] for name in leading}
        return constant(array.reshape(*(lengths.get(name, 1) for name in sizes), *own[len(own) - rank :]))

    return first.skeleton.unpack([stack(index) for index in range(len(first.arrays))])


def along(values: Any, axis: str, sizes: Mapping[str, int]) -> Any:
    """Puts the first axis of `values` in the place of `axis`."""
    return values.reshape(*(len(values) if name == axis else 1 for name in sizes), *values.shape[1:])


def with_fields(node: Any, values: Mapping[str, Any], used: set[str], path: str = "") -> Any:
    """Rebuilds learners with `values` in the fields whose dotted paths end in those names, which it adds to `used`."""
    if isinstance(node, list | tuple):
        return [with_fields(own, values, used, f"{path}.{index}") for index, own in enumerate(node)]
    changes = {}
    for field in dataclasses.fields(node) if isinstance(node, eqx.Module) else ():
        value, own_path = getattr(node, field.name), f"{path}.{field.name}"
        if names := [name for name in values if own_path.endswith(f".{name}")]:
            if len(names) > 1:
                raise ValueError(f"the axes {names[0]!r} and {names[1]!r} both set {own_path[1:]}")
            if fields.declaration_of(field) is None and not isinstance(value, jax.Array | float):
                raise ValueError(f"{own_path[1:]} is compiled in, so it cannot be an axis: make a sweep for each value")
            changes[field.name] = values[names[0]] if fields.declaration_of(field) else jnp.asarray(values[names[0]])
            used.add(names[0])
        elif isinstance(value, eqx.Module) and (changed := with_fields(value, values, used, own_path)) is not value:
            changes[field.name] = changed
    return dataclasses.replace(node, **changes) if changes else node
