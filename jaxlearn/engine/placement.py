"""Decides where a call runs: on which devices, cut along which axis, and by which path."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from jaxlearn.core.values import is_local, is_traced
from jaxlearn.engine.gpu import fusion
from jaxlearn.engine.program import Program

Shape = tuple[int, ...]


class Path(NamedTuple):
    """How a call ran.

    Attributes:
        name: `"cpu"` for the loops tuned for a CPU, `"xla"` for those on an accelerator, or `"fused"`.
        reason: Why the fused kernel did or did not run.
        devices: How many shared the batch.
    """

    name: str
    reason: str
    devices: int


class Wishes(NamedTuple):
    """The arguments `devices` and `fused`."""

    devices: Any = None
    fused: bool = False


class Placement(NamedTuple):
    """A batch of shape `shape`, whose `axis` is shared out over a mesh. With no mesh, JAX places a traced call."""

    mesh: Mesh | None
    shape: Shape
    axis: int
    path: Path

    @staticmethod
    def of(program: Program, shape: Shape, inputs: Sequence[Array], wishes: Wishes, traced: bool) -> "Placement":
        mesh = (
            _as_mesh(wishes.devices) if wishes.devices is not None else None if traced else _default_mesh(inputs, shape)
        )
        device = default_device() if mesh is None else mesh.devices.flat[0]
        path = choose_path(program, device, count := 1 if mesh is None else mesh.size, wishes.fused, traced)
        # The axis that needs the least padding, and of those the longest if there is one device.
        axis = min(
            range(len(shape)),
            key=lambda i: (math.ceil(shape[i] / count) / shape[i], -shape[i] * (count == 1)),
            default=0,
        )
        return Placement(mesh, shape, axis, path)

    @property
    def length(self) -> int:
        return self.shape[self.axis] if self.shape else 1

    def share(self, length: int) -> Shape:
        """The shape of one device's batch, when `length` of the axis is shared out. No batch counts as one of 1."""
        return (*self.shape[: self.axis], math.ceil(length / self.path.devices), *self.shape[self.axis + 1 :])

    def spec(self, axis: int | None) -> jax.P:
        """The partition of an array whose `axis`, if any, is shared out."""
        assert self.mesh is not None
        return jax.P() if axis is None else jax.P(*[None] * axis, self.mesh.axis_names)

    def axis_in(self, array: Any, rank: int) -> int | None:
        """Where an input with `rank` axes of its own varies along the axis that is shared out, if it does."""
        axis = array.ndim - rank - len(self.shape) + self.axis
        return axis if self.shape and axis >= 0 and array.shape[axis] > 1 else None

    def piece(self, array: Array, rank: int, first: int, length: int) -> Array:
        """An input's part for `length` places of the axis, padded with its last until the devices divide it."""
        if (axis := self.axis_in(array, rank)) is None:
            return array
        wanted = self.share(length)[self.axis] * self.path.devices
        part = jax.lax.slice_in_dim(array, first, min(first + length, self.length), axis=axis)
        padding = [(0, (wanted - part.shape[axis]) * (own == axis)) for own in range(array.ndim)]
        return part if wanted == part.shape[axis] else jnp.pad(part, padding, "edge")

    def trimmed(self, array: Any) -> Any:
        """A result without its padding."""
        if not self.shape:
            return array[0]
        return (
            array
            if array.shape[self.axis] == self.length
            else array[(slice(None),) * self.axis + (slice(self.length),)]
        )


def choose_path(program: Program, device: Any, count: int, fused: bool, traced: bool) -> Path:
    obstacle = fusion.obstacle(program, device) if fused else "it was not asked for, with fused=True"
    if obstacle is None:
        return Path("fused", "the fused kernel was asked for" + "; a derivative takes the XLA path" * traced, count)
    return Path("cpu" if device.platform == "cpu" else "xla", f"the fused kernel did not run: {obstacle}", count)


def gather(tree: Any) -> Any:
    """Gives every process all of a result that is spread over several hosts. They must all call it together."""

    def whole(array: Any) -> Any:
        if is_traced(array) or is_local(array):
            return array
        from jax.experimental.multihost_utils import process_allgather

        return jnp.asarray(process_allgather(array, tiled=True))

    return jax.tree.map(whole, tree)


def _as_mesh(devices: Any) -> Mesh:
    """The mesh with automatic axes, which the loops need."""
    if isinstance(devices, Mesh):
        return Mesh(devices.devices, devices.axis_names)
    listed = list(devices) if isinstance(devices, list | tuple | np.ndarray) else [devices]
    if not listed or not all(isinstance(own, jax.Device) for own in listed) or len(set(listed)) < len(listed):  # pyright: ignore[reportArgumentType]
        raise TypeError(f"devices must be a mesh, a device or a list of different devices, got {devices!r:.60}")
    return Mesh(np.array(listed), ("runs",))


def _default_mesh(inputs: Sequence[Array], shape: Shape) -> Mesh:
    """That which is set, or else where the inputs were put, or else the local devices that the batch can fill."""
    if not (current := jax.sharding.get_mesh()).empty:
        return _as_mesh(current)
    if chosen := [array.sharding for array in inputs if array.committed]:
        widest = max(chosen, key=lambda own: own.num_devices)
        return _as_mesh(getattr(widest, "mesh", None) or sorted(widest.device_set, key=lambda own: own.id))
    if jax.config.jax_default_device is not None:  # pyright: ignore[reportAttributeAccessIssue]
        return _as_mesh(default_device())
    return _as_mesh(jax.local_devices()[: max(shape, default=1)])


def default_device() -> Any:
    chosen = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]  # pyright: ignore[reportArgumentType]
