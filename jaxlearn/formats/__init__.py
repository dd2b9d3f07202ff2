"""Reads and writes files: games and tables."""
