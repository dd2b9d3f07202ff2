"""Runs a job of either verb, and puts its results together."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.core.environment import Names
from jaxlearn.core.values import Aside, assembled, is_local, is_traced
from jaxlearn.dynamics.job import Job
from jaxlearn.engine.door import run_batch
from jaxlearn.engine.packing import Batch, freeze
from jaxlearn.engine.placement import gather
from jaxlearn.engine.tasks import Recording, Wishes
from jaxlearn.verbs.arguments import describe_setting
from jaxlearn.verbs.run import STATUSES, Continuation, History, Run, RunFailed, Statistics

_KEPT = "This error's .run has every result, and .run.ok says which are sound."


class Call(NamedTuple):
    """The checked arguments of a verb.

    Attributes:
        end: What the clock reads at the end.
        entries: Returns what it reads at each entry of the history. It is `None` if no history was asked for.
        ok: False if traced stops turn out to be out of order or range.
    """

    job: Job
    recording: Recording
    end: Array
    entries: Callable[[], Array] | None
    ok: Any
    names: Names
    wishes: Wishes


def execute(call: Call, resume: Run | None = None) -> Run:
    """Makes the call, and returns all that it takes to resume it."""
    job = call.job
    jobs = Batch.of(job)
    if job.key is not None:
        jobs = jobs.with_keys("key")
    (carry, report, recorded), path = run_batch(jobs, call.wishes, call.recording)
    history = None if resume is None else resume.history
    if call.entries is not None:
        history = _extend(history, History(**recorded.statistics, round=call.entries(), names=call.names), jobs.shape)
    continuation = assembled(
        Continuation,
        environment=carry.environment,
        tallies=carry.tallies,
        key=None if job.key is None else jobs.arrays[jobs.paths.index("key")],
        measures=freeze(job.measures),
        setting=describe_setting(job.environment, job.learners, job.measures),
        sample=job.sample,
        alternating=getattr(job, "alternating", False),
        path=Aside(path),
    )
    ok = report.ok if call.ok is True else report.ok & call.ok
    run = assembled(
        Run,
        **report.statistics,
        round=call.end,
        names=call.names,
        state=carry.states,
        ok=ok,
        history=history,
        continuation=continuation,
    )
    if not is_traced(ok) and not (np.asarray(ok) if is_local(ok) else ok).all():
        raise RunFailed(_explain_failure(gather(run)), run)
    return run


def summarize(call: Call) -> tuple[Statistics, Array]:
    """Makes a call whose keys, if any, are split. Returns its history, or else its end, and `ok`, but no states."""
    results, _ = run_batch(Batch.of(call.job), call.wishes, call.recording._replace(keeps_carry=False))
    _, last, recorded = gather(results)
    if call.entries is None:
        return Statistics(**last.statistics, round=call.end, names=call.names), last.ok
    return History(**recorded.statistics, round=call.entries(), names=call.names), last.ok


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
