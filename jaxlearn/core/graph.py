"""Small tools for traced computations."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
from jax.core import eval_jaxpr
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var, jaxprs_in_params
from jax.lax import Precision


def needed_for(equations: Sequence[JaxprEqn], outputs: Sequence[Any]) -> list[JaxprEqn]:
    """The equations that `outputs` are computed by."""
    reads = {atom for atom in outputs if isinstance(atom, Var)}
    kept = []
    for equation in reversed(equations):
        if not reads.isdisjoint(equation.outvars):
            kept.append(equation)
            reads.update(atom for atom in equation.invars if isinstance(atom, Var))
    return kept[::-1]


def depends_on(function: Callable[[Any], Any], argument: Any) -> bool:
    """Whether the result of `function` is computed from any array in `argument`."""
    jaxpr = jax.make_jaxpr(function)(argument).jaxpr
    reads = [*jaxpr.outvars, *(atom for equation in needed_for(jaxpr.eqns, jaxpr.outvars) for atom in equation.invars)]
    return not {atom for atom in reads if isinstance(atom, Var)}.isdisjoint(jaxpr.invars)


def traced_once(function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
    """As `jax.jit`, but what the function closes over stays among the constants of the caller's own trace."""
    closed, results = jax.make_jaxpr(function, return_shape=True)(*examples)
    call = jax.jit(functools.partial(eval_jaxpr, closed.jaxpr))
    return lambda *arguments: jax.tree.structure(results).unflatten(call(closed.consts, *jax.tree.leaves(arguments)))


def all_equations(equations: Iterable[JaxprEqn]) -> Iterator[JaxprEqn]:
    """Yields `equations`, and those in their loops, branches and calls."""
    for equation in equations:
        yield equation
        for jaxpr in jaxprs_in_params(equation.params):
            yield from all_equations(jaxpr.eqns)


def without_precision(value: Any) -> Any:
    """A jaxpr, or a parameter that may hold some, whose matrix products ask for no particular precision."""
    if type(value) is tuple:
        return tuple(map(without_precision, value))
    if isinstance(value, Jaxpr):
        return value.replace(eqns=[_without_precision(equation) for equation in value.eqns])
    if isinstance(value, ClosedJaxpr):
        return ClosedJaxpr(without_precision(value.jaxpr), value.consts)
    return value


def _without_precision(equation: JaxprEqn) -> JaxprEqn:
    if equation.primitive.name == "dot_general" and equation.params["precision"] == (Precision.HIGHEST,) * 2:
        return equation.replace(params=equation.params | {"precision": None})
    if not any(inner.primitive.name == "dot_general" for inner in all_equations([equation])):
        return equation
    return equation.replace(params={name: without_precision(value) for name, value in equation.params.items()})


def has_forward_mode(equations: Iterable[JaxprEqn]) -> bool:
    """Whether `jax.jvp` can pass through `equations`."""
    names = {equation.primitive.name for equation in all_equations(equations)}
    return names.isdisjoint({"custom_vjp_call", "pure_callback", "io_callback"})
