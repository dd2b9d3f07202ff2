"""Runs any function of one run over a batch. `door.run_batch` is the way in."""
