"""Chooses what the SIMD lanes are for: a run each, or the entries of one run's arrays. Or neither, if XLA is faster."""

import functools
import math
from collections.abc import Sequence

from jaxlearn.compiler import machine, scalars
from jaxlearn.compiler.arrays import MOST_IN_REGISTERS, vector_axis
from jaxlearn.compiler.graph import Node, Variable
from jaxlearn.compiler.ir import Unsupported
from jaxlearn.compiler.kernel import Kernel, Pattern
from jaxlearn.compiler.program import Program, count_entries, working_nodes

# A `while` loop is assumed to take this many turns, which makes the innermost loops count the most.
_TYPICAL_TURNS = 16
# The caches of one core, as far as a loop can count on them.
_LEVEL_1_BYTES = 2**15
_LEVEL_2_BYTES = 2**19
# Lanes may take this much scratch memory on each thread. Beyond it, runs go one at a time.
_MOST_LANE_BYTES = 2**26
# From this many terms, XLA shares one product among the cores, where a kernel gives a run only one.
_HUGE_PRODUCT = 2**19
# With all three sides this long, a product of matrices is faster in the blocked loops of XLA's libraries.
_LONG_SIDE = 128

_build = functools.lru_cache(maxsize=256)(Kernel)


def kernel_for(program: Program, patterns: tuple[Pattern, ...], rank: int, runs: int, cores: int) -> Kernel:
    """The kernel for a batch on this machine. Raises `Unsupported` if none would be faster than `jax.vmap`."""
    processor = machine.host()
    nodes = list(working_nodes(program.function, _TYPICAL_TURNS))
    varying = program.varying([any(pattern) for pattern in patterns])
    _check_products(nodes, varying, runs, cores)
    lanes = _best_lanes(nodes, varying, runs, cores, processor.vector_bytes)
    kernel = _build(program, patterns, rank, lanes, processor)
    return kernel if kernel.scratch_bytes <= _MOST_LANE_BYTES else _build(program, patterns, rank, 1, processor)


def _check_products(nodes: Sequence[tuple[Node, int]], varying: set[Variable], runs: int, cores: int) -> None:
    total = sum(turns * count_entries(node) for node, turns in nodes)
    better_in_xla = 0
    for node, turns in nodes:
        if node.name == "dot_general":
            terms = count_entries(node)
            # What the runs share, `jax.vmap` multiplies by all of theirs at once.
            left, right = (own.size * (runs if own in varying else 1) for own in node.inputs)
            shared = sum(own in varying for own in node.inputs) == 1
            sizes = (
                (left, right, node.outputs[0].size * runs)
                if shared
                else [own.size for own in (*node.inputs, *node.outputs)]
            )
            shortest_side = terms * (runs if shared else 1) / max(*sizes, 1)
            huge = terms >= _HUGE_PRODUCT
            if (huge and runs < cores) or (shortest_side >= _LONG_SIDE and (huge or not shared)):
                better_in_xla += turns * terms
    if 2 * better_in_xla > total:
        raise Unsupported("it is mostly large matrix products, at which XLA is faster")


def _best_lanes(
    nodes: Sequence[tuple[Node, int]], varying: set[Variable], runs: int, cores: int, vector_bytes: int
) -> int:
    floats = [own.dtype.itemsize for node, _ in nodes for own in node.outputs if own.dtype.kind == "f"]
    itemsize = max(floats, default=4)
    native = vector_bytes // itemsize
    most_turns = max((turns for _, turns in nodes), default=1)

    alone = 0.0
    together = 0.0
    read_often: set[Variable] = set()
    for node, turns in nodes:
        entries = count_entries(node)
        cost = turns * scalars.cost(node.name)
        along = _vector_cost(node, entries, native)
        alone += cost * along
        together += cost * (entries if node.outputs[0] in varying else along)
        if turns * _TYPICAL_TURNS >= most_turns:
            read_often.update(own for own in node.inputs if own in varying and own.size <= entries)

    largest = max((own.size for own in read_often), default=0)
    dense_bytes = itemsize * sum(own.size for own in read_often if 2 * own.size > largest > MOST_IN_REGISTERS)
    together *= _cache_penalty(dense_bytes * native) / _cache_penalty(dense_bytes)
    if math.ceil(runs / (native * cores)) * together >= math.ceil(runs / cores) * alone:
        return 1
    # On small arrays, a second vector gives the processor work while it waits for the first.
    doubled = largest <= MOST_IN_REGISTERS and runs >= 8 * native * cores
    import os

    return int(os.environ.get("LANES", 2 * native if doubled else native))


def _vector_cost(node: Node, entries: int, native: int) -> float:
    """The instructions that a node takes with the lanes along its arrays."""
    shape = max((*node.inputs, *node.outputs), key=lambda own: own.size).shape
    if node.name.startswith("dynamic"):
        shape = min((node.inputs[-len(shape) - 1], *node.outputs), key=lambda own: own.size).shape
    axis = vector_axis(shape)
    if axis is None or node.name.startswith(("gather", "scatter")):
        return entries
    vectors = entries / shape[axis] * math.ceil(shape[axis] / native)
    # Each result goes through memory, and a reduction then waits for its sum across the lanes.
    return 1.5 * vectors + (20 if node.name.startswith(("reduce", "dot")) else 1)


def _cache_penalty(size: int) -> float:
    """How much slower a loop is for reading `size` bytes on each turn."""
    if size <= _LEVEL_1_BYTES:
        return 1
    return 1.5 if size <= _LEVEL_2_BYTES else 4
