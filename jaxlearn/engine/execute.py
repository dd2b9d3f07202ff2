"""Runs a job of either verb, and puts its results together."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.core.environment import Names
from jaxlearn.core.memory import check_fits
from jaxlearn.core.values import Aside, in_trace, is_local, is_traced
from jaxlearn.engine.arguments import describe_setting
from jaxlearn.engine.devices import run_on_devices
from jaxlearn.engine.host import run_on_host
from jaxlearn.engine.job import Job
from jaxlearn.engine.packing import Batch, freeze
from jaxlearn.engine.placement import Path, Placement, Wishes, gather
from jaxlearn.engine.program import Program
from jaxlearn.engine.recording import Recording, Results
from jaxlearn.engine.run import STATUSES, Continuation, History, Run, RunFailed, Statistics
from jaxlearn.engine.traced import run_traced

_KEPT = "This error's .run has every result, and .run.ok says which are sound."


class Plan(NamedTuple):
    """The steps to take and to record, and what the clock reads at the end and at each entry of the history."""

    recording: Recording
    end: Array
    entries: Array | None


class Call(NamedTuple):
    """The checked arguments of a verb. `plan` takes the bytes that one entry of a history would fill."""

    job: Job
    plan: Callable[[int], Plan]
    names: Names
    wishes: Wishes


def execute(call: Call, resume: Run | None, progress: bool | None) -> Run:
    """Makes the call, and returns all that it takes to resume it."""
    job, make_plan, names, wishes = call
    jobs = Batch.of(job)
    program, runs = Program.of(jobs), math.prod(jobs.shape)
    size = runs * (program.carry_bytes + program.report_bytes)
    check_fits(size, f"the results of a batch of shape {jobs.shape}", "play it in parts")
    recording, end, entries = make_plan(runs * program.report_bytes)
    if job.key is not None:
        jobs = jobs.with_keys("key")
    results, path = run_program(program, jobs, recording, progress, wishes)
    carry, report = program.carry_skeleton.unpack(results.carry), program.report_skeleton.unpack(results.report)
    history = None if resume is None else resume.history
    if entries is not None:
        recorded = History(**program.report_skeleton.unpack(results.history).statistics, round=entries, names=names)
        history = _extend(history, recorded, jobs.shape)
    continuation = Continuation(
        carry.environment,
        carry.tallies,
        None if job.key is None else jobs.arrays[jobs.paths.index("key")],
        freeze(job.measures),
        setting=describe_setting(job.environment, job.learners, job.measures),
        sample=job.sample,
        alternating=getattr(job, "alternating", False),
        path=Aside(path),
    )
    ok = report.ok if recording.ok is True else report.ok & recording.ok
    run = Run(
        **report.statistics,
        round=end,
        names=names,
        state=carry.states,
        ok=ok,
        history=history,
        continuation=continuation,
    )
    if not is_traced(ok) and not (np.asarray(ok) if is_local(ok) else ok).all():
        raise RunFailed(_explain_failure(gather(run)), run)
    return run


def summarize(call: Call, progress: bool | None) -> tuple[Statistics, Array]:
    """Makes a call whose keys, if any, are split. Returns its history, or else its end, and `ok`, but no states."""
    jobs = Batch.of(call.job)
    program, runs = Program.of(jobs), math.prod(jobs.shape)
    check_fits(runs * program.report_bytes, f"the results of {runs:,} runs", "sweep them in parts")
    recording, end, entries = call.plan(runs * program.report_bytes)
    results = gather(run_program(program, jobs, recording._replace(keeps_carry=False), progress, call.wishes)[0])
    last = program.report_skeleton.unpack(results.report)
    if entries is None:
        return Statistics(**last.statistics, round=end, names=call.names), last.ok
    return History(
        **program.report_skeleton.unpack(results.history).statistics, round=entries, names=call.names
    ), last.ok


def run_program(
    program: Program, jobs: Batch, recording: Recording, progress: bool | None, wishes: Wishes
) -> tuple[Results, Path]:
    """Runs in spans from a plain call, and as one primitive from a traced one."""
    inputs = [*jobs.arrays, *program.constants]
    traced = in_trace((inputs, recording.stops)) or jax.config.jax_disable_jit  # pyright: ignore[reportAttributeAccessIssue]
    placement = Placement.of(program, jobs.shape, inputs, wishes, traced)
    if traced:
        return run_traced(program, placement, inputs, recording), placement.path
    run = run_on_host if placement.path.name == "cpu" and placement.path.devices == 1 else run_on_devices
    return run(program, placement, inputs, recording, progress), placement.path


def _extend(earlier: History | None, later: History, shape: tuple[int, ...]) -> History:
    """Returns the history of the run being resumed, if it has one, followed by that of this call."""
    if earlier is None:
        return later

    def join(path: Any, old: Array, new: Array) -> Array:
        batch = () if path[0].name == "round" else shape
        old = jnp.broadcast_to(old, (*batch, len(earlier.round), *new.shape[len(batch) + 1 :]))
        return jnp.concatenate([old, new], axis=len(batch))

    return jax.tree.map_with_path(join, dataclasses.replace(earlier, names=later.names), later)


def _explain_failure(run: Run) -> str:
    failed = np.argwhere(~np.asarray(run.ok))
    first = tuple(int(index) for index in failed[0])
    which = f"{len(failed):,} of {run.ok.size:,} runs, first at index {list(first)}," if first else "the run"
    if run.status is not None and (status := int(np.asarray(run.status)[first])):
        return f"{which} could not be solved: {STATUSES[status]}. {_KEPT}"
    for player, strategies in enumerate(zip(run.strategy, run.average, strict=True)):
        for strategy in (np.asarray(array)[first] for array in strategies):
            if np.isfinite(strategy).all() and (strategy.min() < 0 or abs(strategy.sum(-1) - 1).max() >= 1e-3):
                return f"{which} left the simplex: player {player} played {strategy}, which is no distribution"
    return (
        f"{which} went non-finite: a state or a sum of payoffs overflowed or became NaN, or a payoff was outside "
        f"the range of a bandit learner. {_KEPT}"
    )
