"""Declares a hyperparameter once, for validation and batching alike."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from jaxlearn.core.values import as_array, as_count, find_domain

Axes = tuple[int | str, ...]

_KEY = "jaxlearn"


class Declaration(NamedTuple):
    """What `field` records. A callable `shape` takes the field's owner and one of its arrays."""

    shape: Axes | Callable[[Any, Array], Axes] = ()
    domain: str = "real"
    shared: bool = False
    tunable: bool = True


class Declared(NamedTuple):
    """An array of a pytree, with its dotted path, and its field's declaration and owner if it has them."""

    path: str
    value: Any
    declaration: Declaration | None
    owner: Any


class Leaf(NamedTuple):
    """An array of a pytree, with its dotted path and its own trailing axes."""

    path: str
    value: Array
    axes: Axes

    @property
    def batch(self) -> tuple[int, ...]:
        return self.value.shape[: self.value.ndim - len(self.axes)]


def field(
    shape: Axes | int | str = (),
    domain: str | None = None,
    *,
    shared: bool = False,
    tunable: bool = True,
    optional: bool = False,
    converter: Callable[[Any], Any] | None = None,
    **options: Any,
) -> Any:
    """Declares an array field of a learner, an environment or a measure.

    Values are checked against `domain` and converted when the object is built. A field whose default
    is `None` may be `None`.

    Args:
        shape: The field's own trailing axes: sizes, `"actions"`, `"outcomes"`, or any other name for an
            axis of free length. The axes before them are batch axes.
        domain: `"real"` (the default), `"positive"`, `"nonnegative"`, `"unit"` (0 to 1), `"weights"`
            (nonnegative with a positive sum), `"simplex"`, `"scores"` (real, with only their differences
            mattering), `"index"` (whole numbers from 0), `"count"` (from 1), or an interval such as `"(0, 1]"`.
        shared: The field is never batched, whatever its shape. It may be any pytree, such as a network.
        tunable: Whether `tune` and `fit` move it when they are not told which fields are free.
        optional: It may be `None`, whatever its default.
        converter: Applied to the value first. It may return a module, such as a schedule, to keep as it is.
        **options: Passed to `dataclasses.field`, such as `default`.
    """
    nests = domain is None or converter is not None
    domain = domain or "real"
    find_domain(domain)
    axes = (shape,) if isinstance(shape, int | str) else tuple(shape)
    optional = optional or options.get("default", dataclasses.MISSING) is None

    def convert(value: Any) -> Any:
        value = value if converter is None else converter(value)
        if (value is None and optional) or (nests and isinstance(value, eqx.Module)):
            return value
        if shared and not (eqx.is_array_like(value) or _is_nested_numbers(value)):
            return value
        array = as_array(value, declared.name, domain)
        if array.ndim < len(axes):
            raise ValueError(f"{declared.name} must have shape {_spell(axes)}, got {array.shape}")
        return array

    declared = declare(Declaration(axes, domain, shared, tunable), converter=convert, **options)
    return declared


def count_field(name: str, least: int = 0) -> Any:
    """Declares a whole number that shapes arrays, and so is compiled in."""
    return eqx.field(static=True, converter=lambda value: as_count(value, name, least))


def declare(declaration: Declaration, **options: Any) -> Any:
    """Declares the axes of a field whose owner converts and checks it."""
    return eqx.field(metadata={_KEY: declaration}, **options)


def declaration_of(field: dataclasses.Field[Any]) -> Declaration | None:
    return field.metadata.get(_KEY)


def is_dynamic(leaf: Any) -> bool:
    """Arrays and floats may change between calls; any other leaf is compiled in."""
    return isinstance(leaf, jax.Array | np.ndarray | np.generic | float)


def leaves(tree: Any, path: str = "") -> Iterator[Leaf]:
    """Yields the dynamic leaves of `tree` with their axes, which must be declared."""
    return (_leaf(*declared) for declared in declared_leaves(tree, path))


def declared_leaves(
    tree: Any, path: str = "", declaration: Declaration | None = None, owner: Any = None
) -> Iterator[Declared]:
    """Yields the dynamic leaves of `tree`, in JAX's order."""
    if is_dynamic(tree):
        yield Declared(path, np.asarray(tree) if isinstance(tree, float) else tree, declaration, owner)
        return
    own = {}
    if isinstance(tree, eqx.Module) and not (declaration and _covers_modules(declaration)):
        own = {f.name: declaration_of(f) for f in dataclasses.fields(tree)}
        owner = tree
    for keys, child in jax.tree.leaves_with_path(tree, is_leaf=lambda node: node is not tree):
        if keys:
            name = jax.tree_util.keystr(keys, simple=True)
            yield from declared_leaves(child, f"{path}.{name}" if path else name, own.get(name, declaration), owner)


def check_sizes(tree: Any, sizes: Mapping[str, int | None], context: str = "") -> None:
    """Checks the named axes of every field of `tree`, such as `"actions"`, against `sizes`."""
    for leaf in leaves(tree, type(tree).__name__):
        for axis, size in zip(leaf.axes, leaf.value.shape[len(leaf.batch) :], strict=True):
            expected = sizes.get(axis) if isinstance(axis, str) else axis
            if expected is not None and size != expected:
                raise ValueError(
                    f"{leaf.path} has shape {leaf.value.shape}, but must have shape {_spell(leaf.axes)}"
                    + (f" with {expected} {axis}{context}" if isinstance(axis, str) else "")
                )


def _covers_modules(declaration: Declaration) -> bool:
    return declaration.shared or callable(declaration.shape)


def _leaf(path: str, value: Any, declaration: Declaration | None, owner: Any) -> Leaf:
    if declaration is None:
        if value.ndim:
            raise TypeError(
                f"{path} has shape {value.shape} but is not declared. Declare it with jl.field(shape=...) "
                "to say which axes are its own, or with jl.field(shared=True) if it is never batched."
            )
        return Leaf(path, value, ())
    if declaration.shared:
        return Leaf(path, value, value.shape)
    axes = declaration.shape(owner, value) if callable(declaration.shape) else declaration.shape
    if value.ndim < len(axes):
        raise ValueError(f"{path} must have shape {_spell(axes)}, got {value.shape}")
    return Leaf(path, value, axes)


def _is_nested_numbers(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(x, int | float) for x in jax.tree.leaves(value))


def _spell(axes: Axes) -> str:
    return f"({', '.join(['*batch', *map(str, axes)])})"
