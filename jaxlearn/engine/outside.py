"""Notices when a value that a user's code reads from outside its arguments has changed.

A trace bakes in such values: globals, closed-over variables, attributes of classes, and the contents of arrays. The
user of an eager call never asked for `jit`, so a trace is reused only while they are as they were.
"""

import dis
import functools
import hashlib
import pickle
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.core import Tracer

from jaxlearn.engine.packing import Skeleton

# These parts of Python's own library read the world.
_WORLDLY = frozenset(
    """_datetime _io _random datetime importlib io nt os pathlib posix random secrets socket subprocess sys time
    urllib uuid""".split()  # noqa: SIM905
)
# What these compute depends on their arguments alone, so they count by name.
_LIBRARIES = (sys.stdlib_module_names - _WORLDLY) | frozenset(
    "chex diffrax equinox flax jax jaxlearn jaxlib jaxtyping lineax numpy optax optimistix scipy".split()  # noqa: SIM905
)
# Code that uses one of these can read anything.
_UNPREDICTABLE = frozenset({"__import__", "eval", "exec", "fromfile", "globals", "input", "load", "loadtxt", "open"})
# Tracing again is quicker than looking through more than this.
_MOST_OBJECTS = 5000
_JITTED = type(jax.jit(abs))


class Fingerprint(NamedTuple):
    """`digest` includes the identities of the `objects`, which must stay alive for as long as it is compared."""

    digest: bytes
    objects: list[Any]


def fingerprint(skeleton: Skeleton) -> Fingerprint | None:
    """Describes all that the code in a pytree can read, or returns `None` if that cannot be known."""
    roots = _users_parts(skeleton)
    return _describe(roots) if roots else Fingerprint(b"", [])


@functools.lru_cache(maxsize=1024)
def _users_parts(skeleton: Skeleton) -> list[Any]:
    """The classes and compiled-in values that are not wholly a library's."""
    parts = [*_nodes(skeleton.structure), *skeleton.slots]
    return [part for part in parts if (described := _describe(part)) is None or described.objects]


def _nodes(structure: Any) -> Iterator[Any]:
    yield from structure.node_data() or ()
    for child in structure.children():
        yield from _nodes(child)


def _describe(root: Any) -> Fingerprint | None:
    digest = hashlib.sha256()
    describer = _Describer(types.SimpleNamespace(write=digest.update), protocol=5)
    try:
        describer.dump(root)
    except Exception:  # An object may refuse to be pickled with any error.
        return None
    return Fingerprint(digest.digest(), describer.objects)


class _Describer(pickle.Pickler):
    """Pickle knows how to look inside data. This teaches it to look inside code. Nothing is ever unpickled."""

    def __init__(self, file: Any, protocol: int) -> None:
        super().__init__(file, protocol)
        self.objects: list[Any] = []

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type) and _is_library(obj.__module__):
            return NotImplemented if obj.__module__ == "builtins" and obj in (str, list) else (str, (repr(obj),))
        if isinstance(obj, Tracer | types.ModuleType) or len(self.objects) > _MOST_OBJECTS:
            raise pickle.PicklingError
        if isinstance(obj, types.BuiltinFunctionType) and not _is_library(obj.__module__ or "builtins"):
            raise pickle.PicklingError
        contents = _contents(obj)
        if contents is None:
            return NotImplemented
        self.objects.append(obj)
        # As a state, the contents may lead back to the object itself.
        return list, (), (id(obj), contents)


def _contents(obj: Any) -> Any:
    """What code can read through `obj`, where pickle would not find it."""
    if isinstance(obj, (jax.Array, jax.Device, _JITTED)):
        return ()  # Arrays and devices cannot change, and a jitted function keeps its own trace.
    if isinstance(obj, np.ndarray) and not obj.dtype.hasobject:
        return obj.shape, obj.dtype.str, pickle.PickleBuffer(np.ravel(obj).view(np.uint8).data)
    if isinstance(obj, types.FunctionType):
        return _read_by(obj)
    if isinstance(obj, type):
        attributes = vars(obj).items()
        return obj.__bases__, {name: value for name, value in attributes if _is_users_attribute(name, value)}
    if isinstance(obj, property):
        return (obj.fget,)
    if isinstance(obj, staticmethod | classmethod):
        return (obj.__func__,)
    if isinstance(obj, functools.cached_property):
        return (obj.func,)
    return None


def _is_users_attribute(name: str, value: Any) -> bool:
    if name.startswith("__"):
        return callable(value) and name not in ("__init__", "__new__", "__repr__")
    descriptors = types.MemberDescriptorType | types.GetSetDescriptorType
    return name != "_abc_impl" and not isinstance(value, descriptors) and type(value).__name__ != "_tuplegetter"


def _read_by(function: types.FunctionType) -> Any:
    cells = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    given = [*cells, *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values(), vars(function)]
    if _is_library(function.__globals__.get("__name__", "")):
        return [value for value in given if not isinstance(value, types.ModuleType)]
    names, global_names, imports = _names(function.__code__)
    if not _UNPREDICTABLE.isdisjoint(names):
        raise pickle.PicklingError
    given += [function.__globals__.get(name) for name in global_names]
    given += [sys.modules.get(name) for name in imports]
    return id(function.__code__), [_as_far_as_named(value, names, ()) for value in given]


def _as_far_as_named(value: Any, names: tuple[str, ...], within: tuple[Any, ...]) -> Any:
    """A module counts by those of its attributes that the code names."""
    if not isinstance(value, types.ModuleType):
        return value
    if _is_library(value.__name__) or value in within:
        return value.__name__
    return [_as_far_as_named(vars(value).get(name), names, (*within, value)) for name in names]


@functools.lru_cache(maxsize=4096)
def _names(code: types.CodeType) -> tuple[tuple[str, ...], ...]:
    """Every name and string in some code and its inner functions, the globals among them, and what it imports."""
    names = [*code.co_names, *(constant for constant in code.co_consts if isinstance(constant, str))]
    instructions = list(dis.get_instructions(code))
    global_names = [own.argval for own in instructions if own.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    imports = [own.argval for own in instructions if own.opname == "IMPORT_NAME"]
    groups = names, global_names, imports
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            for group, inner in zip(groups, _names(constant), strict=True):
                group += inner
    return tuple(tuple(dict.fromkeys(group)) for group in groups)


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES
