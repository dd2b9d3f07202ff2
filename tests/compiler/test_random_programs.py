"""Random programs give exactly what `jax.vmap` gives. Their numbers are all whole, so no order of terms matters."""

import math
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiled import compiled
from jax import lax

RUNS = 11
LENGTHS = (1, 2, 3, 4, 5, 6, 8, 10, 17, 33)


class Writer:
    """Traces random steps on a pool of arrays. They have few shapes, so that they often meet and share memory."""

    def __init__(self, seed, pool, shapes, depth):
        self.random = random.Random(seed)
        self.pool = list(pool)
        self.shapes = shapes
        self.depth = depth
        self.dtype = pool[0].dtype
        self.differentiable = self.dtype.kind == "f"

    def write(self, count):
        steps = [self.arithmetic, self.update, self.scatter] * 2
        steps += [self.view, self.view, self.read, self.gather, self.reduce, self.product, self.join, self.constant]
        if self.depth:
            steps += [self.scan, self.branch, self.branch, self.scan if self.differentiable else self.loop] * 2
        # With only some kinds of step, those that go wrong together meet more often.
        steps = self.random.sample(steps, self.random.choice([4, 8, len(steps)]))
        for _ in range(count):
            self.pool += self.random.choice(steps)()
        return self

    def inner(self):
        """Returns a function that writes a body, the same each time that JAX traces it."""
        seed = self.random.random()
        count = self.random.randint(0, 5)
        captured = [self.pick() for _ in range(self.random.randint(1, 2))]
        return lambda *arrays: type(self)(seed, [*captured, *arrays], self.shapes, self.depth - 1).write(count)

    def pick(self, pool=None):
        pool = pool or self.pool
        return self.random.choice(pool[-3:] if self.random.random() < 0.6 else pool)

    def shaped(self, shape):
        matches = [array for array in self.pool if array.shape == shape]
        if matches and self.random.random() < 0.9:
            return self.pick(matches)
        array = self.pick()
        if self.random.random() < 0.5:
            return jnp.resize(array, shape)
        return self.number() + jnp.arange(math.prod(shape), dtype=self.dtype).reshape(shape) % 5

    def some(self):
        return self.shaped(self.random.choice(self.shapes))

    def with_axis(self):
        array = jnp.atleast_1d(self.pick())
        return array, self.random.randrange(array.ndim)

    def number(self):
        array = self.pick()
        return array[tuple(self.random.randrange(size) for size in array.shape)]

    def index(self, length):
        """A position that may be a little out of range."""
        if self.random.random() < 0.2:
            return self.random.randrange(length)
        return self.number().astype(np.int32) % (length + 2) - 1

    def small(self, array):
        """Integers may wrap, but floats have to stay exact."""
        return array - lax.stop_gradient(5 * jnp.round(array / 5)) if self.differentiable else array

    def constant(self):
        shape = self.random.choice(self.shapes)
        if self.random.random() < 0.5:
            return [jnp.full(shape, 2, self.dtype)]
        numbers = np.random.default_rng(self.random.randrange(100)).integers(-3, 4, shape)
        return [jnp.asarray(numbers.astype(self.dtype))]

    def arithmetic(self):
        left = self.pick()
        right = self.shaped(left.shape) if self.random.random() < 0.7 else self.number()
        operations = [jnp.add, jnp.subtract, lambda x, y: x * y + 1, lambda x, y: jnp.where(x > y, x - 1, y * 3)]
        return [self.small(self.random.choice(operations)(left, right))]

    def view(self):
        array, axis = self.with_axis()
        start = self.random.randrange(array.shape[axis])
        views = [
            lambda: array.T,
            lambda: jnp.flip(array, axis),
            lambda: array.reshape(array.shape[::-1]),
            lambda: array.reshape(-1),
            lambda: lax.slice_in_dim(array, start, None, self.random.randint(1, 2), axis),
            lambda: jnp.broadcast_to(lax.slice_in_dim(array, start, start + 1, 1, axis), array.shape),
        ]
        return [self.random.choice(views)()]

    def join(self):
        array, axis = self.with_axis()
        if self.random.random() < 0.5:
            return [jnp.roll(array, self.random.randint(1, 3), axis)]
        shift = self.random.randint(-1, 1)
        padding = [(shift, -shift, 0) if own == axis else (0, 0, 0) for own in range(array.ndim)]
        return [lax.pad(array, lax.stop_gradient(self.number()), padding)]

    def window(self, array):
        sizes = tuple(self.random.choice([1, size, self.random.randint(1, size)]) for size in array.shape)
        return sizes, [jnp.int32(self.index(size)) for size in array.shape]

    def read(self):
        array = self.pick()
        sizes, corner = self.window(array)
        return [lax.dynamic_slice(array, corner, sizes)]

    def update(self):
        array = self.pick()
        sizes, corner = self.window(array)
        return [lax.dynamic_update_slice(array, self.shaped(sizes), corner)]

    def gather(self):
        array, axis = self.with_axis()
        shape = (self.random.choice(LENGTHS[:-1]),) if self.random.random() < 0.5 else array.shape
        indices = self.shaped(shape).astype(np.int32) % (array.shape[axis] + 1)
        take = jnp.take_along_axis if shape == array.shape else jnp.take
        return [take(array, indices, axis, mode=self.random.choice(["clip", "fill"]), fill_value=3)]

    def scatter(self):
        array, axis = self.with_axis()
        index = self.index(array.shape[axis])
        method = self.random.choice(["set", "add"])
        if method == "add" and self.random.random() < 0.5:
            index = self.shaped((self.random.choice([2, 5, 17]),)).astype(np.int32) % (array.shape[axis] + 1)
        place = (slice(None),) * axis + (index,)
        updates = self.shaped((*array.shape[:axis], *np.shape(index), *array.shape[axis + 1 :]))
        return [self.small(getattr(array.at[place], method)(updates, mode=self.random.choice(["clip", "drop"])))]

    def reduce(self):
        array, axis = self.with_axis()
        reduction = jnp.sum if self.differentiable else self.random.choice([jnp.sum, jnp.max, jnp.min])
        return [self.small(reduction(array, self.random.choice([axis, axis, None])))]

    def product(self):
        array, axis = self.with_axis()
        length = array.shape[axis]
        other = self.shaped(self.random.choice([(length,), (length, self.random.choice(LENGTHS[:-1]))]))
        return [self.small(jnp.tensordot(array, other, (axis, 0)))] if array.ndim < 3 else []

    def carry(self):
        return [self.pick() if self.random.random() < 0.5 else self.some() for _ in range(self.random.randint(1, 3))]

    def scan(self):
        length = self.random.choice([1, 2, 3, 5, 17])
        first = self.carry()
        rows = [self.shaped((length, *self.random.choice(self.shapes)[:1])) for _ in range(self.random.randint(0, 2))]
        body = self.inner()

        def turn(carry, row):
            writer = body(*row, *carry)
            return [writer.shaped(array.shape) for array in carry], writer.number() + writer.some()

        if self.differentiable and self.random.random() < 0.5:
            turn = jax.checkpoint(turn)
        rows.append(jnp.arange(length, dtype=self.dtype))
        last, stack = lax.scan(turn, first, rows, reverse=self.random.random() < 0.3)
        return [stack[self.random.randrange(length)] if stack.ndim > 2 else stack, *last]

    def loop(self):
        limit = self.index(4)
        body = self.inner()
        test = self.inner() if self.random.random() < 0.3 else None

        def goes_on(state):
            count, carry = state
            return (count < limit) & (test(*carry).number() % 4 > 0) if test else count < limit

        def turn(state):
            count, carry = state
            writer = body(count, *carry)
            return count + 1, [writer.shaped(array.shape) for array in carry]

        count, last = lax.while_loop(goes_on, turn, (jnp.int32(0), self.carry()))
        return [count, *last]

    def branch(self):
        operands = self.carry()

        def arm(body):
            def run(*arrays):
                writer = body(*arrays)
                return [writer.shaped(array.shape) for array in arrays]

            return run

        arms = [arm(self.inner()) for _ in range(self.random.randint(2, 3))]
        return lax.switch(self.index(len(arms)), arms, *operands)


class Churner(Writer):
    """Keeps only a few arrays of one shape, so that most steps are the last to read one and may take its memory."""

    def write(self, count):
        steps = [self.arithmetic, self.update, self.scatter, self.scatter, self.view]
        if self.depth:
            steps += [self.scan, self.branch, self.branch, self.branch if self.differentiable else self.loop]
        for _ in range(min(count, self.depth + 2)):
            self.pool = [*self.arrays(), *self.random.choice(steps)()][-4:]
        return self

    def arrays(self):
        return [array for array in self.pool if array.shape == self.shapes[0]]

    def pick(self, pool=None):
        return self.random.choice((pool or self.arrays())[-3:])

    def view(self):
        array = self.pick()
        return [self.random.choice([array.T, array[::-1], array.reshape(1, -1).reshape(array.shape)])]


def check(kind, seed, dtype):
    """Compares one program in several layouts. With floats, it is the gradient of the program."""
    choices = random.Random(seed)
    rows, columns = (choices.choice(LENGTHS) for _ in range(2))
    shapes = [(), (rows,), (columns,), (rows, columns), (columns, rows), (rows, rows), (2, rows, 3)]
    shapes = (choices.sample(shapes, choices.randint(1, 3)) * 3)[:3]
    if kind is Churner:
        shapes = [choices.choice([(6,), (18,), (35,), (5, 5), (6, 6)])] * 3

    def program(*arrays):
        writer = kind(seed, [*arrays[:2], *(array + 1 for array in arrays[2:])], shapes, depth=3).write(7)
        return [*writer.pool[-3:], writer.pick(), writer.random.choice(writer.pool)]

    def gradient(*arrays):
        return jax.value_and_grad(lambda own: sum(result.sum() for result in program(*own)))(arrays)

    function = gradient if np.dtype(dtype).kind == "f" else program
    reference = jax.jit(jax.vmap(function))
    generator = np.random.default_rng(seed)
    arrays = [generator.integers(-9, 10, (RUNS, *shape)).astype(dtype) for shape in (*shapes, shapes[0])]
    some = choices.sample(range(4), choices.randint(1, 3))
    for lanes, shared in [(1, ()), (choices.choice([4, 8, 16]), ()), (choices.choice([4, 8]), some)]:
        given = [array[0] if number in shared else array for number, array in enumerate(arrays)]
        expected = reference(*(np.broadcast_to(own, array.shape) for own, array in zip(given, arrays, strict=True)))
        actual = compiled(function, *given, shared=shared, lanes=lanes)
        for result, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
            np.testing.assert_array_equal(result, wanted, f"{lanes=}, {shared=}", strict=True)


@pytest.mark.parametrize("kind", [Writer, Churner])
@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 10))])
def test_random_program(kind, seed):
    check(kind, seed, np.int32)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Writer, Churner])
@pytest.mark.parametrize("seed", range(2))
def test_gradient_of_random_program(kind, seed, float64):
    check(kind, seed, np.float64)
