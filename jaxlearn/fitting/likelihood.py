"""What a given learner says about recorded choices: how likely they are, what it predicts, what it would choose."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Array, Float

from jaxlearn.core.draws import as_key, as_key_data
from jaxlearn.core.learner import NO_KEY, NO_OUTCOMES, Learner
from jaxlearn.core.values import as_array
from jaxlearn.engine.door import run_batch
from jaxlearn.engine.packing import Batch
from jaxlearn.engine.tasks import Wishes
from jaxlearn.fitting.choices import Choices
from jaxlearn.fitting.replay import Record, Replay


def log_likelihood(learner: Learner, choices: Choices, tremble: Any = None) -> Float[Array, "*batch subjects"]:
    """The log probability of each subject's choices. It works under `jit` and `grad`.

        >>> choices = jl.Choices(actions=[0, 0], payoffs=[[1.0, 0.0], [1.0, 0.0]])
        >>> round(math.exp(jl.log_likelihood(jl.Hedge(math.log(3)), choices)[0]), 4)
        0.375

    The subjects are the last batch axis, so a learner with one value for each gives each its own.
    `tremble` is the share of choices that are made uniformly at random.
    """
    return _replay(learner, choices, tremble, detailed=False)[0]


def predict_choices(
    learner: Learner, choices: Choices, tremble: Any = None
) -> Float[Array, "*batch subjects rounds K"]:
    """The probability of each action in each round, given the subject's earlier rounds."""
    return _replay(learner, choices, tremble, detailed=True)[1][0]


def simulate_choices(learner: Learner, choices: Choices, key: Array, tremble: Any = None) -> Choices:
    """The choices that `learner` would make in each subject's place, against the same recorded payoffs."""
    drawn = np.asarray(_replay(learner, choices, tremble, detailed=True, key=as_key(key))[1][1])
    if drawn.shape != choices.actions.shape:
        raise ValueError(
            f"the learner and the key must have at most one value for each subject, got batch {drawn.shape[:-1]}"
        )
    simulated = copy.copy(choices)
    simulated.actions = drawn
    return simulated


@contextlib.contextmanager
def explaining() -> Iterator[None]:
    """Rewords, for recorded choices, the errors of a learner that reads what they cannot give."""
    try:
        yield
    except ValueError as error:
        if NO_KEY in str(error):
            raise ValueError(
                "this learner makes random draws of its own, which the choices do not record, so their likelihood is "
                "unknown. In place of a limited memory, fit jl.beliefs.Recursive, which is its mean."
            ) from None
        if NO_OUTCOMES in str(error):
            raise ValueError(
                "this learner tracks outcomes, so its choices need utility= and outcomes=, or a game"
            ) from None
        raise


def as_tremble(tremble: Any) -> Array | None:
    return None if tremble is None else as_array(tremble, "tremble", "unit")


def _replay(learner: Learner, choices: Choices, tremble: Any, detailed: bool, key: Array | None = None) -> Any:
    with explaining():
        replays = Batch.of(
            Replay(learner, Record.of(choices, learner), as_tremble(tremble), as_key_data(key), detailed)
        )
        return run_batch(replays if key is None else replays.with_keys("key"), Wishes())[0]
