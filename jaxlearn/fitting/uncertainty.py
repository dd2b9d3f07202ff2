"""What the likelihood around an estimate says about it: its errors, and whether the data identify it at all."""

from typing import NamedTuple

import numpy as np
from scipy import special

from jaxlearn.optimize.coordinates import Coordinates
from jaxlearn.optimize.parameters import Parameters

# Along a flatter direction, changing a parameter twentyfold costs less than 0.005 of log-likelihood.
_FLAT = 1e-3
_INVOLVED = 1e-4


class Uncertainty(NamedTuple):
    """Each array has an axis of groups first, and then one or two of parameters.

    Attributes:
        points: The estimates, in coordinates.
        covariance: Theirs, with the parameters that are on an edge held there.
        push: For a parameter on an edge, how fast the log-likelihood falls as it leaves.
        stiffness: And its curvature there, with the other parameters following.
        clusters: How many clusters the errors come from, or 0 if they come from the Hessian alone.
    """

    points: np.ndarray
    covariance: np.ndarray
    on_edge: np.ndarray
    identified: np.ndarray
    push: np.ndarray
    stiffness: np.ndarray
    clusters: np.ndarray

    @staticmethod
    def at(
        parameters: Parameters, coordinates: Coordinates, point: np.ndarray, hessian: np.ndarray, scores: np.ndarray
    ) -> "Uncertainty":
        """For one group, from the Hessian of minus its log-likelihood and each cluster's gradient of that."""
        fixed = coordinates.least == coordinates.most
        for row in parameters.rows(lambda domain: domain.totals):
            # Only the ratios of weights matter.
            fixed[row[np.argmax(point[row])]] = True
        on_edge = np.logical_or(*coordinates.edges(point)) & ~fixed
        inside = ~on_edge & ~fixed
        sizes, axes = np.linalg.eigh(np.where(np.outer(inside, inside), hessian, np.eye(len(point))))
        flat = sizes < max(_FLAT, 1e-9 * sizes.max())
        inverse = (axes[:, ~flat] / sizes[~flat]) @ axes[:, ~flat].T * np.outer(inside, inside)
        push, stiffness = np.abs(scores.sum(0)), np.diag(hessian - hessian @ inverse @ hessian)
        runaway = inside & ((point <= coordinates.least) | (point >= coordinates.most))
        identified = (
            np.where(on_edge, push + np.abs(stiffness) > _FLAT / 100, (axes[:, flat] ** 2).sum(1) < _INVOLVED)
            & ~runaway
        )
        for row in parameters.rows(lambda domain: domain.totals):
            identified[row] = identified[row].all()
        # With no more clusters than parameters, the sandwich would be singular.
        clusters = len(scores) if len(scores) > inside.sum() and len(scores) > 1 else 0
        covariance = inverse @ scores.T @ scores @ inverse * clusters / (clusters - 1) if clusters else inverse
        return Uncertainty(point, covariance, on_edge, identified, push, stiffness, np.array(clusters))

    def covariance_of_values(self, parameters: Parameters, coordinates: Coordinates) -> np.ndarray:
        """The covariance of the fields' own values, by the delta method. Weights must sum to 1."""
        values = coordinates.values(self.points)
        jacobian = coordinates.slopes(self.points)[:, :, None] * np.eye(values.shape[1])
        for row in parameters.rows(lambda domain: domain.totals):
            jacobian[:, row] -= values[:, row, None] * jacobian[:, row].sum(1, keepdims=True)
        return jacobian @ self.covariance @ jacobian.mT

    def quantile(self, level: float) -> np.ndarray:
        """How many standard errors an interval reaches to each side: Student's, where the errors are clustered."""
        tail = (1 + level) / 2
        return np.where(
            self.clusters > 0, special.stdtrit(np.maximum(self.clusters - 1, 1), tail), special.ndtri(tail)
        )[:, None]

    def intervals(self, coordinates: Coordinates, level: float) -> tuple[np.ndarray, np.ndarray]:
        """Symmetric in the coordinates. From an edge, as far as the likelihood ratio test allows to second order."""
        reach = self.quantile(level) * np.sqrt(np.maximum(np.diagonal(self.covariance, axis1=1, axis2=2), 0))
        ends = [
            coordinates.values(np.clip(self.points + side * reach, coordinates.least, coordinates.most))
            for side in (-1, 1)
        ]
        # The likelihood is closer to a parabola in the values than in coordinates, which bend most at an edge.
        slopes, drop = np.abs(coordinates.slopes(self.points)), special.ndtri((1 + level) / 2) ** 2
        bend = np.where(coordinates.bounds == 2, np.abs(np.tanh(self.points / 2)), 1)
        stiffness = np.maximum(self.stiffness - bend * self.push, 0)
        with np.errstate(divide="ignore"):
            inward = np.where(self.on_edge, slopes * drop / (self.push + np.sqrt(self.push**2 + stiffness * drop)), 0)
        low = np.maximum(np.minimum(*ends) - inward, coordinates.low)
        high = np.minimum(np.maximum(*ends) + inward, coordinates.high)
        return np.where(self.identified, low, coordinates.low), np.where(self.identified, high, coordinates.high)
