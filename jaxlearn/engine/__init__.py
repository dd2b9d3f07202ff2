"""Batching, layout, randomness and recording: all that stands behind `play` and `online`."""
