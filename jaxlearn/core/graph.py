"""Finds the part of a traced computation that some outputs need."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import JaxprEqn, Var, jaxprs_in_params


class Value(NamedTuple):
    """An array that a graph computes: either it has a last axis of runs, or it is the same for all."""

    array: Any
    batched: bool


class Graph(NamedTuple):
    """The equations that lead from `inputs` to `outputs`, and the variables that they read."""

    inputs: Sequence[Any]
    equations: Sequence[JaxprEqn]
    outputs: Sequence[Any]
    reads: frozenset[Var]
    constants: Sequence[tuple[Var, Any]] = ()

    @staticmethod
    def of(closed: Any) -> "Graph":
        """The graph of a closed jaxpr."""
        jaxpr = closed.jaxpr
        count = len(closed.consts)
        variables = [*jaxpr.constvars, *jaxpr.invars]
        graph = Graph.between(variables[count:], jaxpr.eqns, jaxpr.outvars, effects=True)
        return graph._replace(constants=list(zip(variables[:count], closed.consts, strict=True)))

    @staticmethod
    def between(
        inputs: Sequence[Var], equations: Sequence[JaxprEqn], outputs: Sequence[Any], effects: bool = False
    ) -> "Graph":
        """Keeps the equations that `outputs` need and, with `effects`, those that print or call back."""
        reads = {var for var in outputs if isinstance(var, Var)}
        kept = []
        for equation in reversed(equations):
            if (effects and equation.effects) or not reads.isdisjoint(equation.outvars):
                kept.append(equation)
                reads.update(var for var in equation.invars if isinstance(var, Var))
        return Graph(inputs, kept[::-1], outputs, frozenset(reads))


def depends_on(function: Callable[[Any], Any], argument: Any) -> bool:
    """Whether the result of `function` is computed from any array in `argument`."""
    jaxpr = jax.make_jaxpr(function)(argument).jaxpr
    return not Graph.between(jaxpr.invars, jaxpr.eqns, jaxpr.outvars).reads.isdisjoint(jaxpr.invars)


def all_equations(equations: Iterable[JaxprEqn]) -> Iterator[JaxprEqn]:
    """Yields `equations`, and those in their loops, branches and calls."""
    for equation in equations:
        yield equation
        for jaxpr in jaxprs_in_params(equation.params):
            yield from all_equations(jaxpr.eqns)


def has_forward_mode(equations: Iterable[JaxprEqn]) -> bool:
    """Whether `jax.jvp` can pass through `equations`."""
    names = {equation.primitive.name for equation in all_equations(equations)}
    return names.isdisjoint({"custom_vjp_call", "pure_callback", "io_callback"})
