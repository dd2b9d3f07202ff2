"""Minimizes many small functions within a box, side by side, so that each call evaluates them all in one batch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Takes points `(n, P)` and which function each is for, and returns the values `(n,)` and gradients `(n, P)`.
Evaluate = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

_GAIN = 1e-7
_NUDGE = 1e-6
_FLAT = 1e-10
_LONGEST_STEP = 4.0
_REVIEW_EVERY, _PATIENCE = 15, 10


class Minima(NamedTuple):
    """For each function, the lowest point found, and whether no step of length 1 promises to gain 1e-7 on it."""

    points: np.ndarray
    values: np.ndarray
    converged: np.ndarray


def minimize(
    evaluate: Evaluate,
    starts: np.ndarray,
    least: np.ndarray,
    most: np.ndarray,
    iterations: int,
    finished: Callable[[int], None],
) -> Minima:
    """A trust-region method, whose Hessians come from differences now and then, and from secants in between.

    `starts` has shape `(functions, starts, P)`, and each function gets the best of its searches. `finished` is told
    how many more searches are done.
    """
    (functions, rivals, size), points = starts.shape, starts.reshape(-1, starts.shape[-1]).copy()
    count, owners = len(points), np.repeat(np.arange(functions), rivals)
    values, slopes = evaluate(points, owners)
    earlier = np.full(count, np.inf)
    running = np.isfinite(values) & np.isfinite(slopes).all(1)
    curvatures, radii = np.zeros((count, size, size)), np.ones(count)
    # `ages` counts the steps since a Hessian was measured.
    stale_age = 2 * size + 2
    ages, converged = np.full(count, stale_age), np.zeros(count, bool)
    for iteration in range(1, iterations + 1):
        if not len(now := np.flatnonzero(running)):
            break
        if len(stale := now[ages[now] >= stale_age]):
            curvatures[stale] = hessians(evaluate, points[stale], owners[stale], slopes[stale], least, most)
            ages[stale] = 0
        point, slope, curvature = points[now], slopes[now], curvatures[now]
        held = ((point <= least) & (slope >= 0)) | ((point >= most) & (slope <= 0))
        unit, step = _step(slope, curvature, held, np.stack([np.ones(len(now)), radii[now]]))
        settled = _gain(slope, curvature, unit) < _GAIN + 1e-13 * np.abs(values[now])

        trial = _within_box(point, step, slope, curvature, held, radii[now], least, most)
        value, new_slope = evaluate(trial, owners[now])
        step, sound = trial - point, np.isfinite(value) & np.isfinite(new_slope).all(1)
        gained, length = np.where(sound, values[now] - value, -np.inf), np.linalg.norm(step, axis=1)
        expected = _gain(slope, curvature, step)
        longer = np.where(gained > 0.5 * expected, np.clip(2 * length, radii[now], _LONGEST_STEP), radii[now])
        # A model that promises nothing, perhaps wrongly, teaches nothing about how far a step may go.
        radii[now] = np.where(settled, radii[now], np.where(gained < 0.1 * expected, length / 4, longer))
        curvatures[now] += _secant_update(curvature, step, np.where(sound[:, None], new_slope - slope, np.nan))
        better = gained > -1e-13 * np.abs(values[now])
        points[now[better]], values[now[better]], slopes[now[better]] = trial[better], value[better], new_slope[better]

        # Only a measured Hessian may say that the search is over.
        measured, stuck = ages[now] == 0, radii[now] < 1e-9
        converged[now], running[now] = settled & measured, ~((settled | stuck) & measured)
        ages[now] = np.where(settled | stuck, stale_age, ages[now] + 1)
        if iteration % _REVIEW_EVERY == 0:
            # A search that at its present pace would never catch up with a finished rival is given up.
            leaders = np.where(converged, values, np.inf).reshape(functions, rivals).min(1)[owners]
            running[now] &= values[now] - _PATIENCE * (earlier[now] - values[now]) < leaders[now]
            earlier = values.copy()
        finished(int(np.sum(~running[now])))

    # Between searches that reach the same depth, one that knows it has converged is preferred, and then the first.
    ranks = (np.nan_to_num(values, nan=np.inf, posinf=np.inf) - 1e-5 * converged).reshape(functions, rivals)
    best = np.arange(functions) * rivals + np.argmax(ranks <= ranks.min(1, keepdims=True) + 1e-6, 1)
    return Minima(points[best], values[best], converged[best])


def hessians(
    evaluate: Evaluate, points: np.ndarray, which: np.ndarray, slopes: np.ndarray, least: np.ndarray, most: np.ndarray
) -> np.ndarray:
    """Differences of exact gradients, taken inside the box. A coordinate that cannot move gets zeros."""
    count, size = points.shape
    nudges = np.where(points + _NUDGE <= most, _NUDGE, -_NUDGE)
    moved = np.clip(points[:, None] + nudges[:, :, None] * np.eye(size), least, most)
    changes = evaluate(moved.reshape(-1, size), np.repeat(which, size))[1].reshape(count, size, size) - slopes[:, None]
    rows = np.nan_to_num(changes / nudges[:, :, None], posinf=0, neginf=0) * (least < most)
    return (rows + rows.mT) / 2


def _step(slopes: np.ndarray, curvatures: np.ndarray, held: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Newton's step in the coordinates that are not held, downhill along every axis, and damped to fit the radius.

    `radii` may have a leading axis, for several steps from each point.
    """
    moving = ~held[:, :, None] & ~held[:, None, :]
    sizes, axes = np.linalg.eigh(np.where(moving, curvatures, np.eye(slopes.shape[1])))
    sizes, parts = np.maximum(np.abs(sizes), _FLAT), np.einsum("nij,ni->nj", axes, np.where(held, 0, slopes))
    for _ in range(6):
        # Newton's method on the reciprocal of the step's length, which is nearly linear in the damping.
        squares = (parts / sizes) ** 2 + 1e-200
        total = squares.sum(-1)
        excess = np.maximum(np.sqrt(total) / np.maximum(radii, 1e-12) - 1, 0)
        sizes = sizes + (excess * total / (squares / sizes).sum(-1))[..., None]
    return np.where(held, 0, -np.einsum("nij,...nj->...ni", axes, parts / sizes))


def _within_box(
    points: np.ndarray,
    step: np.ndarray,
    slopes: np.ndarray,
    curvatures: np.ndarray,
    held: np.ndarray,
    radii: np.ndarray,
    least: np.ndarray,
    most: np.ndarray,
) -> np.ndarray:
    """The next point: `step` is turned along the sides of the box that it starts on, and ends at the first it meets."""
    while (leaving := ((points <= least) & (step < 0)) | ((points >= most) & (step > 0))).any():
        held, rows = held | leaving, leaving.any(1)
        step[rows] = _step(slopes[rows], curvatures[rows], held[rows], radii[rows])
    side = np.where(step > 0, most, least)
    with np.errstate(all="ignore"):
        room = np.where(step == 0, np.inf, (side - points) / step)
    share = np.minimum(room.min(1, keepdims=True), 1)
    return np.where(room <= share, side, np.clip(points + share * step, least, most))


def _gain(slopes: np.ndarray, curvatures: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return -np.sum(steps * (slopes + np.einsum("nij,nj->ni", curvatures, steps) / 2), 1)


def _secant_update(curvatures: np.ndarray, steps: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """The symmetric change of rank one after which a Hessian explains how the gradient changed."""
    with np.errstate(all="ignore"):
        miss = changes - np.einsum("nij,nj->ni", curvatures, steps)
        along = np.sum(miss * steps, 1)
        usable = np.abs(along) > 1e-4 * np.linalg.norm(miss, axis=1) * np.linalg.norm(steps, axis=1)
        return np.where(usable[:, None, None], miss[:, :, None] * miss[:, None, :] / along[:, None, None], 0)
