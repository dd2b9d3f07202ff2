"""What one run does, in plain JAX with no batch axis."""
