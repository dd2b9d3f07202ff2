"""Learners at work outside games: combining forecasts, and inside optax."""
