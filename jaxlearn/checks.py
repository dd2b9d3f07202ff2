"""The contract that every learner must meet, as a check that users can run on their own."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.beliefs import Beliefs
from jaxlearn.core import fields
from jaxlearn.core.learner import Learner, Setting
from jaxlearn.core.values import as_count, float_dtype, require
from jaxlearn.environments.stream import Stream
from jaxlearn.potentials import PotentialFunction
from jaxlearn.responses import Regularizer, Response
from jaxlearn.schedules import Schedule
from jaxlearn.verbs.play import play
from jaxlearn.verbs.run import Run, RunFailed

# Enough runs for the kernel to give each a lane, as it does in a large batch.
_RUNS = 64
_ROUNDS = 12
_PARTS = (Beliefs, Learner, PotentialFunction, Regularizer, Response, Schedule)


def check_learner(learner: Learner, actions: int | None = None, outcomes: int | None = None) -> None:
    """Raises an `AssertionError`, naming the property, unless `learner` meets the contract.

    Its strategies stay on the simplex, at payoffs of 1 and of 1,000. Its state keeps its shapes and the
    working precision. It gives the same results alone, in a batch, in plain JAX, under `jit` and under `vmap`.
    New values of its hyperparameters compile nothing. Unless it uses random draws, its gradients are finite and
    agree between forward and reverse mode.

        >>> jl.check_learner(jl.Hedge(rate=0.5))

    Args:
        learner: One learner, with no batch axes.
        actions: The number of actions to try it with: by default, what its fields imply, or 3.
        outcomes: The number of outcomes, likewise, or 4.
    """
    require(learner, Learner, "learner", "a jl.Learner")
    trial = _Trial(learner, actions, outcomes)
    for demand, check in _CHECKS.items():
        try:
            check(trial)
        except (AssertionError, RunFailed, TypeError, ValueError) as error:
            raise AssertionError(f"{type(learner).__name__} must {demand}: {str(error).strip()}") from error


class _Trial:
    """A learner with a few short random streams to play."""

    def __init__(self, learner: Learner, actions: int | None, outcomes: int | None) -> None:
        implied: dict[Any, int] = {"actions": 3, "outcomes": 4}
        for leaf in fields.leaves(learner, type(learner).__name__):
            if leaf.batch:
                raise ValueError(f"check_learner takes one learner, but {leaf.path} has batch shape {leaf.batch}")
            implied.update(zip(leaf.axes, leaf.value.shape, strict=True))
        actions = as_count(implied["actions"] if actions is None else actions, "actions", least=1)
        outcomes = as_count(implied["outcomes"] if outcomes is None else outcomes, "outcomes", least=1)
        generator = np.random.default_rng(0)
        self.learner = learner
        self.utility = jnp.asarray(generator.uniform(size=(_RUNS, actions, outcomes)))
        self.outcomes = generator.integers(outcomes, size=_ROUNDS)
        self.keys = jax.random.split(jax.random.key(0, impl="threefry2x32"), _RUNS)

    def play(self, learner: Learner, utility: Array, keys: Array | None, fused: bool = True) -> Run:
        stream = Stream.from_outcomes(utility, self.outcomes)
        return play(stream, learner, key=keys, record=1, fused=fused, progress=False)

    def batch(self) -> Run:
        return self.play(self.learner, self.utility, self.keys)


def _runs(trial: _Trial) -> None:
    try:
        trial.batch()
    except RunFailed:
        return  # The check of the simplex explains this better.


def _stays_on_the_simplex(trial: _Trial) -> None:
    for scale in (1, 1000):
        try:
            trial.learner.validate(Setting(trial.utility.shape[1], scale * trial.utility))
        except ValueError:
            continue  # It refuses such payoffs, as a bandit learner does.
        try:
            run = trial.play(trial.learner, scale * trial.utility, trial.keys)
        except RunFailed as error:
            assert error.run is not None
            run = error.run
        strategies = _strategies(run).reshape(-1, trial.utility.shape[1])
        valid = (strategies.min(-1) >= 0) & (abs(strategies.sum(-1) - 1) < 1e-5)
        _demand(valid.all(), f"with payoffs from 0 to {scale:,} it played {strategies[np.argmin(valid)]}")
        _demand(run.ok.all(), f"with payoffs from 0 to {scale:,} its first strategy or its state was unsound")


def _keeps_its_dtype(trial: _Trial) -> None:
    state = jax.tree.map(lambda array: array[0], trial.batch().state[0])
    declared = jax.eval_shape(lambda: (state, trial.learner.strategy(state)))
    for leaf in jax.tree.leaves(declared):
        _demand(leaf.dtype == float_dtype() or not jnp.issubdtype(leaf.dtype, jnp.floating), f"it used {leaf.dtype}")


def _is_the_same_alone(trial: _Trial) -> None:
    alone = [_strategies(trial.play(trial.learner, trial.utility[i], trial.keys[i])) for i in range(3)]
    _same(np.stack(alone), _strategies(trial.batch())[:3])


def _is_the_same_in_plain_jax(trial: _Trial) -> None:
    _same(_strategies(trial.play(trial.learner, trial.utility, trial.keys, fused=False)), _strategies(trial.batch()))


def _works_under_jit_and_vmap(trial: _Trial) -> None:
    parameters, fixed = eqx.partition(trial.learner, eqx.is_array)
    copies = jax.tree.map(lambda array: jnp.stack([array] * _RUNS), parameters)
    mapped = jax.jit(jax.vmap(lambda own, *given: trial.play(eqx.combine(own, fixed), *given)))
    _same(_strategies(mapped(copies, trial.utility, trial.keys)), _strategies(trial.batch()))


def _compiles_once(trial: _Trial) -> None:
    """Every array is an argument of the compiled program, so only a real number that is not one recompiles."""
    pending: list[Any] = [trial.learner]
    while pending:
        module = pending.pop()
        for field in dataclasses.fields(module):
            value = getattr(module, field.name)
            parts = jax.tree.leaves(value, is_leaf=lambda node: isinstance(node, eqx.Module))
            pending += [part for part in parts if isinstance(part, _PARTS)]
            static_float = field.metadata.get("static") and any(isinstance(part, float) for part in parts)
            whole_float = field.type in (float, "float") and type(value) is int
            _demand(not (static_float or whole_float), f"{field.name}={value} is compiled in; use jl.field()")


def _differentiates(trial: _Trial) -> None:
    def objective(inputs: tuple[Learner, Array], keys: Array | None) -> Array:
        run = trial.play(eqx.combine(inputs[0], fixed), inputs[1], keys)
        return run.regret[0].sum() + run.strategy[0][:, 0].sum()

    parameters, fixed = eqx.partition(trial.learner, eqx.is_inexact_array)
    point = (parameters, trial.utility)
    try:
        jax.eval_shape(objective, point, None)
    except ValueError:
        return  # It needs a key, and `play` refuses to differentiate through draws.
    gradient = jax.tree.leaves(jax.grad(objective)(point, None))
    _demand(all(np.isfinite(part).all() for part in gradient), "its gradient is not finite")
    _, slope = jax.jvp(lambda inputs: objective(inputs, None), (point,), (point,))
    terms = [np.asarray(part * value) for part, value in zip(gradient, jax.tree.leaves(point), strict=True)]
    expected, size = sum(term.sum() for term in terms), sum(abs(term).sum() for term in terms)
    _demand(abs(slope - expected) <= 1e-3 * size + 1e-6, f"forward mode gave {slope} and reverse mode {expected}")


def _strategies(run: Run) -> np.ndarray:
    assert run.history is not None
    return np.asarray(run.history.strategy[0])


def _same(actual: np.ndarray, expected: np.ndarray) -> None:
    gap = np.max(abs(actual - expected))
    _demand(gap < 1e-4, f"its strategies differed by {gap:.2g}")


def _demand(holds: Any, complaint: str) -> None:
    if not holds:
        raise AssertionError(complaint)


_CHECKS: dict[str, Callable[[_Trial], None]] = {
    "be traceable, with a state of fixed shapes and dtypes": _runs,
    "stay on the simplex": _stays_on_the_simplex,
    "keep the working precision": _keeps_its_dtype,
    "compile once across hyperparameter values": _compiles_once,
    "give the same results alone and in a batch": _is_the_same_alone,
    "give the same results in a kernel and in plain JAX": _is_the_same_in_plain_jax,
    "work under jit and vmap": _works_under_jit_and_vmap,
    "work under grad": _differentiates,
}
