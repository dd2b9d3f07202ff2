"""A kernel stays within its memory and its stack, and leaves the process as it was.

What could kill the process runs in another: this file, as a script that is given the name of a function.
"""

import ctypes
import ctypes.util
import math
import mmap
import os
import platform
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiled import build, compiled
from jax import lax

from jaxlearn.compiler import machine

LIBC = ctypes.CDLL(None)
NO_ACCESS = 0


def exit_code(function):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])}
    command = [sys.executable, __file__, function.__name__]
    return subprocess.run(command, env=environment, timeout=120, check=False).returncode


def guarded(shape, dtype, at_end):
    """An array that ends, or else begins, at a long stretch of pages that cannot be touched."""
    guard = 256 * mmap.PAGESIZE
    size = math.prod(shape) * dtype.itemsize
    room = size + -size % mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, guard + room + guard), np.uint8)
    for start in (0, guard + room):
        assert not LIBC.mprotect(ctypes.c_void_p(pages.ctypes.data + start), ctypes.c_size_t(guard), NO_ACCESS)
    start = guard + room - size if at_end else guard
    pages[start : start + size] = 0xA5  # Nothing may count on zeros.
    return pages[start : start + size].view(dtype).reshape(shape)


def run_guarded(kernel, arrays, runs, at_end):
    copies = [guarded(array.shape, array.dtype, at_end) for array in arrays]
    for copy, array in zip(copies, arrays, strict=True):
        copy[...] = array
    results = kernel.run(copies, (runs,), 1, allocate=lambda shape, dtype: guarded(shape, dtype, at_end))
    for copy, array in zip(copies, arrays, strict=True):
        np.testing.assert_array_equal(copy, array)
    return results


def reaching(x, places):
    """Touches both ends of its arrays, in vectors that overhang them, and at any index."""
    first, second = places[:2]
    rows = lax.scan(lambda total, row: (total + row, total @ x.T), x[-1], x)[1]
    return (
        [x + 1, x[::-1, ::-1], x.T, x[:, ::2], x[-1, -3:], x > 0, x.astype(np.int8), x.sum(0), x.max(1), rows],
        [x[places], x[:, places], x[places, places[::-1]], x.at[places].get(mode="fill", fill_value=1)],
        [x.at[places, places].add(1, mode=mode) for mode in ("clip", "promise_in_bounds")],
        lax.dynamic_update_slice(x, lax.dynamic_slice(x, (first, second), (2, 3)), (second, first)),
        lax.switch(first, [lambda: x.at[second].set(0), lambda: -x]),
    )


def stay_in_bounds(shapes):
    generator = np.random.default_rng(0)
    for shape in shapes:
        x = generator.integers(-9, 10, (7, *shape)).astype(np.float32)
        places = generator.choice(np.int32([0, -1, *shape, 1000, -1000, 2**31 - 1, -(2**31), 2**30]), (7, 7))
        reference = jax.jit(jax.vmap(reaching))
        for lanes, shared in [(1, ()), (4, ()), (16, (0,)), (4, (1,))]:
            given = [array[0] if number in shared else array for number, array in enumerate((x, places))]
            expected = reference(np.broadcast_to(given[0], x.shape), np.broadcast_to(given[1], places.shape))
            kernel, arrays, runs, _ = build(reaching, *given, shared=shared, lanes=lanes)
            for at_end in (False, True):
                results = run_guarded(kernel, arrays, runs, at_end)
                for result, wanted in zip(results, jax.tree.leaves(expected), strict=True):
                    np.testing.assert_array_equal(result, wanted)


def stay_in_bounds_of_large_arrays():
    stay_in_bounds([(35, 33)])


def stay_in_bounds_of_small_arrays():
    stay_in_bounds([(2, 3), (3, 5), (17, 3)])


def overrun():
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    kernel, arrays, runs, _ = build(lambda x: x + 1, np.zeros((3, 1), np.float32), lanes=1)
    run_guarded(kernel, [arrays[0][:-1]], runs, at_end=True)


def test_no_access_is_out_of_bounds():
    assert exit_code(stay_in_bounds_of_large_arrays) == 0


@pytest.mark.slow
def test_no_access_to_small_arrays_is_out_of_bounds():
    assert exit_code(stay_in_bounds_of_small_arrays) == 0


@pytest.mark.slow
def test_the_guard_catches_one_number_too_many():
    assert -exit_code(overrun) in (signal.SIGSEGV, signal.SIGBUS)


@pytest.mark.parametrize("lanes", [1, 4])
def test_offsets_beyond_32_bits(lanes):
    table = np.zeros((5, 2**30), np.uint8)
    columns = np.int32([3, 2**30 - 1, 7, 2**29, 2**30 - 2])
    rows = np.arange(5, dtype=np.int32)
    table[rows, columns] = expected = np.uint8([11, 12, 13, 14, 15])
    by_run = compiled(lambda row, column: row[column], table, columns, lanes=lanes)
    shared = compiled(lambda table, row, column: table[row, column], table, rows, columns, shared=[0], lanes=lanes)
    np.testing.assert_array_equal([by_run, shared], [expected, expected])


def on_a_small_stack(function, x, lanes):
    kernel, arrays, runs, _ = build(function, x, lanes=lanes)
    kernel.library  # noqa: B018 -- LLVM needs a large stack of its own.
    threading.stack_size(2**18)
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(kernel.run, arrays, (runs,), 1).result()


def spare_the_stack():
    def huge_state(x):
        return lax.fori_loop(0, 3, lambda _, state: state[::-1] + 1, jnp.full(2**20, x)).max()

    def many_at_once(x):
        """Every power is needed again after the last, so that LLVM has to keep them all on the stack."""
        powers = [x]
        for _ in range(1200):
            powers.append(powers[-1] * x + 1)
        total = x
        for power in reversed(powers):
            total = total * x ^ power
        return total

    x = np.arange(3, dtype=np.int32)
    np.testing.assert_array_equal(on_a_small_stack(huge_state, x, 4), [x + 3])
    np.testing.assert_array_equal(on_a_small_stack(many_at_once, x, 64), [many_at_once(x)])


@pytest.mark.slow
def test_no_stack_overflows():
    assert exit_code(spare_the_stack) == 0


CHAINS = {
    "formulas": (lambda x: lax.add(x, np.int32(1)), lambda x: x + 1201),
    "views": (lambda x: lax.rev(x, [0]), lambda x: x[::-1]),
    "updates": (lambda x: lax.dynamic_update_slice(x, np.int32([7]), [0]), lambda x: [7, *x[1:]]),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_may_be_longer_than_the_recursion_limit(name):
    step, outcome = CHAINS[name]

    def chain(x):
        for _ in range(1201):
            x = step(x)
        return x

    x = np.arange(20, dtype=np.int32)
    np.testing.assert_array_equal(compiled(chain, x[None], lanes=1), [outcome(x)])


@pytest.mark.skipif(platform.machine() not in ("x86_64", "aarch64", "arm64"), reason="the flags' values are unknown")
def test_the_callers_floating_point_flags_are_kept():
    library = ctypes.CDLL(ctypes.util.find_library("m"))
    upward = 0x800 if platform.machine() == "x86_64" else 0x400000
    division_by_zero = 4 if platform.machine() == "x86_64" else 2
    tiny = np.float32([2.0**-100])
    kernel, arrays, runs, _ = build(lambda x: (x + 1, x * 2.0**-40, 1 / (x - x)), tiny)
    kernel.run(arrays, (runs,), 1)
    library.feclearexcept(division_by_zero)
    library.fesetround(upward)
    try:
        results = kernel.run(arrays, (runs,), 1)
        raised = library.fetestexcept(division_by_zero)
        rounded = tiny + np.float32(1)
    finally:
        library.fesetround(0)
    assert not raised
    assert rounded > 1
    assert (tiny * np.float32(2.0**-40)).view(np.int32) > 0
    np.testing.assert_array_equal(results, [[1], [0], [np.inf]])


def test_threads_compile_and_launch_at_once():
    x = np.arange(2000, dtype=np.int32).reshape(100, 20)
    ready = threading.Barrier(6)

    def work(number):
        ready.wait()
        # Pairs of threads have the same kernel.
        kernel, arrays, runs, _ = build(lambda x: lax.fori_loop(0, 20, lambda _, x: x[::-1] + number // 2, x), x)
        return [kernel.run(arrays, (runs,), 2)[0] for _ in range(10)]

    with ThreadPoolExecutor(6) as pool:
        for number, results in enumerate(pool.map(work, range(6))):
            np.testing.assert_array_equal(results, [x + 20 * (number // 2)] * 10)


@pytest.mark.parametrize("threads", [1, 3])
def test_xla_calls_a_kernel(threads):
    def function(x, unused, scale):
        return x * scale + np.arange(20, dtype=np.float32), (x > 30).any(), x[:0]

    x = np.arange(37 * 20, dtype=np.float32).reshape(37, 20)
    kernel, _, runs, _ = build(function, x, x, np.float32(2), shared=[2], lanes=4)
    actual = jax.jit(lambda x: kernel.call([x + 1, x, x[0, 2]], (runs,), threads))(x)
    for result, wanted in zip(actual, jax.vmap(function, (0, 0, None))(x + 1, x, 2.0), strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


def stop_an_endless_loop():
    def watch(finished):
        raise KeyboardInterrupt

    for lanes in (1, 4):
        kernel, arrays, runs, _ = build(lambda x: lax.while_loop(lambda x: x > 0, jnp.sqrt, x), np.ones(9), lanes=lanes)
        with pytest.raises(KeyboardInterrupt):
            kernel.run(arrays, (runs,), 2, watch=watch)


@pytest.mark.slow
def test_a_watcher_that_raises_stops_an_endless_loop():
    assert exit_code(stop_an_endless_loop) == 0


@pytest.fixture
def cache(tmp_path):
    before = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    yield tmp_path / "kernels"
    jax.config.update("jax_compilation_cache_dir", before)


def test_a_damaged_file_in_the_cache_is_replaced(cache, monkeypatch):
    def run_afresh():
        machine.load.cache_clear()
        np.testing.assert_array_equal(compiled(lambda x: x * 3, np.int32([1, 2])), [3, 6])

    run_afresh()
    (path,) = cache.iterdir()
    sound = path.read_bytes()
    for damaged in (b"", sound[:20], sound[: len(sound) // 2], sound[:100] + bytes(len(sound) - 100)):
        path.write_bytes(damaged)
        run_afresh()
        assert path.read_bytes() == sound
    monkeypatch.delattr(machine, "compile_object")
    run_afresh()


@pytest.mark.parametrize("lanes", [1, 8])
def test_a_table_is_updated_in_place(lanes):
    def learn(state):
        def turn(carry):
            count, state, table = carry
            row = table[state]
            table = lax.cond(state % 3 > 0, lambda: table.at[state].set(row + count), lambda: table)
            return count + 1, (state * 7 + row[0].astype(np.int32) + 1) % 3375, table.at[state, 1].add(1)

        def episode(_, carry):
            return lax.while_loop(lambda carry: carry[0] < 3 + carry[1] % 5, turn, (0, *carry))[1:]

        return lax.fori_loop(0, 30, episode, (state, jnp.zeros((3375, 15))))[1].sum(0)

    states = np.arange(5, dtype=np.int32)
    kernel, arrays, runs, _ = build(learn, states, lanes=lanes)
    table_bytes = 3375 * 15 * 4 * lanes
    assert table_bytes < kernel.scratch_bytes < 1.2 * table_bytes
    np.testing.assert_array_equal(kernel.run(arrays, (runs,), 1)[0], jax.vmap(learn)(states))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
