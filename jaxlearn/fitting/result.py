"""What `fit` returns."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxlearn.core.learner import Learner
from jaxlearn.core.values import as_array
from jaxlearn.fitting.choices import Choices
from jaxlearn.fitting.likelihood import log_likelihood, predict_choices
from jaxlearn.fitting.uncertainty import Uncertainty
from jaxlearn.optimize.coordinates import Coordinates
from jaxlearn.optimize.parameters import Parameters
from jaxlearn.reports import estimates


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """Estimates and their uncertainty. The dicts are by field name. With `by=`, results lead with an axis of groups.

    Attributes:
        choices: The data.
        groups: The groups' labels, or `None` for a pooled fit.
    """

    choices: Choices
    groups: pd.Index | None
    _codes: np.ndarray
    _parameters: Parameters
    _coordinates: Coordinates
    _uncertainty: Uncertainty
    _log_likelihood: np.ndarray
    _converged: np.ndarray
    _held_out: np.ndarray | None
    _precision: np.dtype

    @property
    def learner(self) -> Learner:
        """The learner at the estimates."""
        return self._model(self._grouped(self._values))[0]

    @property
    def tremble(self) -> Any:
        """The tremble, estimated or fixed, or `None`."""
        return self._model(self._grouped(self._values))[1]

    @property
    def estimates(self) -> dict[str, Any]:
        return self._named(self._values)

    @property
    def standard_errors(self) -> dict[str, Any]:
        """Clustered where a group has more clusters than parameters. NaN on an edge, infinite if not identified."""
        errors = np.sqrt(np.maximum(np.diagonal(self._covariance, axis1=1, axis2=2), 0))
        return self._named(
            np.where(self._uncertainty.identified, np.where(self._uncertainty.on_edge, np.nan, errors), np.inf)
        )

    @property
    def covariance(self) -> np.ndarray:
        """That of the estimates, in the order of `to_pandas`, with NaN for those that have no standard error."""
        regular = self._uncertainty.identified & ~self._uncertainty.on_edge
        return self._grouped(np.where(regular[:, :, None] & regular[:, None, :], self._covariance, np.nan))

    @property
    def on_edge(self) -> dict[str, Any]:
        """Whether each estimate is on a bound of its domain."""
        return self._named(self._uncertainty.on_edge)

    @property
    def identified(self) -> dict[str, Any]:
        """False where the likelihood is flat, in the parameter alone or together with others, or rises without end."""
        return self._named(self._uncertainty.identified)

    @property
    def converged(self) -> Any:
        return self._grouped(self._converged)

    @property
    def clusters(self) -> Any:
        """The number of clusters behind the errors, or 0 where they come from the Hessian alone."""
        return self._grouped(self._uncertainty.clusters)

    @property
    def log_likelihood(self) -> Any:
        return self._grouped(self._log_likelihood)

    @property
    def held_out(self) -> Any:
        """With `folds=`, the log-likelihood of every cluster under estimates made without it; otherwise `None`."""
        return None if self._held_out is None else self._grouped(self._held_out)

    @property
    def observations(self) -> Any:
        """The number of choices."""
        return self._grouped(np.bincount(self._codes, self.choices.scored.sum(1)).astype(int))

    @property
    def parameters(self) -> int:
        """The number of free numbers in each group."""
        return len(self._parameters.values) - len(
            self._parameters.rows(lambda domain: domain.totals or domain.relative)
        )

    @property
    def aic(self) -> Any:
        return 2 * self.parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> Any:
        """With the number of choices as the sample size."""
        return self.parameters * np.log(np.maximum(self.observations, 1)) - 2 * self.log_likelihood

    def intervals(self, level: float = 0.95) -> dict[str, tuple[Any, Any]]:
        """Confidence intervals, as pairs of ends within each domain."""
        level = float(as_array(level, "level", "(0, 1)"))
        low, high = self._uncertainty.intervals(self._coordinates, level)
        reach = self._uncertainty.quantile(level) * np.sqrt(np.abs(np.diagonal(self._covariance, axis1=1, axis2=2)))
        for own in self._parameters.free:
            if own.domain.totals is not None:
                # Shares move together, so the coordinates' own intervals do not carry over.
                regular = self._uncertainty.identified & ~self._uncertainty.on_edge
                low[:, own.entries] = np.where(regular, np.maximum(self._values - reach, 0), 0)[:, own.entries]
                high[:, own.entries] = np.minimum(np.where(regular, self._values + reach, high), 1)[:, own.entries]
        return dict(
            zip(self.estimates, zip(self._named(low).values(), self._named(high).values(), strict=True), strict=True)
        )

    def score(self, choices: Choices) -> float:
        """The log-likelihood of other choices at the estimates. With groups, they must be by the same subjects."""
        with jax.enable_x64(True):
            learner, tremble = self._model_for(choices, np.dtype(float))
            return float(np.sum(np.asarray(log_likelihood(learner, choices, tremble))))

    def predict(self, choices: Choices | None = None) -> np.ndarray:
        """Each action's probability given the subject's earlier rounds, `(subjects, T, K)`, with NaN where masked."""
        choices = self.choices if choices is None else choices
        learner, tremble = self._model_for(choices, self._precision)
        return np.where(choices.mask[..., None], predict_choices(learner, choices, tremble), np.nan)

    def to_pandas(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each group and free number: its estimate, standard error, interval and flags."""
        ends = self.intervals(level)
        columns = {
            "estimate": self.estimates,
            "standard_error": self.standard_errors,
            "low": {name: pair[0] for name, pair in ends.items()},
            "high": {name: pair[1] for name, pair in ends.items()},
            "on_edge": self.on_edge,
            "identified": self.identified,
        }
        count = len(self._converged)
        names = [
            own.name + (str(list(place)) if place else "")
            for own in self._parameters.free
            for place in np.ndindex(own.shape)
        ]
        table = pd.DataFrame({"parameter": names * count})
        for title, arrays in columns.items():
            table[title] = np.concatenate([np.reshape(array, (count, -1)) for array in arrays.values()], 1).ravel()
        table["converged"] = np.repeat(self._converged, len(names))
        table["log_likelihood"] = np.repeat(self._log_likelihood, len(names))
        if self.groups is None:
            return table.set_index("parameter")
        return table.set_index(self.groups.repeat(len(names))).set_index("parameter", append=True)

    def doubts(self) -> list[str]:
        """Sentences on what should not be trusted. Groups' unidentified parameters are left to `identified`."""
        doubts = []
        if failed := int(np.sum(~self._converged)):
            where = "" if self.groups is None else f" in {failed:,} of {len(self.groups):,} groups"
            doubts.append(f"The search has not converged{where}: try other first values, or more starts or iterations.")
        if self.groups is None and (flat := [name for name, own in self.identified.items() if not np.all(own)]):
            doubts.append(f"These data do not identify {', '.join(flat)}: other values fit as well or better.")
        return doubts

    def __repr__(self) -> str:
        return estimates.describe(self)

    @functools.cached_property
    def _values(self) -> np.ndarray:
        return self._parameters.normalized(self._coordinates.values(self._uncertainty.points))

    @functools.cached_property
    def _covariance(self) -> np.ndarray:
        return self._uncertainty.covariance_of_values(self._parameters, self._coordinates)

    def _grouped(self, array: np.ndarray) -> Any:
        return array if self.groups is not None else array[0] if array.ndim > 1 else array[0].item()

    def _named(self, array: np.ndarray) -> dict[str, Any]:
        return {name: self._grouped(own) for name, own in self._parameters.split(array).items()}

    def _model(self, values: np.ndarray, precision: np.dtype | None = None) -> tuple[Learner, Any]:
        with jax.enable_x64((precision := precision or self._precision) == np.float64):
            return self._parameters.fill(jnp.asarray(values, precision))

    def _model_for(self, choices: Choices, precision: np.dtype) -> tuple[Learner, Any]:
        if self.groups is None:
            return self._model(self._values[0], precision)
        if not choices.subjects.index.equals(self.choices.subjects.index):
            raise ValueError("a fit by groups can score only its own subjects, such as their later rounds")
        return self._model(self._values[self._codes], precision)
