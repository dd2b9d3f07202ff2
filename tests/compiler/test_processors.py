"""Kernels are right with each width of vector, and compile for the processors that the host is not."""

import ctypes
import functools
import struct

import jax
import jax.numpy as jnp
import llvmlite.binding as llvm
import numpy as np
import pytest
from compiled import build, compiled
from jax import lax

from jaxlearn.compiler import machine
from jaxlearn.compiler.machine import Processor

X86_FEATURES = {
    64: "+avx2,+fma,+avx512f,+avx512vl,+avx512bw,+avx512dq",
    32: "+avx2,+fma",
    16: "+sse2",
}
LINUX_ARM = Processor("aarch64-unknown-linux-gnu", "generic", "+neon")
MACOS_ARM = Processor("arm64-apple-darwin", "apple-m1", "+neon")

THREADS = {f"pthread_{name}" for name in ("attr_init", "attr_setstacksize", "attr_destroy", "create", "join")}
C_LIBRARY = {"memcpy", "memmove", "memset", "bzero", "fmodf"}


def function(matrix, x, place):
    """Has a part for each thing that processors do differently: masks, gathers, rounding, NaN and wide integers."""

    def turn(state):
        count, x = state
        return count + 1, lax.cond(x[count] > 0, lambda: x.at[place].add(count), lambda: (matrix @ x) % 7)

    count, last = lax.while_loop(lambda state: state[0] < place % 5, turn, (0, x))
    few = x[:3] / 2
    rounded = [jnp.floor(few), jnp.round(few), lax.round(few), jnp.maximum(few, few / few), (few * 2e9).astype(int)]
    bits = jax.random.bits(jax.random.key(place), (5,))
    exact = [count, last, matrix[place], x[bits % 40], (x > 0).astype(np.int8).sum(), lax.clz(bits), bits // (bits % 3)]
    return [*exact, *rounded], [jnp.exp(few), jnp.log1p(abs(few)), jnp.tanh(few)]


def arguments():
    generator = np.random.default_rng(0)
    matrix = generator.integers(-9, 10, (37, 37)).astype(np.float32)
    return matrix, matrix[:19] + 1, generator.integers(-5, 45, 19).astype(np.int32)


@functools.cache
def expected():
    return jax.jit(jax.vmap(function, (None, 0, 0)))(*arguments())


@pytest.mark.parametrize("lanes", [1, None])
@pytest.mark.parametrize("vector_bytes", X86_FEATURES)
def test_each_width_of_x86(vector_bytes, lanes):
    host = machine.host()
    features = X86_FEATURES[vector_bytes]
    if not set(features.split(",")) <= set(host.features.split(",")):
        pytest.skip("the host cannot run it")
    processor = Processor(host.triple, "x86-64", features)
    assert processor.vector_bytes == vector_bytes
    exact, close = compiled(function, *arguments(), shared=[0], lanes=lanes, processor=processor)
    for result, wanted in zip(exact, expected()[0], strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)
    np.testing.assert_allclose(close, expected()[1], rtol=1e-6)


def read_elf(content):
    """Returns an object file's machine and the symbols that it leaves undefined."""
    assert content[:5] == b"\x7fELF\x02"
    sections = {own.name(): own.data() for own in llvm.ObjectFileRef.from_data(content).sections()}
    symbols = struct.iter_unpack("<IBBHQQ", sections[b".symtab"])
    names = [sections[b".strtab"][name:] for name, _, _, section, _, _ in symbols if name and not section]
    return struct.unpack_from("<H", content, 18)[0], {ctypes.string_at(name).decode() for name in names}


def read_mach_o(content):
    magic, architecture = struct.unpack_from("<II", content)
    assert magic == 0xFEEDFACF
    symbol_table = 2
    place = 32
    while struct.unpack_from("<I", content, place)[0] != symbol_table:
        place += struct.unpack_from("<I", content, place + 4)[0]
    start, count, strings = struct.unpack_from("<III", content, place + 8)
    symbols = struct.iter_unpack("<IBBHQ", content[start : start + 16 * count])
    names = [content[strings + name :] for name, _, section, _, _ in symbols if not section]
    return architecture, {ctypes.string_at(name).decode().removeprefix("_") for name in names}


@pytest.mark.parametrize("lanes", [1, None])
@pytest.mark.parametrize(
    ("processor", "read", "architecture"),
    [(LINUX_ARM, read_elf, 183), (MACOS_ARM, read_mach_o, 0x0100000C)],
    ids=["linux", "macos"],
)
def test_arm_code_needs_only_the_c_library(processor, read, architecture, lanes):
    kernel, *_ = build(function, *arguments(), shared=[0], lanes=lanes, processor=processor)
    found, undefined = read(machine.compile_object(kernel.source, processor))
    assert found == architecture
    assert THREADS <= undefined <= THREADS | C_LIBRARY
