"""Theorem 3: in a game with a ψU-strict equilibrium, sticky play is absorbed in some strict equilibrium."""

import jax
import numpy as np
from _report import COLORS, Report

import jaxlearn as jl

PSI, GAMES, ROUNDS = 0.3, 2048, 100_000
END = {"end": jl.measures.Absorption()}


def strict_games(actions):
    """Random games with payoffs in [-1, 1] that have a ψ-strict equilibrium."""
    games = jl.Game(*(2 * array - 1 for array in jl.games.random(jax.random.key(0), actions, 4 * GAMES).payoffs))
    (kept,) = np.nonzero(np.asarray(jl.analysis.strict_equilibria(games, PSI)).reshape(4 * GAMES, -1).any(1))
    return jl.Game(*(array[kept[:GAMES]] for array in games.payoffs))


def choices(games, end):
    """Among games with two ψ-strict equilibria, in which play ended at one of them: how often at the better one."""
    strict = np.asarray(jl.analysis.strict_equilibria(games, PSI)).reshape(GAMES, -1)
    chosen = np.ravel_multi_index(np.asarray(end.profile).T, games.actions, mode="clip")
    contested = np.asarray(end.absorbed) & (strict.sum(1) == 2) & strict[np.arange(GAMES), chosen]
    # An action's payoff against uniform play decides risk dominance in a 2×2 game.
    players = range(len(games.actions))
    safety = sum(array.mean([1 + j for j in players if j != i], keepdims=True) for i, array in enumerate(games.payoffs))
    scores = {"safer": safety, "richer": sum(games.payoffs)}
    best = {name: np.where(strict, np.reshape(score, (GAMES, -1)), -np.inf).argmax(1) for name, score in scores.items()}
    return {
        "games with two": contested.sum(),
        **{name: (index == chosen)[contested].mean() for name, index in best.items()},
    }


report = Report(f"Sticky play in {GAMES:,} random games with a {PSI}-strict equilibrium", panels=2)
over_time, selection = report.axes
rows, sound = [], True
for color, actions in zip(COLORS, [(3, 3), (2, 2, 2)], strict=False):
    games, name = strict_games(actions), "×".join(map(str, actions))
    derived = jl.StickyPlay.from_theorem(1.0, PSI, 1.0, actions=actions[0], outcomes=np.prod(actions[1:]))
    brief = jl.StickyPlay(jl.beliefs.LimitedMemory(4, 0.5), derived.temperature, derived.slack)
    for style, learner in [("-", brief), ("--", derived)]:
        end = jl.play_until(
            lambda run: run.measures["end"].absorbed, games, learner, ROUNDS, key=jax.random.key(1), measures=END
        ).measures["end"]
        times, label = np.where(end.absorbed, end.round, np.inf), f"{name}, M = {learner.memory.size}"
        at_strict = jl.analysis.strict_equilibria(games)[np.arange(GAMES), *end.profile.T]
        sound &= bool((at_strict | ~end.absorbed).all())
        shares = {f"by {t:,}": (times <= t).mean() for t in (100, 1000, 10_000, ROUNDS)}
        rows.append({"games": label, "temperature": float(learner.temperature), **shares, **choices(games, end)})
        grid = np.geomspace(1, ROUNDS, 200)
        over_time.semilogx(grid, (times[:, None] <= grid).mean(0), style, color=color, label=label)
over_time.set(xlabel="round", ylabel="share absorbed", ylim=(0, 1.02))
over_time.legend(loc="lower right", fontsize=9)
for offset, color, name, label in [
    (-0.2, COLORS[2], "safer", "better against uniform play"),
    (0.2, COLORS[3], "richer", "higher total payoff"),
]:
    selection.bar(np.arange(4) + offset, [row[name] for row in rows], 0.4, color=color, label=label)
selection.axhline(0.5, color="0.3", linestyle=":")
selection.set_xticks(range(4), [row["games"].replace(", ", "\n") for row in rows])
selection.set(title="Which of two equilibria is chosen", ylabel="share of games", ylim=(0, 1.2))
selection.legend(loc="upper left", fontsize=9)

report.table(rows)
report.claim(sound, "every absorbed run is at a strict equilibrium")
report.claim(
    all(row[f"by {ROUNDS:,}"] > 0.95 for row in rows[::2]), "with a short memory, over 95% of the games are absorbed"
)
report.claim(
    all(row[f"by {ROUNDS:,}"] > max(row["by 10,000"], 0.75) for row in rows),
    "with the theorem's longer memory most are, and the share is still rising",
)
report.claim(
    all(row["safer"] > 0.6 for row in rows), "the equilibrium that does better against uniform play is favored"
)
report.finish()
