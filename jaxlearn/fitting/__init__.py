"""Estimates learners from recorded choices."""
