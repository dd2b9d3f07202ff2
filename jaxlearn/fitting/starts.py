"""Where a fit's searches begin: at the scale of the data, whatever their unit."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxlearn.core import fields
from jaxlearn.core.learner import Learner
from jaxlearn.core.values import as_array, find_domain
from jaxlearn.fitting.choices import Choices
from jaxlearn.fitting.surface import Surface
from jaxlearn.optimize.coordinates import Coordinates
from jaxlearn.optimize.parameters import Parameters, matches
from jaxlearn.optimize.trust_region import Evaluate

_SCOUTS = 256
_CANDIDATES = 8


def with_neutral_vectors(learner: Learner, free: Sequence[str], choices: Choices) -> Learner:
    """Gives free priors that are `None` equal weights, and other such vectors zeros."""
    sizes = {
        "actions": choices.payoffs.shape[-1],
        "outcomes": choices.utility is not None and choices.utility.shape[-1],
    }

    def visit(node: Any, path: str) -> Any:
        if not isinstance(node, eqx.Module):
            return node
        filled = jax.tree.map(lambda leaf: leaf, node)
        for field in dataclasses.fields(node):
            value, declaration, name = getattr(node, field.name), fields.declaration_of(field), f"{path}{field.name}"
            if value is None and declaration and declaration.shape in [(axis,) for axis in sizes if sizes[axis]]:
                domain = find_domain(declaration.domain)
                if any(matches(own, name) and name.endswith(own) for own in free) and (
                    domain.totals or domain.relative
                ):
                    size = sizes[declaration.shape[0]]  # pyright: ignore
                    value = as_array(np.full(size, 1 / size if domain.totals else 0), name)
            vars(filled)[field.name] = value if field.metadata.get("static") else visit(value, f"{name}.")
        return filled

    return visit(learner, "")


def payoff_unit(choices: Choices) -> float:
    """The typical gap between the payoffs of a round's actions."""
    return float(np.ptp(choices.payoffs[choices.mask], axis=-1).mean()) or 1.0


def rescaled(parameters: Parameters, surface: Surface, choices: Choices) -> Parameters:
    """Multiplies fields such as a rate by powers of 10, one at a time, while that makes the data much likelier."""
    values, decades = parameters.values, abs(math.log10(payoff_unit(choices)))
    scouts = np.unique(np.linspace(0, len(choices.mask) - 1, _SCOUTS).astype(int))
    scalable = [own for own in parameters.free if own.domain.interval == (0, np.inf) and own.domain.totals is None]
    for _ in scalable:
        candidates = [(0, values)]
        for own in scalable:
            base = values[own.entries] if values[own.entries].any() else 1.0
            reach = math.ceil(decades + abs(math.log10(np.max(base)))) + 2
            for power in range(-reach, reach + 1):
                candidates.append((abs(power), values.copy()))
                candidates[-1][1][own.entries] = base * 10.0**power
        points = np.stack([point for _, point in sorted(candidates, key=lambda pair: pair[0])])
        totals = np.nan_to_num(surface.summed(points, [scouts] * len(points))[0], nan=-np.inf, neginf=-np.inf)
        # Of the scales that do about as well, the nearest is the least likely to lie on a plateau.
        if not (best := np.argmax(totals >= totals.max() - 1)):
            break
        values = points[best]
    return parameters._replace(values=values)


def coordinates_for(parameters: Parameters, choices: Choices) -> Coordinates:
    """Pins the first entry of each vector whose level means nothing."""
    coordinates = Coordinates.around(parameters, payoff_unit(choices))
    start, least, most = coordinates.of(parameters.values), coordinates.least.copy(), coordinates.most.copy()
    for row in parameters.rows(lambda domain: domain.relative):
        least[row[0]] = most[row[0]] = start[row[0]]
    return coordinates._replace(least=least, most=most)


def promising(loss: Evaluate, samples: int, coordinates: Coordinates, values: np.ndarray, count: int) -> np.ndarray:
    """`count` points for each sample: that of `values`, and the best of each of `count - 1` sets of candidates.

    The candidates form a Latin hypercube, over the bounded domains and around `values` in the others.
    """
    first, total = coordinates.of(values), _CANDIDATES * (count - 1)
    starts = np.tile(first, (samples, count, 1))
    if total:
        shares = (np.random.default_rng(0).permuted(np.tile(np.arange(total), (len(first), 1)), axis=1).T + 0.5) / total
        points = np.where(coordinates.bounds == 2, 2 * np.log(shares / (1 - shares)), first + 5 * (shares - 0.5))
        points = np.clip(points, coordinates.least, coordinates.most)
        losses = loss(np.tile(points, (samples, 1)), np.repeat(np.arange(samples), total))[0]
        best = np.nan_to_num(losses, nan=np.inf).reshape(samples, count - 1, _CANDIDATES).argmin(-1)
        starts[:, 1:] = points[best + _CANDIDATES * np.arange(count - 1)]
    return starts
