"""Moves the fields of learners and games within their domains, to minimize something."""
