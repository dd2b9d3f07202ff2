"""Ways to answer a belief, for `jl.FictitiousPlay`."""

from jaxlearn.responses.regularizers import Entropy, LogBarrier, Regularizer, Tsallis
from jaxlearn.responses.rules import Best, Logit, Response, Smoothed

__all__ = ["Best", "Entropy", "LogBarrier", "Logit", "Regularizer", "Response", "Smoothed", "Tsallis"]
