"""`aggregate`: combines forecasters online."""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.core.fields import Declaration, declare
from jaxlearn.core.learner import Learner
from jaxlearn.core.values import as_array, is_traced, require
from jaxlearn.dynamics.sequences import Fold
from jaxlearn.engine.door import run_batch
from jaxlearn.engine.packing import Batch, freeze, thaw
from jaxlearn.engine.tasks import Wishes
from jaxlearn.learners.ml_pol import MLpol
from jaxlearn.pipelines.losses import Loss
from jaxlearn.responses.rules import normalized
from jaxlearn.verbs.online import Online, online


class Aggregated(eqx.Module):
    """The result of `aggregate`. For a DataFrame of forecasts, its arrays are labeled pandas objects, in float64.

    Attributes:
        predictions: `(*batch, T)`; NaN in a round with no forecast.
        weights: `(*batch, T, K)`: those behind each prediction.
        losses: `(*batch, T)`; NaN in a round with no forecast or no target.
        next_weights: `(*batch, K)`: those for the next round, if every forecaster is there.
        loss: The function of one prediction and one target.
    """

    predictions: Any
    weights: Any
    losses: Any
    next_weights: Any
    loss: Loss
    _player: Online
    _linearize: bool = eqx.field(static=True)

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.weights) < 2:
            return super().__repr__()
        *batch, rounds, experts = self.weights.shape
        losses, series = np.asarray(self.losses, float), f", for a batch of shape {tuple(batch)}" * bool(batch)
        mean = np.nansum(losses) / (np.sum(~np.isnan(losses)) or np.nan)
        return f"Combination of {experts:,} forecasters over {rounds:,} rounds{series}, with a mean loss of {mean:.6g}"


def aggregate(
    forecasts: Any,
    targets: Any,
    learner: Learner | None = None,
    *,
    loss: str | Callable[[Array, Array], Array] | None = None,
    quantile: Any = None,
    linearize: bool | None = None,
    resume: Aggregated | None = None,
) -> Aggregated:
    """Predicts each target by a weighted mean of its forecasts, with weights learned from the earlier targets.

        >>> combined = jl.aggregate(forecasts=[[1.0, 3.0], [2.0, 4.0]], targets=[1.0, 2.0])
        >>> print(combined.predictions, combined.weights[1])
        [2. 2.] [1. 0.]

    Args:
        forecasts: `(*batch, T, K)`, or a DataFrame with a column for each forecaster. NaN marks one that is missing:
            the others share its weight, and it is credited with the combination's own loss.
        targets: `(*batch, T)`, or a Series with the forecasts' index. A round with NaN is only predicted.
        learner: Any payoff-based learner; its payoffs are the forecasters' savings in loss over the combination.
            The default, `MLpol()`, needs no tuning and ignores the unit.
        loss: `"square"` (the default), `"absolute"`, `"pinball"`, `"log"` (for probabilities), or a JAX function of one
            prediction and one target.
        quantile: That of the pinball loss. It may have batch axes.
        linearize: By default the loss is replaced by its tangent at the prediction, which competes with the best fixed
            mixture. `False` uses each forecaster's own loss, which competes with the best single one.
        resume: An earlier result to go on from, given the new rows. Its learner and loss carry over.
    """
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(forecasts, pandas.DataFrame):
        from jaxlearn.pipelines import frames

        arrays = frames.unlabeled(forecasts, targets, None if resume is None else getattr(resume, "next_weights", None))
        with jax.enable_x64(True):
            result = aggregate(*arrays[1:], learner, loss=loss, quantile=quantile, linearize=linearize, resume=resume)
        return dataclasses.replace(result, **frames.labeled(result, arrays[0]))

    if resume is not None:
        require(resume, Aggregated, "resume", "the result of an earlier call")
        linearize = resume._linearize if linearize is None else linearize
    inherits = resume is not None and loss is None and quantile is None
    scoring = (
        resume.loss
        if resume is not None and inherits
        else Loss(loss or ("square" if quantile is None else "pinball"), quantile)
    )
    forecasts, targets = _as_series(forecasts, "forecasts", scoring), _as_series(targets, "targets", scoring)
    if forecasts.ndim < 2 or targets.shape[-1:] != forecasts.shape[-2:-1] or not forecasts.size:
        raise ValueError(
            f"forecasts must have shape (*batch, T, K) and targets (*batch, T), none empty, "
            f"got {forecasts.shape} and {targets.shape}"
        )
    player = _player(learner, forecasts.shape[-1], resume)
    combine = _Combine(player, scoring, linearize is not False, forecasts, targets)
    (last, (predictions, weights, losses)), _ = run_batch(Batch.of(combine), Wishes())
    player = Online(player.learner, *last[0], utility=None)
    if not is_traced(player.strategy) and not np.asarray(last[1]).all():
        raise FloatingPointError(
            f"a loss or a weight was not finite in {predictions.dtype}: rescale the data, or check the loss"
        )
    return Aggregated(predictions, weights, losses, player.strategy, scoring, freeze(player), combine.linearize)


class _Combine(Fold):
    """The rounds of one series."""

    player: Online
    loss: Loss
    linearize: bool
    forecasts: Float[Array, "rounds actions"] = declare(Declaration(("rounds", "actions")))
    targets: Float[Array, " rounds"] = declare(Declaration(("rounds",)))

    def rows(self) -> tuple[Array, Array]:
        return self.forecasts, self.targets

    def begin(self) -> Any:
        return (self.player.state, self.player.strategy, self.player.round), jnp.array(True)

    def step(self, state: Any, row: tuple[Array, Array]) -> tuple[Any, Any]:
        before, sound = state
        player = Online(self.player.learner, *before, utility=None)
        forecasts, target = row
        present = ~jnp.isnan(forecasts)
        forecasts, known = jnp.where(present, forecasts, 0), present.any() & ~jnp.isnan(target)

        def shared_out() -> Array:
            return normalized(jnp.where(present, player.strategy, 0), present / jnp.maximum(present.sum(), 1))

        weights = jax.lax.cond(present.all(), lambda: player.strategy, shared_out)
        prediction = jnp.sum(weights * forecasts)

        target = jnp.where(known, target, prediction)
        if self.linearize:
            loss, slope = jax.jvp(lambda own: self.loss(own, target), (prediction,), (jnp.ones_like(prediction),))
            payoffs = slope * (prediction - forecasts)
        else:
            loss = self.loss(prediction, target)
            own = jax.vmap(self.loss, (0, None))(jnp.where(present, forecasts, prediction), target)
            payoffs = jnp.sum(weights * own) - own
        payoffs = jnp.where(present & known, payoffs, 0)

        def learn() -> Any:
            moved = player.update(payoffs)
            return moved.state, moved.strategy, moved.round

        after = jax.lax.cond(known, learn, lambda: before)
        sound &= jnp.isfinite(jnp.sum(payoffs) + jnp.sum(after[1]))
        return (after, sound), (jnp.where(present.any(), prediction, jnp.nan), weights, jnp.where(known, loss, jnp.nan))


def _as_series(values: Any, name: str, loss: Loss) -> Array:
    array = as_array(values, name, gaps=True)
    if not is_traced(array):
        loss.check(np.asarray(array), name)
    return array


def _player(learner: Learner | None, experts: int, resume: Aggregated | None) -> Online:
    if resume is None:
        return online(MLpol() if learner is None else learner, experts)
    player = thaw(resume._player)
    if player.strategy.shape[-1] != experts:
        raise ValueError(f"resume= has {player.strategy.shape[-1]} forecasters, but forecasts has {experts}")
    if learner is not None and jax.tree.structure(learner) != jax.tree.structure(player.learner):
        raise ValueError(f"resume= used {player.learner}, and cannot go on with another kind of learner")
    return dataclasses.replace(player, learner=learner or player.learner)
