"""Chooses the verb, for the layers that work with either."""

from typing import Any

from jaxlearn.verbs.execute import Call
from jaxlearn.verbs.flow import prepare_flow
from jaxlearn.verbs.play import prepare_play


def prepare(environment: Any, learners: Any, rounds: Any, duration: Any, **options: Any) -> Call:
    """The call of `flow` if there is a duration, and otherwise that of `play`."""
    if rounds is not None and duration is not None:
        raise TypeError("give either rounds, for play, or duration=, for flow")
    if duration is None:
        return prepare_play(environment, learners, rounds, **options)
    return prepare_flow(environment, learners, duration, **options)
