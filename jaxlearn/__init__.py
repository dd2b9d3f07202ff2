"""A batched, differentiable simulator of learning in games."""

from jaxlearn import analysis, beliefs, bounds, games, measures, responses, schedules
from jaxlearn.checks import check_learner
from jaxlearn.core.environment import Environment, Moves, Observation
from jaxlearn.core.fields import field
from jaxlearn.core.learner import Feedback, Learner, Problem
from jaxlearn.core.measure import Measure, Round
from jaxlearn.core.sums import Sum
from jaxlearn.engine.online import Online, online
from jaxlearn.engine.play import play
from jaxlearn.engine.run import History, Run, RunFailed
from jaxlearn.engine.until import play_until
from jaxlearn.environments import adversaries
from jaxlearn.environments.game import Game
from jaxlearn.environments.population import Population
from jaxlearn.environments.stream import Stream
from jaxlearn.formats import read_game
from jaxlearn.learners import FictitiousPlay, Hedge, RegretMatching, SmoothFictitiousPlay, StickyPlay

__all__ = [
    "Environment",
    "Feedback",
    "FictitiousPlay",
    "Game",
    "Hedge",
    "History",
    "Learner",
    "Measure",
    "Moves",
    "Observation",
    "Online",
    "Population",
    "Problem",
    "RegretMatching",
    "Round",
    "Run",
    "RunFailed",
    "SmoothFictitiousPlay",
    "StickyPlay",
    "Stream",
    "Sum",
    "adversaries",
    "analysis",
    "beliefs",
    "bounds",
    "check_learner",
    "field",
    "games",
    "measures",
    "online",
    "play",
    "play_until",
    "read_game",
    "responses",
    "schedules",
]
