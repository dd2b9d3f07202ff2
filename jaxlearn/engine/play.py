"""The verb `play`."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.core.environment import Environment
from jaxlearn.core.learner import Learner
from jaxlearn.core.measure import Measure
from jaxlearn.core.memory import check_fits
from jaxlearn.core.values import constant, is_traced
from jaxlearn.engine.arguments import count_rounds, describe_setting, make_job
from jaxlearn.engine.host import run_on_host
from jaxlearn.engine.packing import Batch, freeze
from jaxlearn.engine.program import Program
from jaxlearn.engine.recording import plan_recording
from jaxlearn.engine.run import Continuation, History, Run, RunFailed
from jaxlearn.engine.traced import run_traced


def play(
    environment: Environment,
    learners: Learner | Sequence[Learner],
    rounds: int | None = None,
    *,
    key: Array | None = None,
    start: Sequence[Any] | None = None,
    record: Any = None,
    measures: Mapping[str, Measure] | None = None,
    resume: Run | None = None,
    sample: bool | None = None,
    order: Literal["simultaneous", "alternating"] | None = None,
    progress: bool | None = None,
) -> Run:
    """Lets learners play an environment round after round, over a whole batch at once.

    The leading axes of payoffs, hyperparameters, starts and keys are batch axes, and broadcast together.

        >>> games = jl.games.random(jax.random.key(0), actions=(2, 3), batch=(50, 1))
        >>> run = jl.play(games, jl.Hedge(rate=[0.01, 0.1]), rounds=100)
        >>> run.average[1].shape
        (50, 2, 3)

    Args:
        environment: A `Game`, `Stream`, `Population`, adversary or other `Environment`.
        learners: One learner, used by every player, or one per player.
        rounds: How many rounds to play. It defaults to the length of a stream.
        key: With a key, actions are drawn and each learner sees its payoffs against the others' actions.
            Without one, it sees its expected payoffs. In a batch, one key is split into one per run.
        start: Each player's first strategy, of shape `(*batch, K)`, or `None` for the learner's own.
        record: `k` keeps every `k`-th round in `run.history`, and a list keeps those rounds.
        measures: More statistics to compute, by name.
        resume: An earlier run to go on from. Its key, measures, `sample`, `order` and history carry over.
        sample: `False` keeps expected play, and leaves the key to the learners and the environment.
        order: With `"alternating"` the players update in turn, each against the others' latest strategies.
        progress: Whether to show a bar. By default, long calls show one at a terminal.

    Raises:
        ValueError, TypeError: The arguments do not fit together. Nothing has been compiled yet.
        RunFailed: A run went non-finite or left the simplex. A traced call reports that in `run.ok`.
    """
    job = make_job(environment, learners, key, start, measures, resume, sample, order)
    rounds = count_rounds(rounds, job)
    jobs = Batch.of(job)
    program, runs = Program.of(jobs), math.prod(jobs.shape)
    size = runs * (program.carry_bytes + program.report_bytes)
    check_fits(size, f"the results of a batch of shape {jobs.shape}", "play it in parts")
    recording = plan_recording(record, job.played, rounds, runs * program.report_bytes)
    if job.key is not None:
        jobs = jobs.with_keys("key")

    inputs = [*jobs.arrays, *program.constants]
    # Under a caller's `jit` even an operation on constants is traced, which the probe detects.
    if is_traced((inputs, recording.stops, jax.lax.neg(job.played))) or jax.config.jax_disable_jit:  # pyright: ignore[reportAttributeAccessIssue]
        results = run_traced(program, jobs.shape, inputs, recording)
    else:
        results = run_on_host(program, jobs.shape, inputs, recording, progress)

    carry, report = (program.carry_skeleton.unpack(results.carry), program.report_skeleton.unpack(results.report))
    names, history = environment.names, None if resume is None else resume.history
    if record is not None:
        entries = program.report_skeleton.unpack(results.history).statistics
        recorded = History(**entries, round=_after(job.played, recording.stops), names=names)
        history = _extend(history, recorded, jobs.shape)
    continuation = Continuation(
        carry.environment,
        carry.tallies,
        None if job.key is None else jobs.arrays[jobs.paths.index("key")],
        freeze(job.measures),
        setting=describe_setting(environment, job.learners, job.measures),
        sample=job.sample,
        alternating=job.alternating,
    )
    ok = report.ok if recording.ok is True else report.ok & recording.ok
    run = Run(
        **report.statistics,
        round=_after(job.played, rounds),
        names=names,
        state=carry.states,
        ok=ok,
        history=history,
        continuation=continuation,
    )
    if not is_traced(ok) and not np.asarray(ok).all():
        raise RunFailed(_explain_failure(run), run)
    return run


def _after(played: Array, steps: Any) -> Array:
    return played + steps if is_traced((played, steps)) else constant(np.asarray(int(played) + steps, np.int32))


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
    for player, strategies in enumerate(zip(run.strategy, run.average, strict=True)):
        for strategy in (np.asarray(array)[first] for array in strategies):
            if np.isfinite(strategy).all() and (strategy.min() < 0 or abs(strategy.sum() - 1) >= 1e-3):
                return f"{which} left the simplex: player {player} played {strategy}, which is no distribution"
    return (
        f"{which} went non-finite within {int(run.round):,} rounds: a state or a sum of payoffs overflowed or "
        "became NaN. This error's .run has every result, and .run.ok says which are sound."
    )
