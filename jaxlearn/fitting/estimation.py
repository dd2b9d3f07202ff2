"""`fit`: maximum likelihood for any differentiable learner."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxlearn.core import fields
from jaxlearn.core.learner import Learner
from jaxlearn.core.values import as_count, float_dtype, require
from jaxlearn.engine.progress import ProgressBar
from jaxlearn.fitting import starts as starting
from jaxlearn.fitting.choices import Choices
from jaxlearn.fitting.likelihood import as_tremble, explaining, predict_choices
from jaxlearn.fitting.replay import Record
from jaxlearn.fitting.result import Fit
from jaxlearn.fitting.surface import Surface
from jaxlearn.fitting.uncertainty import Uncertainty
from jaxlearn.optimize.coordinates import Coordinates
from jaxlearn.optimize.parameters import Parameters, as_names
from jaxlearn.optimize.trust_region import hessians, minimize

MOST_PARAMETERS = 200
_FIRST_TREMBLE = 0.1


def fit(
    learner: Learner,
    choices: Choices,
    free: str | Sequence[str] | None = None,
    *,
    by: Any = None,
    tremble: float | None = None,
    starts: int = 4,
    folds: int | None = None,
    iterations: int = 500,
    progress: bool | None = None,
) -> Fit:
    """Estimates a learner's hyperparameters from recorded choices, by maximum likelihood in float64.

        >>> choices = jl.Choices(actions=[[0, 0], [0, 0], [0, 0], [0, 1]], payoffs=[[[1, 0], [1, 0]]] * 4)
        >>> round(math.exp(jl.fit(jl.Hedge(rate=1.0), choices).learner.rate), 3)
        3.0

    A `RuntimeWarning` says when a search has not converged, and when a pooled fit's parameter is not identified.

    Args:
        learner: The rule, with the first values of the free fields and the fixed values of the others. Scales such as
            a rate need not suit the unit of payoff.
        choices: The data.
        free: The fields to estimate, by dotted path or any part of one, and `"tremble"`. By default, every continuous
            field that is not `None`.
        by: Estimates groups apart, in one batch: `"subject"`, a column of `choices.subjects`, or a label for each
            subject. Every result then has an axis of groups first.
        tremble: The share of choices made uniformly at random, which rules that give some action no chance need.
        starts: How many points to search from. The first is `learner`, and the others are the best of many.
        folds: Cross-validates over this many parts of the clusters, for `held_out`.
        iterations: The most steps of a search.
        progress: Whether to show a bar. By default, long calls show one at a terminal.
    """
    require(learner, Learner, "learner", "a jl.Learner")
    require(choices, Choices, "choices", "a jl.Choices")
    starts, iterations = as_count(starts, "starts", least=1), as_count(iterations, "iterations", least=1)
    codes, labels = (np.zeros(len(choices.mask), int), None) if by is None else choices.groups(by)
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    tests = [] if folds is None else [part for group in groups for part in _folds(choices, group, folds)]
    trainings = [np.setdiff1d(groups[codes[part[0]]], part) for part in tests]
    precision = float_dtype()
    parameters = free_parameters(learner, tremble, choices, free, grouped=by is not None)

    with jax.enable_x64(True), explaining():
        surface = Surface(parameters, Record.of(choices, learner))
        parameters = starting.rescaled(parameters, surface, choices)
        coordinates = starting.coordinates_for(parameters, choices)
        loss, count = surface.loss(coordinates, [*groups, *trainings]), len(groups)
        first = starting.promising(loss, count + len(trainings), coordinates, parameters.values, starts)
        with ProgressBar(first[..., 0].size, progress, "Fitting") as bar:
            best = minimize(loss, first, coordinates.least, coordinates.most, iterations, bar.advance)
        if not np.isfinite(best.values).all():
            raise _impossible(parameters, choices)
        points = best.points[:count]
        for row in parameters.rows(lambda domain: domain.totals):
            points[:, row] = coordinates.of(parameters.normalized(coordinates.values(points)))[:, row]
        uncertainty = _uncertainty(surface, parameters, coordinates, choices, groups, points)
        held_out = (
            surface.summed(coordinates.values(best.points[count:]), tests)[0].reshape(count, -1).sum(1)
            if tests
            else None
        )

    converged = best.converged[:count] & best.converged[count:].reshape(count, -1).all(1)
    result = Fit(
        choices,
        labels,
        codes,
        parameters,
        coordinates,
        uncertainty,
        -best.values[:count],
        converged,
        held_out,
        precision,
    )
    if doubts := result.doubts():
        warnings.warn(" ".join(doubts), RuntimeWarning, stacklevel=2)
    return result


def free_parameters(learner: Learner, tremble: Any, choices: Choices, free: Any, grouped: bool) -> Parameters:
    """The free fields of the pair of the learner and its tremble, named as the learner names them."""
    for leaf in fields.leaves(learner, type(learner).__name__):
        if leaf.batch:
            raise ValueError(
                f"fit takes one learner, but {leaf.path} has batch shape {leaf.batch}: for groups, use by="
            )
    names = None if free is None else as_names(free)
    own_tremble = any(leaf.path == "tremble" for leaf in fields.leaves(learner))
    trembles = names is not None and "tremble" in names and not own_tremble
    tremble = as_tremble(_FIRST_TREMBLE if trembles and tremble is None else tremble)
    if tremble is not None and tremble.ndim:
        raise ValueError(f"tremble must be one number, got shape {tremble.shape}")
    learner = starting.with_neutral_vectors(learner, names or (), choices)
    chosen = Parameters.of(
        learner, names and [name for name in names if name != "tremble" or own_tremble], required=not trembles
    )
    if len(chosen.values) > MOST_PARAMETERS:
        raise ValueError(
            f"fit estimates at most {MOST_PARAMETERS} numbers, got {len(chosen.values):,}: "
            "for more, give minus jl.log_likelihood to jl.tune"
        )
    shared = {own.path for own in fields.declared_leaves(learner) if own.declaration and own.declaration.shared}
    if grouped and (unbatched := sorted(shared & {own.name for own in chosen.free})):
        raise ValueError(f"{unbatched[0]} is declared shared, so it cannot have a value for each group")
    return chosen.followed_by(tremble, "tremble" if trembles else None, "unit")


def _folds(choices: Choices, group: np.ndarray, folds: Any) -> list[np.ndarray]:
    """Deals a group's clusters out at random, the same way in every fit."""
    folds, (distinct, codes) = as_count(folds, "folds", least=2), np.unique(choices.cluster[group], return_inverse=True)
    if len(distinct) < folds:
        raise ValueError(
            f"folds={folds} needs as many clusters in each group, got {len(distinct)}. "
            "To hold out later rounds instead, use choices.split."
        )
    dealt = np.random.default_rng(0).permutation(len(distinct))[codes] % folds
    return [group[dealt == fold] for fold in range(folds)]


def _uncertainty(
    surface: Surface,
    parameters: Parameters,
    coordinates: Coordinates,
    choices: Choices,
    groups: Sequence[np.ndarray],
    points: np.ndarray,
) -> Uncertainty:
    sizes, subjects = [len(group) for group in groups], np.concatenate(groups)
    each = np.repeat(points, sizes, 0)
    scores = np.nan_to_num(-surface.each(coordinates.values(each), subjects)[1] * coordinates.slopes(each))
    scores = np.split(scores, np.cumsum(sizes)[:-1])
    slopes = np.stack([own.sum(0) for own in scores])
    curvatures = hessians(
        surface.loss(coordinates, groups), points, np.arange(len(groups)), slopes, coordinates.least, coordinates.most
    )
    found = []
    for group, point, curvature, own in zip(groups, points, curvatures, scores, strict=True):
        counted = choices.scored[group].any(1)
        distinct, codes = np.unique(choices.cluster[group][counted], return_inverse=True)
        summed = np.zeros((len(distinct), len(point)))
        np.add.at(summed, codes, own[counted])
        found.append(Uncertainty.at(parameters, coordinates, point, curvature, summed))
    return Uncertainty(*map(np.stack, zip(*found, strict=True)))


def _impossible(parameters: Parameters, choices: Choices) -> ValueError:
    learner, tremble = parameters.tree
    chances = np.take_along_axis(
        np.asarray(predict_choices(learner, choices, tremble)), choices.actions[..., None], -1
    )[..., 0]
    subject, round = np.unravel_index(np.argmax(choices.scored & ~(chances > 0)), chances.shape)
    where = f"choice number {round + 1} of subject {choices.subjects.index[subject]}"
    if np.isnan(chances[subject, round]):
        return ValueError(f"the learner's strategy is not finite at {where}, from every start")
    return ValueError(f"the learner gives no chance to {where}, from every start: add a tremble, fixed or free")
