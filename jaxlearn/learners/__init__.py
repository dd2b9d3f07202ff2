"""The built-in learning rules, one to a file."""

from jaxlearn.learners.bandit import Bandit, Exp3
from jaxlearn.learners.fictitious_play import FictitiousPlay
from jaxlearn.learners.hedge import Hedge
from jaxlearn.learners.internal_hedge import InternalHedge
from jaxlearn.learners.potential import Potential
from jaxlearn.learners.regret_matching import RegretMatching
from jaxlearn.learners.restarting import Restarting
from jaxlearn.learners.smooth_fictitious_play import SmoothFictitiousPlay
from jaxlearn.learners.sticky_play import StickyPlay

__all__ = [
    "Bandit",
    "Exp3",
    "FictitiousPlay",
    "Hedge",
    "InternalHedge",
    "Potential",
    "RegretMatching",
    "Restarting",
    "SmoothFictitiousPlay",
    "StickyPlay",
]
