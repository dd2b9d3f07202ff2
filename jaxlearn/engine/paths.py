"""The two ways to run a function of one run over a batch on one device: `jax.vmap`, and a kernel."""

import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
from jaxtyping import Array

from jaxlearn.engine.functions import Function
from jaxlearn.engine.placement import Placement, Shape

if TYPE_CHECKING:
    from jaxlearn.compiler.kernel import Kernel, Pattern
    from jaxlearn.compiler.program import Program


class Path(NamedTuple):
    """How a call ran.

    Attributes:
        name: `"fused"` for a kernel of jaxlearn's compiler, or `"xla"` for `jax.vmap`.
        reason: Why.
        devices: How many shared the batch.
    """

    name: str
    reason: str
    devices: int


class Choice(NamedTuple):
    """The kernel to run, or `None` for `jax.vmap`, and why."""

    kernel: "Kernel | None"
    reason: str

    def path(self, devices: int) -> Path:
        return Path("xla" if self.kernel is None else "fused", self.reason, devices)


def count_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _patterns(function: Function, shapes: Sequence[Shape], shape: Shape) -> tuple["Pattern", ...]:
    """Which axes of the batch each of the function's inputs varies along."""
    patterns = []
    for given, one in zip(shapes, function.inputs, strict=True):
        batch = given[: len(given) - len(one.shape)]
        patterns.append((False,) * (len(shape) - len(batch)) + tuple(size > 1 for size in batch))
    return tuple(patterns)


def vmapped(function: Function, shape: Shape, *arrays: Array, **options: Any) -> list[Array]:
    """The definition of a batch's results: `jax.vmap` of the function, once for each axis."""
    patterns = _patterns(function, [array.shape for array in arrays], shape)
    mapped: Callable[..., Any] = functools.partial(function, **options)
    for axis in reversed(range(len(shape))):
        mapped = jax.vmap(mapped, tuple(0 if pattern[axis] else None for pattern in patterns), axis_size=shape[axis])

    def without_unit_axes(array: Array, pattern: "Pattern", one: Any) -> Array:
        return jax.lax.reshape(
            array, (*(size for size, varies in zip(shape, pattern, strict=True) if varies), *one.shape)
        )

    return mapped(*map(without_unit_axes, arrays, patterns, function.inputs))


def choose(function: Function, arrays: Sequence[Any], shape: Shape, platform: str, fused: bool) -> Choice:
    """Decides how to run the function on one device's share of a batch. It compiles nothing."""
    if not fused:
        return Choice(None, "fused=False asked for jax.vmap")
    if platform != "cpu":
        return Choice(None, f"the compiler makes kernels for CPUs only, and the device is a {platform}")
    return _choose(function, tuple(array.shape for array in arrays), shape, count_cores())


def choose_for(function: Function, arrays: Sequence[Any], placement: Placement, fused: bool) -> Choice:
    """The choice that each device of a placement makes."""
    if placement.devices == 1:
        return choose(function, arrays, placement.shape, placement.device.platform, fused)
    shares = []
    for array, one in zip(arrays, function.inputs, strict=True):
        shape = list(array.shape)
        axis = placement.axis_in(array, len(one.shape))
        if axis is not None:
            shape[axis] = placement.share[placement.axis]
        shares.append(jax.ShapeDtypeStruct(shape, array.dtype))
    return choose(function, shares, placement.share, placement.device.platform, fused)


@functools.lru_cache(maxsize=1024)
def _choose(function: Function, shapes: tuple[Shape, ...], shape: Shape, cores: int) -> Choice:
    # Importing LLVM takes a moment, which a call that needs no kernel should not pay.
    from jaxlearn.compiler.ir import Unsupported
    from jaxlearn.compiler.layout import kernel_for

    try:
        kernel = kernel_for(_program(function), _patterns(function, shapes, shape), len(shape), math.prod(shape), cores)
    except Unsupported as obstacle:
        return Choice(None, f"the job has no kernel, because {obstacle}")
    except Exception as error:  # A new version of JAX may change a primitive in any way.
        return Choice(None, f"the job has no kernel, because the compiler failed on it: {error!r:.200}")
    layout = "one run at a time" if kernel.lanes == 1 else f"{kernel.lanes} runs at a time"
    return Choice(kernel, f"the job is one kernel, which takes {layout}")


@functools.lru_cache(maxsize=256)
def _program(function: Function) -> "Program":
    from jaxlearn.compiler.program import Program

    closed = function.jaxpr()
    with jax.enable_x64(function.wide):
        return Program(closed)
