"""Statistics of a run, for `play(..., measures={"name": measure})`."""

from jaxlearn.core.measure import Mean
from jaxlearn.measures.absorption import Absorption
from jaxlearn.measures.behavior import Action, Average, JointPlay, WeightedAverage
from jaxlearn.measures.earnings import InternalRegret, Payoff, Regret, SwapRegret, WeightedRegret
from jaxlearn.measures.equilibrium import NashGap

__all__ = [
    "Absorption",
    "Action",
    "Average",
    "InternalRegret",
    "JointPlay",
    "Mean",
    "NashGap",
    "Payoff",
    "Regret",
    "SwapRegret",
    "WeightedAverage",
    "WeightedRegret",
]
