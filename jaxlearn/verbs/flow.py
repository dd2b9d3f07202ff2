"""The verb `flow`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Array

from jaxlearn.core.environment import Environment
from jaxlearn.core.learner import Learner
from jaxlearn.core.measure import Measure
from jaxlearn.core.values import as_array, as_count, constant, float_dtype, is_traced
from jaxlearn.dynamics.grid import cut
from jaxlearn.dynamics.intervals import Intervals
from jaxlearn.dynamics.solver import as_solver
from jaxlearn.engine.tasks import Recording, Wishes
from jaxlearn.verbs.arguments import job_fields
from jaxlearn.verbs.execute import Call, execute
from jaxlearn.verbs.run import Run

_MAX_STEPS = 100_000
_TOLERANCES = {"float32": (1e-5, 1e-6), "float64": (1e-8, 1e-9)}


def flow(
    environment: Environment,
    learners: Learner | Sequence[Learner],
    duration: Any,
    *,
    key: Array | None = None,
    start: Sequence[Any] | None = None,
    record: Any = None,
    measures: Mapping[str, Measure] | None = None,
    resume: Run | None = None,
    rtol: Any = None,
    atol: Any = None,
    solver: Any = None,
    step: Any = None,
    hold: Any = None,
    max_steps: int = _MAX_STEPS,
    devices: Any = None,
    fused: bool = True,
    progress: bool | None = None,
) -> Run:
    """Lets learners follow their drift in continuous time, over a whole batch at once.

    Batches, `start`, `measures`, `resume`, `devices`, `fused` and the result are as in `play`, with means taken
    over time. One unit of time is one round. Each run has its own step sizes, and its own control of the error.

        >>> run = jl.flow(jl.Population([[3, 2], [4, 2]]), jl.Hedge(rate=1.0), duration=10.0, start=[[0.9, 0.1]])
        >>> round(float(run.strategy[0][0]), 3)
        0.141

    Args:
        environment: A `Game`, `Population` or `Signal`, or a `Stream`, whose rows share the duration evenly.
        learners: One learner, or one per player, that defines `drift`.
        duration: How long to run.
        key: With a key, each player draws an action at intervals of `hold`, and holds it.
        record: A number keeps its multiples in `run.history`, and a list keeps those times.
        rtol: The relative tolerance of each step: by default 1e-5 in float32 and 1e-8 in float64.
        atol: The absolute tolerance, in units of the largest payoff: by default a tenth of the default `rtol`.
        solver: Any diffrax solver of ordinary equations. The default is `diffrax.Tsit5()`.
        step: A fixed step size, in place of the control of the error.
        hold: The time between draws: by default one row of a stream, and otherwise 1.
        max_steps: The most steps that a run may try between two jumps, draws or entries of the history.

    Raises:
        RunFailed: A solve failed. A traced call reports that in `run.ok` and `run.status`.
    """
    shared = {"key": key, "start": start, "record": record, "measures": measures, "resume": resume}
    solving = {"rtol": rtol, "atol": atol, "solver": solver, "step": step, "hold": hold, "max_steps": max_steps}
    running = {"devices": devices, "fused": fused, "progress": progress}
    return execute(prepare_flow(environment, learners, duration, **shared, **solving, **running), resume)


def prepare_flow(
    environment: Any,
    learners: Any,
    duration: Any,
    *,
    key: Any = None,
    start: Any = None,
    record: Any = None,
    measures: Any = None,
    resume: Any = None,
    rtol: Any = None,
    atol: Any = None,
    solver: Any = None,
    step: Any = None,
    hold: Any = None,
    max_steps: Any = _MAX_STEPS,
    **wishes: Any,
) -> Call:
    """Checks the arguments of `flow`."""
    fields = job_fields(environment, learners, key, start, measures, resume, None, continuous=True)
    if not environment.can_flow:
        raise TypeError(f"{type(environment).__name__} has no continuous form: it moves round by round")
    if hold is not None and not fields["sample"]:
        raise ValueError("hold= needs a key: without one, nothing is drawn")
    if resume is not None and resume.continuation.sample != fields["sample"]:
        raise ValueError("a flow that began without a key cannot go on with one")
    grid, stops, entries, ok = cut(environment, fields["played"], duration, record, hold, fields["sample"])
    relative, absolute = _TOLERANCES[float_dtype().name]
    job = Intervals(
        **fields,
        grid=grid,
        rtol=_as_rtol(relative if rtol is None else rtol),
        atol=as_array(absolute if atol is None else atol, "atol", "positive"),
        fixed_step=None if step is None else as_array(step, "step", "positive"),
        solver=as_solver(solver, adaptive=step is None),
        max_steps=as_count(max_steps, "max_steps", least=1),
    )
    count = len(grid.lengths)
    longest = count if is_traced(stops) else int(np.diff(stops, prepend=0, append=count).max())
    end = grid.times[-1] if is_traced(grid.times) else constant(np.asarray(grid.times)[-1])
    times = None if entries is None else lambda: entries
    return Call(job, Recording(count, stops, longest), end, times, ok, environment.names, Wishes(**wishes))


def _as_rtol(value: Any) -> Array:
    rtol, least = as_array(value, "rtol", "positive"), float(np.finfo(float_dtype()).eps) / 2
    if not is_traced(rtol) and np.asarray(rtol).min() < least:
        advice = ": enable float64 with jax_enable_x64" if float_dtype() == np.float32 else ""
        raise ValueError(
            f"rtol must be at least {least:.0e} in {float_dtype()}, got {np.asarray(rtol).min():.0e}{advice}"
        )
    return rtol
