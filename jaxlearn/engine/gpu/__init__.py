"""The fused GPU kernel, which keeps each small game in registers for all its rounds."""
