"""Named grids of runs, and their files."""
