"""Picks the free fields of a pytree, and lays them out as one vector."""

import difflib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.core import fields
from jaxlearn.core.values import Domain, as_array, find_domain, is_traced


class Parameter(NamedTuple):
    """A free array: its dotted path, its place among the pytree's leaves, and where it starts in the vector."""

    name: str
    leaf: int
    first: int
    shape: tuple[int, ...]
    domain: Domain

    @property
    def entries(self) -> slice:
        return slice(self.first, self.first + math.prod(self.shape))


class Parameters(NamedTuple):
    """The free arrays of `tree`, and the vector of their values."""

    tree: Any
    free: tuple[Parameter, ...]
    values: np.ndarray

    @staticmethod
    def of(
        tree: Any, free: str | Sequence[str] | None, domains: Mapping[str, str] | None = None, required: bool = True
    ) -> "Parameters":
        """Frees the fields that `free` names, or else every continuous one. `domains` overrides declared domains."""
        if is_traced(tree):
            raise TypeError("the parameters must be concrete: tune and fit run loops of their own, outside jit")
        places = [index for index, leaf in enumerate(jax.tree.leaves(tree)) if fields.is_dynamic(leaf)]
        found = dict(zip(places, fields.declared_leaves(tree), strict=True))
        real = {place: leaf for place, leaf in found.items() if jnp.issubdtype(leaf.value.dtype, jnp.floating)}
        paths = {place: leaf.path for place, leaf in real.items()}
        if free is None:
            chosen = {place for place, leaf in real.items() if (leaf.declaration or fields.Declaration()).tunable}
        else:
            chosen = {place for name in as_names(free) for place in _matching(name, paths, "free")}
        if required and not chosen:
            raise ValueError("nothing is free to move: there must be at least one field that holds real numbers")
        given = {
            place: domain for name, domain in (domains or {}).items() for place in _matching(name, paths, "domains")
        }

        parameters, values, size = [], [np.empty(0)], 0
        for place in sorted(chosen):
            path, value, declaration, _ = real[place]
            domain = given.get(place, (declaration or fields.Declaration()).domain)
            if find_domain(domain).integer:
                raise ValueError(f"{path} cannot move within the domain {domain!r}, which is not continuous")
            as_array(value, path or "params", domain)
            parameters.append(Parameter(path, place, size, value.shape, find_domain(domain)))
            values.append(np.asarray(value, float).ravel())
            size += value.size
        return Parameters(tree, tuple(parameters), np.concatenate(values))

    def followed_by(self, number: Array | None, name: str | None, domain: str) -> "Parameters":
        """The parameters of the pair of the tree and one more number, which is free if it has a `name`."""
        if name is None:
            return self._replace(tree=(self.tree, number))
        last = Parameter(name, len(jax.tree.leaves(self.tree)), len(self.values), (), find_domain(domain))
        return Parameters((self.tree, number), (*self.free, last), np.append(self.values, np.asarray(number)))

    def normalized(self, vector: np.ndarray) -> np.ndarray:
        """`vector` as `fill` reads it, with weights that sum to 1."""
        parts = (_normalized(own, array) for own, array in zip(self.free, self.split(vector).values(), strict=True))
        return np.concatenate([part.reshape(*vector.shape[:-1], -1) for part in parts], -1)

    def rows(self, wanted: Callable[[Domain], Any]) -> list[np.ndarray]:
        """The entries of each vector along the last axis, in the fields whose domain is `wanted`."""
        chosen, entries = (own for own in self.free if own.shape and wanted(own.domain)), np.arange(len(self.values))
        return [row for own in chosen for row in entries[own.entries].reshape(-1, own.shape[-1])]

    def split(self, vector: Any) -> dict[str, Any]:
        """Cuts the last axis of `vector` into an array for each name."""
        return {own.name: vector[..., own.entries].reshape(vector.shape[:-1] + own.shape) for own in self.free}

    def join(self, arrays: Mapping[str, Array]) -> Array:
        """Undoes `split`, for one vector."""
        return jnp.concatenate([arrays[own.name].ravel() for own in self.free])

    def fill(self, vector: Array) -> Any:
        """Returns the pytree with `vector` in its free arrays. The axes before the last become batch axes."""
        leaves, structure = jax.tree.flatten(self.tree)
        for own, array in zip(self.free, self.split(vector).values(), strict=True):
            leaves[own.leaf] = _normalized(own, array)
        return structure.unflatten(leaves)


def as_names(free: str | Sequence[str]) -> tuple[str, ...]:
    """Converts one dotted path or several."""
    names = (free,) if isinstance(free, str) or not np.iterable(free) else tuple(free)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"free must be the names of fields, such as ('rate', 'beliefs.recency'), got {free!r:.60}")
    return names


def matches(name: str, path: str) -> bool:
    """Whether `name` is the dotted `path`, or a run of its parts."""
    return f".{name}." in f".{path}."


def _normalized(parameter: Parameter, array: Any) -> Any:
    return array if parameter.domain.totals is None else array / array.sum(-1, keepdims=True)


def _matching(name: str, paths: Mapping[int, str], argument: str) -> list[int]:
    if places := [place for place, path in paths.items() if matches(name, path)]:
        return places
    close = difflib.get_close_matches(name, [part for path in paths.values() for part in path.split(".")], 1, 0.8)
    raise ValueError(
        f"{argument} names {name!r:.60}, which is no field that holds real numbers"
        + (f": did you mean {close[0]}?" if close else ". A field that is None needs a starting value.")
        + f" The fields are: {', '.join(list(paths.values())[:20]) or 'none'}"
    )
