"""Statistics of a run, for `play(..., measures={"name": measure})`."""

from jaxlearn.core.measure import Mean
from jaxlearn.measures.absorption import Absorption
from jaxlearn.measures.behavior import Action, Average, JointPlay
from jaxlearn.measures.earnings import InternalRegret, Payoff, Regret, WeightedRegret

__all__ = [
    "Absorption",
    "Action",
    "Average",
    "InternalRegret",
    "JointPlay",
    "Mean",
    "Payoff",
    "Regret",
    "WeightedRegret",
]
