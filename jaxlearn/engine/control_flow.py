"""Branches and loops inside a rule, for the interpreter in `lanes`.

Each function returns the equation's outputs with lanes, or `None` to leave the equation to `jax.vmap`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxlearn.core.graph import Value

if TYPE_CHECKING:
    from jaxlearn.engine.lanes import Lanes


def _cond(lanes: "Lanes", equation: Any, inputs: Sequence[Value]) -> list[Array] | None:
    index, *operands = inputs
    # `vmap` keeps a branch that is not taken out of the gradient, and a platform's own branch to itself.
    if (index.batched and lanes.differentiable) or equation.params.get("branches_platforms"):
        return None
    branches = [
        lambda branch=branch: lanes.arrays(lanes.call(branch, operands)) for branch in equation.params["branches"]
    ]
    if not index.batched:
        return lax.switch(index.array, branches)

    def take(number: int) -> list[Array]:
        if all(inner.primitive.name != "while" for inner in equation.params["branches"][number].jaxpr.eqns):
            return branches[number]()
        # A search is costly enough to skip when no run takes its branch.
        unused = lanes.arrays([Value(jnp.zeros(var.aval.shape, var.aval.dtype), False) for var in equation.outvars])
        return lax.cond(_any(lanes, index.array == number), branches[number], lambda: unused)

    return [_select(index.array, *case) for case in zip(*map(take, range(len(branches))), strict=True)]


def _while(lanes: "Lanes", equation: Any, inputs: Sequence[Value]) -> list[Array]:
    params = equation.params
    middle, end = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

    def with_test(carry: list[Array]) -> tuple[Array, list[Array]]:
        (running,) = lanes.arrays(lanes.call(params["cond_jaxpr"], [*inputs[:middle], *lanes.values(carry)]))
        return running, carry

    def step(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        running, carry = state
        after = lanes.arrays(lanes.call(params["body_jaxpr"], [*inputs[middle:end], *lanes.values(carry)]))
        # Runs that have finished wait for the slowest.
        carry = list(map(functools.partial(_select, running), carry, after))
        return with_test(lanes.stored(carry))

    loop = functools.partial(_bounded_while, lanes.loop_bound) if lanes.loop_bound else lax.while_loop
    return loop(lambda state: _any(lanes, state[0]), step, with_test(lanes.arrays(inputs[end:])))[1]


def _bounded_while(bound: int, goes_on: Callable[[Any], Array], step: Callable[[Any], Any], state: Any) -> Any:
    """Three nested loops of fixed length, each of which skips its rest, and is replayed in reverse mode."""

    def repeated(body: Callable[[Any], Any]) -> Callable[[Any], Any]:
        @functools.partial(jax.checkpoint, prevent_cse=False)  # pyright: ignore[reportPrivateImportUsage]
        def guarded(state: Any, _: None) -> tuple[Any, None]:
            return lax.cond(goes_on(state), body, lambda state: state, state), None

        return lambda state: lax.scan(guarded, state, length=math.ceil(bound ** (1 / 3)))[0]

    return repeated(repeated(repeated(step)))(state)


def scan_parts(equation: Any) -> tuple[int, int]:
    """Where a scan's carry begins and ends among its inputs. JAX's versions differ in how they say it."""
    body = equation.params["jaxpr"].jaxpr

    def unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))

    end = unstacked(equation.invars, body.invars)
    return end - unstacked(equation.outvars, body.outvars), end


def _scan(lanes: "Lanes", equation: Any, inputs: Sequence[Value]) -> list[Array]:
    params, (begin, end) = equation.params, scan_parts(equation)
    body, carried = params["jaxpr"], end - begin
    constants, first, scanned = inputs[:begin], inputs[begin:end], inputs[end:]

    def step(carry: list[Array], rows: list[Array]) -> tuple[list[Array], list[Array]]:
        row = [Value(array, value.batched) for array, value in zip(rows, scanned, strict=True)]
        outputs = lanes.arrays(lanes.call(body, [*constants, *lanes.values(carry), *row]))
        return outputs[:carried], outputs[carried:]

    options = {name: params[name] for name in ("length", "reverse", "unroll")}
    carry, stacked = lax.scan(step, lanes.arrays(first), [value.array for value in scanned], **options)
    return [*carry, *stacked]


def _any(lanes: "Lanes", flags: Array) -> Array:
    return lanes.substitutes.get("reduce_or", lax.reduce_or)(flags, axes=tuple(range(flags.ndim)))


def _select(which: Array, *cases: Array) -> Array:
    return lax.select_n(jnp.broadcast_to(which, cases[0].shape), *cases)


CONTROL_FLOW: dict[str, Callable[..., list[Array] | None]] = {"cond": _cond, "while": _while, "scan": _scan}
