"""Finds out from a program's graphs whether its derivative would ignore how random draws respond."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
from jax.extend.core import Var

from jaxlearn.core.draws import SCORED
from jaxlearn.core.graph import Graph, all_equations
from jaxlearn.engine.program import Program

_ROUNDINGS = frozenset({"ceil", "floor", "round", "sign"})


def check_draws(program: Program, moving: Iterable[int]) -> None:
    """Raises unless the program may be differentiated in the inputs numbered `moving`."""
    if program.key_index is None:
        return
    if not program.traits.scores_draws:
        if program.begin.inputs[program.key_index] in _sources(program):
            raise TypeError(
                "this run cannot be differentiated: its results depend on random draws, and the plain derivative "
                "would ignore how they respond. Use jl.expectation, which accounts for the draws of play, "
                "or leave out key= to differentiate expected play."
            )
        return

    # Scored draws are given; what is left of the key is the learners' and the environment's own.
    graphs = [
        Graph.between(graph.inputs, [e for e in graph.equations if e.params.get("name") != SCORED], graph.outputs)
        for graph in (program.begin, program.step, program.settle)
    ]
    random, moved = (_reach(program, graphs, indices) for indices in ([program.key_index], moving))
    for equation in (equation for graph in graphs for equation in graph.equations):
        read = _variables(equation.invars)
        if read & random and read & moved and any(map(_jumps, all_equations([equation]))):
            raise TypeError(
                "jl.expectation cannot give this derivative: a learner or the environment makes a discrete draw of "
                "its own, as a limited memory does, whose chances depend on what is being differentiated. "
                "Hold that quantity fixed."
            )


def _sources(program: Program) -> frozenset[Var]:
    """Every variable that a real-valued result is computed from, over any number of rounds."""

    def reads(graph: Graph, outputs: Iterable[Any]) -> frozenset[Var]:
        return Graph.between(graph.inputs, graph.equations, list(outputs)).reads

    carry, stages = _carry(program), (program.begin, program.step, program.settle)
    sources = reads(program.report, filter(_is_real, (*carry, *program.report.outputs)))
    while True:
        needed = [index for index, var in enumerate(carry) if var in sources]
        grown = sources.union(*(reads(graph, (graph.outputs[i] for i in needed)) for graph in stages))
        if grown == sources:
            return sources
        sources = grown


def _reach(program: Program, graphs: Sequence[Graph], indices: Iterable[int]) -> set[Var]:
    """Every variable of `graphs` that is computed from some inputs, over any number of rounds."""
    reached, size = {program.begin.inputs[index] for index in indices}, 0
    while len(reached) > size:
        size = len(reached)
        for graph in graphs:
            for equation in graph.equations:
                if _variables(equation.invars) & reached:
                    reached.update(equation.outvars)
            pairs = zip(_carry(program), graph.outputs, strict=True)
            reached.update([var for var, output in pairs if _variables([output]) & reached])
    return reached


def _jumps(equation: Any) -> bool:
    """Whether a small change in a real operand can change a result by a whole step."""
    name = equation.primitive.name
    if name in ("jit", "optimization_barrier", "scan", "while", "cond"):
        return False
    return any(map(_is_real, equation.invars)) and (name in _ROUNDINGS or not all(map(_is_real, equation.outvars)))


def _carry(program: Program) -> Sequence[Var]:
    return program.step.inputs[len(program.ranks) : -1]


def _variables(atoms: Iterable[Any]) -> set[Var]:
    return {atom for atom in atoms if isinstance(atom, Var)}


def _is_real(var: Any) -> bool:
    return jnp.issubdtype(var.aval.dtype, jnp.inexact)
