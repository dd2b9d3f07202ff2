"""The local stability of a rest point, from how nudges of the learners' states show in their strategies."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Complex, Float

from jaxlearn.analysis.perturbations import movable
from jaxlearn.core.draws import irregular
from jaxlearn.core.environment import Environment
from jaxlearn.core.learner import Learner
from jaxlearn.core.sums import move
from jaxlearn.core.values import float_dtype, in_trace, is_traced, require
from jaxlearn.dynamics.intervals import Intervals
from jaxlearn.dynamics.job import Job
from jaxlearn.engine.door import call_each
from jaxlearn.engine.packing import Batch
from jaxlearn.engine.tasks import Task
from jaxlearn.learners.delayed import Delayed
from jaxlearn.measures.equilibrium import require_fixed_game
from jaxlearn.verbs.either import prepare

_AT_REST = 1e-3
_FAULTS = (
    "play does not rest at these strategies",
    "the rule has a kink or a jump at these strategies, so it has no linearization",
    "the rule changes with time, so it has no fixed linearization",
)


class Stability(NamedTuple):
    """The linearization at a rest point.

    Attributes:
        eigenvalues: Those of a round's map, or of the flow, with the fastest growing first. Where the members of a
            batch differ in their number, and in a traced call, NaN fills the rest.
        growth: The rate at which the worst small departure grows, per round or unit of time: the logarithm of the
            first eigenvalue's modulus, or in a flow its real part.
        stable: Whether `growth` is below 0 by more than rounding could explain.
    """

    eigenvalues: Complex[Array, "*batch modes"]
    growth: Float[Array, "*batch"]
    stable: Bool[Array, "*batch"]


def local_stability(
    environment: Environment,
    learners: Learner | Sequence[Learner],
    at: Sequence[Any],
    *,
    continuous: bool = False,
    **options: Any,
) -> Stability:
    """Linearizes expected `play`, or with `continuous` the `flow`, at the rest point that `start=at` gives.

    Only what can show in the strategies counts, so the common level of Hedge's scores adds no eigenvalue, and
    optimism's memory does. `growth` is differentiable.

        >>> uniform = [[0.5, 0.5], [0.5, 0.5]]
        >>> learner = jl.Hedge(0.1, optimism=[0, 1])
        >>> jl.analysis.local_stability(jl.games.matching_pennies(), learner, uniform).stable.tolist()
        [False, True]

    Args:
        at: A strategy for each player.
        **options: Those of the verb, such as `order`.

    Raises:
        ValueError: Play moves from `at`, the rule has a kink or a jump there, or it changes with time, as a plain
            average does. A traced call gives NaN.
    """
    require(environment, Environment, "environment", "a jl.Game or another environment")
    require_fixed_game(environment, "local_stability")
    if options.get("key") is not None:
        raise TypeError("local_stability takes no key: it linearizes expected play")
    # At a small rate, the eigenvalues' distance from the unit circle is too fine for float32.
    wide = float_dtype() == np.float64 or not in_trace((environment, learners, at))
    with jax.enable_x64(wide):
        job = prepare(environment, learners, *((None, 1.0) if continuous else (1, None)), start=at, **options).job
        result, faults = call_each(Batch.of(_Linearize(job)))
    if is_traced(result):
        return result
    for flags, fault in zip(map(np.asarray, faults), _FAULTS, strict=True):
        if flags.any():
            raise ValueError(fault + f", first at index {np.argwhere(flags)[0].tolist()}" * bool(flags.ndim))
    eigenvalues, growth, stable = map(np.asarray, result)
    return Stability(*map(jnp.asarray, (eigenvalues[..., : (~np.isnan(eigenvalues)).sum(-1).max()], growth, stable)))


class _Linearize(Task):
    job: Job

    def __call__(self) -> tuple[Stability, tuple[Array, ...]]:
        job, continuous = self.job, isinstance(self.job, Intervals)
        # A delayed learner follows its rule only once its first feedback has come.
        waited = 0 if continuous else _longest_delay(job.learners)
        first = _rounds(job, job.begin(), 0, waited)[0] if waited else job.begin()
        state, unravel = ravel_pytree(movable(job, first))
        shown = sum(math.prod(shape[:-1]) * max(shape[-1] - 1, 1) for shape in job.environment.shapes)
        # A state that is larger than its strategies takes several looks to tell apart.
        looks = 2 if continuous else math.ceil(len(state) / shown) + 1

        @jax.jit
        def observe(change: Array) -> Array:
            carry = move(first, unravel(change))
            return _rates(job, carry, looks + 1) if continuous else _rounds(job, carry, waited, looks + 1)[1]

        seen, slopes = observe(0 * state), jax.jacfwd(observe)(jnp.zeros_like(state))
        matrix, modes, changing = _reduced(*(part.reshape(-1, len(state)) for part in (slopes[:-1], slopes[1:])))
        values, growth = _spectrum(matrix, modes, continuous)

        speed = jax.lax.stop_gradient(jnp.nanmax(jnp.abs(values - (not continuous)), initial=0))
        rounding = 30 * jnp.finfo(state.dtype).eps * (speed + (not continuous))
        # Over several rounds, even a start that is all but at rest drifts, and faster if it is unstable.
        allowed = _AT_REST * speed * (1 if continuous else looks * jnp.exp(jnp.clip(looks * growth, 0, 5)))
        moving = jnp.abs(seen[1] if continuous else seen[1:] - seen[:1]).max() > allowed + rounding
        faults = moving, _has_kink(observe, state, seen, slopes), changing
        sound = ~jnp.stack(faults).any()
        values, growth = jnp.where(sound, values, jnp.nan), jnp.where(sound, growth, jnp.nan)
        return Stability(values, growth, growth < -rounding), faults


def _spectrum(matrix: Array, modes: Array, continuous: bool) -> tuple[Array, Array]:
    """The eigenvalues of the modes that show, fastest growing first, and that growth. The others are exactly 0."""
    values = jnp.linalg.eigvals(matrix)
    shows = jnp.argsort(jnp.argsort(-jax.lax.stop_gradient(jnp.abs(values)))) < modes
    rates = jnp.where(shows, values.real if continuous else jnp.log(jnp.maximum(jnp.abs(values), 1e-30)), -jnp.inf)
    order = jnp.argsort(-jax.lax.stop_gradient(rates))
    return jnp.where(shows, values, jnp.nan)[order], rates[order[0]]


def _has_kink(observe: Callable[[Array], Array], state: Array, seen: Array, slopes: Array) -> Array:
    """Whether a small real nudge, either way, does other than the slopes predict."""
    small, steepest = jnp.finfo(state.dtype).eps ** 0.4, jnp.abs(slopes).max((0, 1))
    scales = jnp.minimum(1 / steepest, jnp.abs(state).max() + (jnp.abs(state).max() == 0))
    nudge = small * scales * irregular(len(state))
    misses = jax.lax.map(
        lambda own: observe(own) - seen - jnp.sum(slopes * own[None, None], -1), jnp.stack([nudge, -nudge])
    )
    return jnp.abs(misses).max() > 0.1 * small * jnp.maximum(jnp.abs(seen).max(), 1)


def _longest_delay(tree: Any) -> int:
    found = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Delayed))
    return max((own.delay + _longest_delay(own.learner) for own in found if isinstance(own, Delayed)), default=0)


def _shown(job: Job, carry: Any) -> Array:
    return ravel_pytree(job.strategies(carry.states))[0]


def _rounds(job: Job, carry: Any, played: int, count: int) -> tuple[Any, Array]:
    """The carry after `count` more rounds, and their strategies."""
    steps = played + jnp.arange(count, dtype=jnp.int32)
    return jax.lax.scan(lambda now, step: (job.step(now, step), _shown(job, now)), carry, steps)


def _rates(job: Any, carry: Any, count: int) -> Array:
    """The strategies and their first derivatives in time, `count` in all."""

    def derived(observe: Callable[[Any, Array], Array]) -> Callable[[Any, Array], Array]:
        def rate(now: Any, time: Array) -> Array:
            drift = job.drift(now, time, jnp.int32(0))._replace(tallies=None)

            def after(span: Array) -> Array:
                return observe(job.moved(now, jax.tree.map(lambda own: span * own, drift), time + span), time + span)

            return jax.jvp(after, (jnp.zeros_like(time),), (jnp.ones_like(time),))[1]

        return rate

    observers: list[Callable[[Any, Array], Array]] = [lambda now, _: _shown(job, now)]
    while len(observers) < count:
        observers.append(derived(observers[-1]))
    # A part of the state that follows from the others is brought into line with their nudges.
    carry = job.moved(carry, None, job.played)
    return jnp.stack([observe(carry, job.played) for observe in observers])


def _reduced(now: Array, later: Array) -> tuple[Array, Array, Array]:
    """The matrix that takes `now` to `later` on the modes that show, their number, and whether none can."""
    sizes = jax.lax.stop_gradient(jnp.abs(now).max(0))
    now, later = (own / jnp.where(sizes > 1e-20, sizes, jnp.inf)[None] for own in (now, later))
    left, singular, right = jnp.linalg.svd(jax.lax.stop_gradient(now), full_matrices=False)
    tolerance = jnp.finfo(now.dtype).eps ** 0.7
    real = singular > tolerance * singular[0]
    left, right = left * real[None], right.T * real[None]
    with jax.default_matmul_precision("highest"):
        matrix = jnp.linalg.solve(left.T @ now @ right + jnp.diag(~real), left.T @ later @ right)
        miss = jnp.abs(now @ right @ matrix @ right.T - later).max()
    return matrix, real.sum(), miss > 1e-2 * jnp.abs(later).max() + tolerance
