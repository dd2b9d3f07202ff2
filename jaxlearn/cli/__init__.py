"""The `jaxlearn` command."""
