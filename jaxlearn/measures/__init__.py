"""Statistics of a run, for `play(..., measures={"name": measure})`."""

from jaxlearn.core.measure import Mean
from jaxlearn.measures.behavior import Action, Average, JointPlay
from jaxlearn.measures.earnings import Payoff, Regret

__all__ = ["Action", "Average", "JointPlay", "Mean", "Payoff", "Regret"]
