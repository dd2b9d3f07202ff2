"""A faster `jax.vmap`: the jaxpr of a function of one run becomes one LLVM function, with a SIMD lane for each run."""
