"""Traces a job once, for one run, into graphs that can then be run in any layout."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import jaxprs_in_params
from jaxtyping import Array

from jaxlearn.core.graph import Graph, all_equations
from jaxlearn.core.values import constant, float_dtype
from jaxlearn.engine.packing import Batch, Skeleton, pack

_TYPICAL_LOOP = 4
_LONG_INPUT_BYTES = 1024


class Traits(NamedTuple):
    """What a job says of itself.

    Attributes:
        actions: The most actions that any player has.
        loop_bound: A bound on the length of the loops within a step, where derivatives must pass through them.
        scores_draws: Whether the run keeps the chance of its draws, so that a derivative can account for them.
    """

    actions: int
    loop_bound: int | None = None
    scores_draws: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """A job's four stages. `begin` takes the inputs; the others take the inputs, the carry and a count.

    Attributes:
        constants: What the user's functions closed over. They follow the job's arrays as inputs.
        ranks: The number of axes that each input has for one run.
        key_index: Which input is the key, if there is one.
        flag_index: Which input tells the job that it is being differentiated, if it asks.
        origin: The program that this one is a derivative of, if it is one.
    """

    begin: Graph
    step: Graph
    settle: Graph
    report: Graph
    carry_skeleton: Skeleton
    report_skeleton: Skeleton
    constants: list[Array]
    ranks: tuple[int, ...]
    traits: Traits
    key_index: int | None
    flag_index: int | None
    origin: "Program | None" = None

    @staticmethod
    def of(jobs: Batch) -> "Program":
        """Returns the program of a batch of jobs, which is traced once per structure, shapes and precision."""
        return _trace(jobs.skeleton, jobs.one(), jobs.paths, float_dtype())

    @functools.cached_property
    def readings(self) -> list[Graph]:
        """The parts of a step that each read a row of a long input, such as a stream, from the inputs and the count."""
        step, count = self.step, len(self.ranks)
        inputs, carry = [*step.inputs[:count], step.inputs[-1]], step.inputs[count:-1]
        graphs = (
            Graph.between(inputs, step.equations, equation.outvars)._replace(constants=step.constants)
            for equation in step.equations
            if equation.primitive.name == "dynamic_slice" and count_bytes(equation.invars[:1]) >= _LONG_INPUT_BYTES
        )
        return [graph for graph in graphs if graph.reads.isdisjoint(carry)]

    @functools.cached_property
    def rest(self) -> Graph:
        """A step without its `readings`, whose rows it takes last."""
        step, rows = self.step, [graph.outputs[0] for graph in self.readings]
        rest = [equation for equation in step.equations if not any(var in rows for var in equation.outvars)]
        return Graph.between([*step.inputs, *rows], rest, step.outputs, effects=True)._replace(constants=step.constants)

    @functools.cached_property
    def work(self) -> int:
        """Roughly how many numbers one round of one run computes."""
        return _total_work(self.step.equations)

    @functools.cached_property
    def equations(self) -> int:
        return sum(1 for _ in all_equations(self.step.equations))

    @functools.cached_property
    def largest(self) -> int:
        """Roughly the size of the largest array in one round of one run."""
        return max(map(_work, self.step.equations))

    @functools.cached_property
    def input_bytes(self) -> int:
        return count_bytes(self.begin.inputs)

    @functools.cached_property
    def carry_bytes(self) -> int:
        return count_bytes(self.begin.outputs)

    @functools.cached_property
    def report_bytes(self) -> int:
        return count_bytes(self.report.outputs)


@functools.lru_cache(maxsize=256)
def _trace(skeleton: Skeleton, shapes: Sequence[Any], paths: tuple[str, ...], precision: np.dtype) -> Program:
    found: dict[str, Any] = {}

    def stages(arrays: list[Array], count: Array) -> Any:
        job = skeleton.unpack(arrays)
        first, found["carry"] = pack(job.begin())
        # The barriers only mark where the stages are cut apart.
        packed = jax.lax.optimization_barrier(first)
        carry = found["carry"].unpack(packed)
        report, found["report"] = pack(job.report(carry, count))
        settled, found["traits"] = pack(job.settle(carry))[0], job.traits
        step = jax.lax.optimization_barrier(count)
        return first, packed, report, settled, step, pack(job.step(carry, step))[0]

    # A GPU would otherwise round the operands of a user's matrix products to ten bits.
    with jax.default_matmul_precision("highest"):
        closed, results = jax.make_jaxpr(stages, return_shape=True)(list(shapes), np.int32(0))
    jaxpr = closed.jaxpr
    first, carry, reported, settled, step_count, stepped = jax.tree.structure(results).unflatten(jaxpr.outvars)
    *arrays, count = jaxpr.invars
    inputs = [*arrays, *jaxpr.constvars]
    begun, stepping = (i for i, equation in enumerate(jaxpr.eqns) if equation.outvars[:1] in (carry[:1], [step_count]))
    begin = Graph.between(inputs, jaxpr.eqns[:begun], first)
    step = Graph.between([*inputs, *carry, step_count], jaxpr.eqns[stepping + 1 :], stepped, effects=True)
    settle = Graph.between([*inputs, *carry, count], jaxpr.eqns[begun + 1 : stepping], settled)
    report = Graph.between([*inputs, *carry, count], jaxpr.eqns[begun + 1 : stepping], reported)
    return Program(
        begin,
        step,
        settle,
        report,
        carry_skeleton=found["carry"],
        report_skeleton=found["report"],
        constants=[c if isinstance(c, jax.Array) else constant(np.asarray(c)) for c in closed.consts],
        ranks=tuple(var.aval.ndim for var in inputs),
        traits=found["traits"],
        key_index=paths.index("key") if "key" in paths else None,
        flag_index=paths.index("differentiated") if "differentiated" in paths else None,
    )


def _total_work(equations: Sequence[Any]) -> int:
    def inner(equation: Any) -> int:
        repeats = _TYPICAL_LOOP if equation.primitive.name == "while" else equation.params.get("length", 1)
        return repeats * sum(_total_work(jaxpr.eqns) for jaxpr in jaxprs_in_params(equation.params))

    return sum(max(_work(equation), inner(equation)) for equation in equations)


def _work(equation: Any) -> int:
    touched = equation.invars if equation.primitive.name == "dot_general" else equation.outvars
    return max((math.prod(var.aval.shape) for var in touched), default=0)


def count_bytes(variables: Iterable[Any]) -> int:
    return sum(math.prod(var.aval.shape) * var.aval.dtype.itemsize for var in variables)
