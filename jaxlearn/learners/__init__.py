"""The built-in learning rules, one to a file."""

from jaxlearn.learners.fictitious_play import FictitiousPlay
from jaxlearn.learners.hedge import Hedge
from jaxlearn.learners.regret_matching import RegretMatching
from jaxlearn.learners.smooth_fictitious_play import SmoothFictitiousPlay
from jaxlearn.learners.sticky_play import StickyPlay

__all__ = ["FictitiousPlay", "Hedge", "RegretMatching", "SmoothFictitiousPlay", "StickyPlay"]
