"""A batched, differentiable simulator of learning in games."""

from jaxlearn import analysis, beliefs, bounds, games, measures, potentials, responses, schedules
from jaxlearn.checks import check_learner
from jaxlearn.core.environment import Environment, Moves, Observation
from jaxlearn.core.fields import field
from jaxlearn.core.learner import Feedback, Learner, Problem, Setting
from jaxlearn.core.measure import Measure, Round
from jaxlearn.core.sums import Sum
from jaxlearn.discretization import compare_discretization
from jaxlearn.engine.flow import flow
from jaxlearn.engine.online import Online, online
from jaxlearn.engine.play import play
from jaxlearn.engine.run import STATUSES, History, Run, RunFailed
from jaxlearn.engine.until import play_until
from jaxlearn.environments import adversaries
from jaxlearn.environments.game import Game
from jaxlearn.environments.population import Population
from jaxlearn.environments.signal import Signal
from jaxlearn.environments.stream import Stream
from jaxlearn.formats import read_game
from jaxlearn.learners import (
    Bandit,
    Exp3,
    FictitiousPlay,
    Hedge,
    InternalHedge,
    Potential,
    RegretMatching,
    Restarting,
    SmoothFictitiousPlay,
    StickyPlay,
)

__all__ = [
    "STATUSES",
    "Bandit",
    "Environment",
    "Exp3",
    "Feedback",
    "FictitiousPlay",
    "Game",
    "Hedge",
    "History",
    "InternalHedge",
    "Learner",
    "Measure",
    "Moves",
    "Observation",
    "Online",
    "Population",
    "Potential",
    "Problem",
    "RegretMatching",
    "Restarting",
    "Round",
    "Run",
    "RunFailed",
    "Setting",
    "Signal",
    "SmoothFictitiousPlay",
    "StickyPlay",
    "Stream",
    "Sum",
    "adversaries",
    "analysis",
    "beliefs",
    "bounds",
    "check_learner",
    "compare_discretization",
    "field",
    "flow",
    "games",
    "measures",
    "online",
    "play",
    "play_until",
    "potentials",
    "read_game",
    "responses",
    "schedules",
]
