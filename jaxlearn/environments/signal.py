"""Payoffs that are a function of time."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from jaxlearn.core.environment import Environment, Moves, Observation
from jaxlearn.core.fields import Declaration, declare
from jaxlearn.core.values import as_array, as_count, float_dtype


class Signal(Environment):
    """One player against a function of time, for `flow`.

        >>> signal = jl.Signal(lambda t, slope: jax.numpy.array([slope * t, 0.0]), [1.0, 2.0])
        >>> run = jl.flow(signal, jl.Hedge(rate=0.0), duration=2.0)
        >>> [round(float(payoff), 4) for payoff in run.payoff[0]]
        [0.5, 1.0]

    Args:
        function: Takes the time and one member of each argument, and returns a payoff vector. Each function
            object compiles once, so pass what varies as an argument.
        *arguments: Arrays, whose leading axes are batch axes.
        ranks: How many trailing axes each argument keeps for itself. By default, none.
        jumps: The times at which the function jumps. The solver stops at them, and never steps across one.
    """

    function: Callable[..., Any] = eqx.field(static=True)
    size: int = eqx.field(static=True)
    arguments: tuple["_Argument", ...]
    jump_times: Array | None = declare(Declaration(shared=True))

    def __init__(self, function: Callable[..., Any], *arguments: Any, ranks: Any = None, jumps: Any = None) -> None:
        if not callable(function):
            raise TypeError(f"a Signal takes a function of time, got {type(function).__name__}: for rows, use Stream")
        ranks = [0] * len(arguments) if ranks is None else [as_count(rank, "ranks") for rank in np.atleast_1d(ranks)]
        values = [as_array(argument, f"argument {i}") for i, argument in enumerate(arguments)]
        if len(ranks) != len(values) or any(value.ndim < rank for value, rank in zip(values, ranks, strict=True)):
            raise ValueError(
                f"ranks must fit the arguments, of shapes {[value.shape for value in values]}, got {ranks}"
            )
        self.function, self.arguments = function, tuple(map(_Argument, ranks, values))
        self.jump_times = None if jumps is None else as_array(jumps, "jumps")
        if self.jump_times is not None and self.jump_times.ndim != 1:
            raise ValueError(f"jumps must be one list of times for the whole batch, got shape {self.jump_times.shape}")
        one = (jax.ShapeDtypeStruct(shape, float_dtype()) for shape in [(), *(own.shape for own in self.arguments)])
        shape = jax.eval_shape(lambda *given: jax.numpy.asarray(function(*given)), *one).shape
        if len(shape) != 1 or not shape[0]:
            raise ValueError(f"a Signal's function must return one payoff vector, got shape {shape}")
        self.size = shape[0]

    @property
    def actions(self) -> tuple[int, ...]:
        return (self.size,)

    @property
    def varies_with_time(self) -> bool:
        return True

    @property
    def jumps(self) -> Array | None:
        return self.jump_times

    def observe(self, state: None, moves: Moves, player: int) -> Observation:
        if moves.time is None:
            raise TypeError("a Signal is for flow: to play in rounds, put its values in a Stream")
        return Observation(self.function(moves.time, *(argument.value for argument in self.arguments)))


class _Argument(eqx.Module):
    rank: int = eqx.field(static=True)
    value: Array = declare(Declaration(lambda argument, _: argument.shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape[self.value.ndim - self.rank :]
