"""Shows runs as text, labeled arrays and tables."""
