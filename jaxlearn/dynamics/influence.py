"""Finds out from a run's jaxpr whether its derivative would ignore how random draws respond."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxlearn.compiler import dataflow
from jaxlearn.compiler.graph import Node, Variable, flatten
from jaxlearn.core.draws import Scored

_ROUNDINGS = frozenset({"ceil", "floor", "round", "sign"})


def forbid_draws(jaxpr: Any, paths: Sequence[str], moving: Sequence[int], results: Any) -> None:
    """Raises if any real result depends on the key."""
    function = flatten(jaxpr)
    random = dataflow.downstream(dataflow.sources(function), [function.parameters[paths.index("key")]])
    if any(_is_real(result) and result in random for result in function.results):
        raise TypeError(
            "this run cannot be differentiated: its results depend on random draws, and the plain derivative "
            "would ignore how they respond. Use jl.expectation, which accounts for the draws of play, "
            "or leave out key= to differentiate expected play."
        )


def forbid_unscored_draws(jaxpr: Any, paths: Sequence[str], moving: Sequence[int], results: Any) -> None:
    """Raises if the state depends on a discrete draw whose chances move, other than the actions' own."""
    function = flatten(jaxpr)
    sources = dataflow.sources(function)
    # Scored draws are given. What is left of the key is the learners' and the environment's own.
    for node in function.all_nodes():
        if isinstance(node.params.get("name"), Scored):
            sources[node.outputs[0]] = []
    random = dataflow.downstream(sources, [function.parameters[paths.index("key")]])
    moved = dataflow.downstream(sources, [function.parameters[index] for index in moving])
    carried = dataflow.upstream(sources, [function.results[index] for index in jax.tree.leaves(results.carry)])
    suspects = random & moved & carried
    if any(_jumps(node) and not suspects.isdisjoint(node.outputs) for node in function.all_nodes()):
        raise TypeError(
            "jl.expectation cannot give this derivative: a learner or the environment makes a discrete draw of "
            "its own, as a limited memory does, whose chances depend on what is being differentiated. "
            "Hold that quantity fixed."
        )


def _jumps(node: Node) -> bool:
    """Whether a small change in a real operand can change a result by a whole step."""
    if node.blocks or not any(map(_is_real, node.inputs)):
        return False
    return node.name in _ROUNDINGS or not all(map(_is_real, node.outputs))


def _is_real(variable: Variable) -> bool:
    return jnp.issubdtype(variable.dtype, jnp.inexact)
