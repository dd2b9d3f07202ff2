"""What the engine runs: a function of one run, which may be a loop that can stop and go on."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import equinox as eqx
from jaxtyping import Array, Int

from jaxlearn.core.values import require

Derivative = Literal["forward", "reverse"]

# Raises unless a derivative is allowed. It takes the jaxpr, the paths of its arguments, the numbers of those that
# move, and the results' pytree with the number of each of the jaxpr's results as a leaf.
Guard = Callable[[Any, Sequence[str], Sequence[int], Any], None]


class Task(eqx.Module):
    """A function of one run, with its arguments as fields. Their leading axes, beyond those declared, are the batch.

    Attributes:
        uneven: Whether it searches, so that its size says little about how long it takes.
    """

    uneven: ClassVar[bool] = False

    def __call__(self) -> Any:
        """Returns any pytree of arrays."""
        raise NotImplementedError

    def under_derivative(self, derivative: Derivative) -> Self:
        """The same task, in a form that JAX can differentiate well in this mode."""
        return self

    @property
    def guard(self) -> Guard | None:
        """The check to make before it is differentiated."""
        return None


class Spacing(NamedTuple):
    """How far apart stops are, which reverse mode must know beforehand: at most `longest` steps, or exactly so many."""

    longest: int
    exact: bool


class Loop(Task):
    """A task of many steps, which the engine may cut into spans.

    Attributes:
        grain: Cutting it after a multiple of so many steps since the last stop leaves its results as they were.
    """

    grain: ClassVar[int] = 1

    @abc.abstractmethod
    def begin(self) -> Any:
        """Returns the first carry."""

    @abc.abstractmethod
    def report(self, carry: Any, steps: Int[Array, ""], /) -> Any:
        """Returns what to keep of a stop after `steps` steps."""

    @abc.abstractmethod
    def advance(self, carry: Any, done: Int[Array, ""], stops: Int[Array, " stops"]) -> tuple[Any, Any]:
        """Goes from `done` steps to each of `stops` in turn. Returns the carry, and the stacked reports."""

    @abc.abstractmethod
    def advance_reversibly(self, carry: Any, stops: Int[Array, " stops"], spacing: Spacing) -> tuple[Any, Any]:
        """`advance` from 0 steps, on loops that reverse mode can pass through."""


@dataclasses.dataclass(frozen=True)
class Wishes:
    """How the caller wants a batch to be run. These are the options that every verb takes.

    Attributes:
        devices: A mesh, a device or a list of them, or `None` for the default.
        fused: Whether to use a kernel where there is one.
        progress: Whether to show a bar, or `None` to show one for a long call at a terminal.
    """

    devices: Any = None
    fused: bool = True
    progress: bool | None = None

    def __post_init__(self) -> None:
        require(self.fused, bool, "fused", "True or False")

    @staticmethod
    def among(options: Mapping[str, Any]) -> dict[str, Any]:
        """Those of a verb's options that are wishes."""
        return {field.name: options[field.name] for field in dataclasses.fields(Wishes) if field.name in options}


class Recording(NamedTuple):
    """How many steps a loop takes, and what to keep.

    Attributes:
        stops: After how many steps to keep each entry of the history: a range, or an array that may be traced.
        longest: A bound on the steps between two stops, the end included.
        keeps_carry: Whether the last carry is wanted.
    """

    steps: int
    stops: Any
    longest: int
    keeps_carry: bool = True


class Results(NamedTuple):
    """What a loop returns. The history's arrays have an axis of entries after the batch axes."""

    carry: Any
    report: Any
    history: Any
