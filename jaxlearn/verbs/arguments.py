"""Checks the arguments of `play` and gathers them into a job."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.core.draws import as_key_data
from jaxlearn.core.environment import Environment
from jaxlearn.core.learner import Learner, Setting
from jaxlearn.core.measure import Measure
from jaxlearn.core.memory import check_fits
from jaxlearn.core.values import (
    LARGEST_COUNT,
    as_array,
    as_count,
    concrete,
    constant,
    float_dtype,
    is_traced,
    require,
)
from jaxlearn.dynamics.job import Carry, Job
from jaxlearn.engine.packing import thaw
from jaxlearn.verbs.run import Run


def job_fields(
    environment: Any, learners: Any, key: Any, start: Any, measures: Any, resume: Any, sample: Any, continuous: bool
) -> dict[str, Any]:
    """Returns the fields of a `Job`. What the arguments leave out comes from `resume`, if there is one."""
    require(environment, Environment, "environment", "a jl.Game, a jl.Stream or another jl.Environment")
    learners = as_learners(learners, len(environment.actions))
    if sample is not None:
        require(sample, bool, "sample", "True or False")
    key = as_key_data(key)
    measures = None if measures is None else _as_measures(measures)
    played, carry, rank = _zero(float_dtype() if continuous else np.dtype(np.int32)), None, 0

    if resume is not None:
        require(resume, Run, "resume", "a Run from an earlier call")
        if start is not None:
            raise ValueError("start= cannot be given with resume=: a resumed run goes on from its own state")
        if resume.continuous != continuous:
            raise ValueError("resume= is a run of the other verb: play and flow cannot resume each other")
        earlier = resume.continuation
        measures = thaw(earlier.measures) if measures is None else measures
        _check_same_setting(earlier.setting, describe_setting(environment, learners, measures))
        if sample is None and earlier.key is not None:
            sample = earlier.sample
        key = earlier.key if key is None else key
        played, rank = resume.round, np.ndim(resume.ok)
        carry = Carry(resume.state, earlier.environment, earlier.tallies)
        if np.ndim(played):
            raise ValueError("resume= got a stack of runs from vmap or scan: resume it under the same vmap")

    if sample and key is None:
        raise ValueError("sample=True needs a key: pass key=jax.random.key(seed)")
    starts = None if start is None else as_profile(start, environment, "start")
    for player, (learner, actions) in enumerate(zip(learners, environment.actions, strict=True)):
        if type(learner).validate is Learner.validate:
            continue
        own = None if starts is None else concrete(starts[player])
        learner.validate(Setting(actions, concrete(environment.payoffs_of(player)), own, continuous))
    return {
        "environment": environment.unnamed(),
        "learners": learners,
        "measures": measures or {},
        "start": starts,
        "key": key,
        "played": played,
        "resume": carry,
        "resume_rank": rank,
        "sample": key is not None and sample is not False,
    }


@functools.cache
def _zero(dtype: np.dtype) -> Array:
    return constant(np.zeros((), dtype))


def count_rounds(rounds: Any, job: Job) -> int:
    """Returns the number of rounds that this call plays."""
    horizon, name = job.environment.horizon, type(job.environment).__name__
    if rounds is None and horizon is None:
        raise TypeError(f"rounds is required, since a {name} has no length of its own")
    rounds = as_count(horizon if rounds is None else rounds, "rounds")
    if horizon is not None and rounds > horizon:
        raise ValueError(f"rounds={rounds:,} is more than the {name}'s length of {horizon:,}")
    if rounds + (0 if is_traced(job.played) else int(job.played)) >= LARGEST_COUNT:
        raise ValueError(f"a run must have fewer than {LARGEST_COUNT:,} rounds in all, got rounds={rounds:,}")
    return rounds


def describe_setting(
    environment: Environment, learners: Sequence[Learner], measures: Mapping[str, Measure]
) -> tuple[str, ...]:
    """Describes what must stay the same for a run's state to make sense when it is resumed."""

    def kind(module: Any) -> str:
        return _describe_kind(jax.tree.structure(module))

    return (
        f"a {type(environment).__name__} with actions {environment.actions}"
        + f" for {environment.members} each" * bool(environment.members),
        f"learners {', '.join(map(kind, learners))}",
        f"measures {{{', '.join(f'{name!r}: {kind(measures[name])}' for name in sorted(measures))}}}",
    )


@functools.lru_cache(maxsize=256)
def _describe_kind(structure: Any) -> str:
    module = structure.unflatten(range(structure.num_leaves))
    given = (jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in jax.tree.leaves_with_path(module))
    return f"{type(module).__name__}({', '.join(given)})"


def as_start(start: Any, actions: int, name: str) -> Array:
    """Converts a first strategy, of shape `(*batch, actions)`."""
    strategy = as_array(start, name, "simplex")
    if strategy.shape[-1:] != (actions,):
        raise ValueError(f"{name} must have shape (*batch, {actions}), got {strategy.shape}")
    return strategy


def as_learners(learners: Any, players: int) -> tuple[Learner, ...]:
    """Gives each player its learner."""
    if not isinstance(learners, list | tuple):
        require(learners, Learner, "learners", "a jl.Learner, or a list with one per player")
        return (learners,) * players
    if len(learners) != players:
        raise ValueError(f"learners must be one learner or a list of {players}, one per player, got {len(learners)}")
    for player, learner in enumerate(learners):
        require(learner, Learner, f"learners[{player}]", "a jl.Learner")
    return tuple(learners)


def _as_measures(measures: Any) -> dict[str, Measure]:
    require(measures, Mapping, "measures", "a dict from names to measures")
    for name, measure in measures.items():
        require(name, str, "each key of measures", "a string")
        require(measure, Measure, f"measures[{name!r}]", "a jl.Measure")
    return dict(measures)


def as_profile(given: Any, environment: Environment, name: str) -> tuple[Array | None, ...]:
    """Converts a strategy for each player. A role's members get one each, or one for all."""
    actions, members = environment.actions, environment.members
    # A bare array would be ambiguous: its first axis could be the players or the batch.
    if not isinstance(given, list | tuple) or len(given) != len(actions) or isinstance(given[0], int | float):
        got = f"an array of shape {given.shape}" if isinstance(given, np.ndarray | jax.Array) else f"{given!r:.60}"
        example = ", ".join(f"strategy_{player}" for player in range(len(actions)))
        raise ValueError(f"{name} must be a list with one strategy per player, as in [{example}], got {got}")

    def convert(player: int) -> Array:
        strategy = as_start(given[player], actions[player], f"{name}[{player}]")
        if members is None:
            return strategy
        if strategy.shape[-2:-1] not in ((), (1,), (members,)):
            raise ValueError(
                f"{name}[{player}] must have shape (*batch, {members} or 1, {actions[player]}), got {strategy.shape}"
            )
        shape = (*strategy.shape[:-2], members, actions[player])
        check_fits(math.prod(shape) * strategy.itemsize, f"{name} for {members:,} players", "ask for fewer")
        return jnp.broadcast_to(strategy, shape)

    return tuple(None if own is None else convert(player) for player, own in enumerate(given))


def _check_same_setting(earlier: Sequence[str], now: Sequence[str]) -> None:
    for old, new in zip(earlier, now, strict=True):
        if old != new:
            raise ValueError(f"resume= is a run with {old}, and cannot go on with {new}")
