"""The built-in learning rules, one to a file."""

from jaxlearn.learners.hedge import Hedge
from jaxlearn.learners.regret_matching import RegretMatching
from jaxlearn.learners.smooth_fictitious_play import SmoothFictitiousPlay

__all__ = ["Hedge", "RegretMatching", "SmoothFictitiousPlay"]
