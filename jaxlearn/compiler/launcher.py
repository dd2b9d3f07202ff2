"""The native code around a block of runs: threads that share out the blocks, and a handler for XLA to call.

A launch is described by one table of 64-bit words. After the entries below come the batch's shape, and the addresses of
the arguments, the results and the scratch memory.
"""

from jaxlearn.compiler.ir import INT32, INT64, POINTER, UINT8, Cell, Code, Unsupported, Value, where
from jaxlearn.compiler.nests import ALIGNMENT

STOP = 0  # Set by the caller to abandon the launch. Every loop reads it, so it has a cache line to itself.
NEXT_RUN = 16
NEXT_THREAD = 17
THREADS = 18
SHAPE = 19

MOST_THREADS = 1024
# A block that could need more stack than this runs only on threads of its own, and not on the caller's.
_BORROWED_STACK = 2**17
_SPARE_STACK = 2**20

# The bits that flush subnormal numbers to zero, as XLA does. A processor is many times slower on such numbers.
_X86_FLAGS = 0x9FC0  # With every exception masked, and rounding to nearest.
_ARM_FLAGS = 1 << 24

# Offsets in the structures of XLA's `c_api.h`, in 64-bit words. Its ABI only ever adds to their ends.
_FRAME_EXTENSION = 1
_FRAME_ARGUMENTS = 9
_FRAME_RESULTS = 14
_BUFFER_DATA = 3
_EXTENSION_TYPE = 1
_EXTENSION_METADATA = 3
_METADATA_TYPE = 1
_FFI_VERSION = (0, 3)


def word(table: Value, index: Value | int) -> Value:
    """The address of a word of a table or a structure."""
    return table.code.address(table, index, INT64)


def count_runs(table: Value, rank: int) -> Value:
    runs = table.code.constant(1, INT64)
    for axis in range(rank):
        runs *= table.code.load(word(table, SHAPE + axis), INT64)
    return runs


def define_worker(module: dict[str, str], triple: str, lanes: int, rank: int, arrays: int, scratch_bytes: int) -> None:
    """`work` calls `block` until no runs are left, and leaves the thread's floating-point flags as they were."""
    code = Code(module)
    table = Value(code, "%table", POINTER)

    def take(index: int, amount: int) -> Value:
        return code.emit(f"atomicrmw add {word(table, index).typed}, i64 {amount} monotonic", INT64)

    start = code.load(word(table, SHAPE + rank + arrays), POINTER)
    misalignment = -start.cast("ptrtoint", INT64) & (ALIGNMENT - 1)
    scratch = code.address(start, misalignment + take(NEXT_THREAD, 1) * scratch_bytes, UINT8)
    flags = _exchange_flags(code, triple, None)
    runs = count_runs(table, rank)
    with code.forever() as end:
        first = take(NEXT_RUN, lanes)
        stop = code.emit(f"load volatile i64, {word(table, STOP).typed}", INT64)
        code.jump_if((first >= runs) | stop.ne(0), end)
        code.call("block", None, table, scratch, first)
    _exchange_flags(code, triple, flags)
    code.do("ret ptr null")
    code.define("work", "internal ptr @work(ptr %table) noinline")


def _exchange_flags(code: Code, triple: str, flags: list[Value] | None) -> list[Value]:
    """Sets the floating-point control and status, by default to the kernel's own, and returns what they were."""
    if triple.startswith("x86_64"):
        slot = code.reserve("i32")
        code.call("llvm.x86.sse.stmxcsr", None, slot)
        before = code.load(slot, INT32)
        code.store(slot, flags[0] if flags else code.constant(_X86_FLAGS, INT32))
        code.call("llvm.x86.sse.ldmxcsr", None, slot)
        return [before]
    if triple.startswith(("aarch64", "arm64")):
        control, status = (code.call(f"llvm.aarch64.get.{name}", INT64) for name in ("fpcr", "fpsr"))
        for name, value in zip(("fpcr", "fpsr"), flags or (control.like(_ARM_FLAGS), status), strict=True):
            code.call(f"llvm.aarch64.set.{name}", None, value)
        return [control, status]
    raise Unsupported(f"the processor is {triple}")


def define_launch(module: dict[str, str], rank: int, stack_bytes: int) -> None:
    """`launch` runs `work` on the table's number of threads, or on as many as the system grants."""
    code = Code(module)
    table = Value(code, "%table", POINTER)
    borrows = stack_bytes <= _BORROWED_STACK
    handles = code.reserve(f"[{MOST_THREADS} x i64]")
    attributes = code.reserve("[16 x i64]")
    code.call("pthread_attr_init", INT32, attributes)
    stack = code.constant(stack_bytes + -stack_bytes % _SPARE_STACK + _SPARE_STACK, INT64)
    code.call("pthread_attr_setstacksize", INT32, attributes, stack)

    started = Cell(code.constant(0, INT64))
    runs = count_runs(table, rank)
    enough = code.label()
    with code.loop(code.load(word(table, THREADS), INT64) - int(borrows)):
        # A short job is over before every core could have a thread.
        taken = code.emit(f"load atomic i64, {word(table, NEXT_RUN).typed} monotonic, align 8", INT64)
        code.jump_if(taken >= runs, enough)
        work = Value(code, "@work", POINTER)
        error = code.call("pthread_create", INT32, word(handles, started.get()), attributes, work, table)
        started.set(where(error.eq(0), started.get() + 1, started.get()))
    code.arrive(enough)
    with code.when(started.get().eq(0) | borrows):
        code.call("work", POINTER, table)
    with code.loop(started.get()) as thread:
        code.call("pthread_join", INT32, code.load(word(handles, thread), INT64), Value(code, "null", POINTER))
    code.call("pthread_attr_destroy", INT32, attributes)
    code.do("ret void")
    code.define("launch", "void @launch(ptr %table) noinline")


def define_handler(module: dict[str, str], rank: int, arguments: int, results: int) -> None:
    """`handle` is a handler for `jax.ffi`.

    Its first operand holds the number of threads and the batch's shape, and its last result is the scratch memory.
    """
    code = Code(module)
    frame = Value(code, "%frame", POINTER)

    def follow(structure: Value, index: Value | int) -> Value:
        return code.load(word(structure, index), POINTER)

    extension = follow(frame, _FRAME_EXTENSION)
    with (
        code.when(extension.cast("ptrtoint", INT64).ne(0)),
        code.when(code.load(word(extension, _EXTENSION_TYPE), INT32).eq(_METADATA_TYPE)),
    ):
        # XLA asks which version of its interface the handler was written for, and for its traits: none.
        metadata = follow(extension, _EXTENSION_METADATA)
        code.store(word(metadata, 3), code.vector(_FFI_VERSION, INT32))
        code.store(word(metadata, 4), code.constant(0, INT32))
        code.do("ret ptr null\nunreached:")

    table = code.reserve(f"[{SHAPE + rank + arguments + results + 1} x i64]")
    for index in (STOP, NEXT_RUN, NEXT_THREAD):
        code.store(word(table, index), code.constant(0, INT64))
    operands = follow(frame, _FRAME_ARGUMENTS)
    sizes = follow(follow(operands, 0), _BUFFER_DATA)
    for index in range(1 + rank):
        code.store(word(table, THREADS + index), code.load(code.address(sizes, index, INT32), INT32).astype(INT64))
    with code.loop(arguments) as index:
        code.store(word(table, index + (SHAPE + rank)), follow(follow(operands, index + 1), _BUFFER_DATA))
    with code.loop(results + 1) as index:
        address = follow(follow(follow(frame, _FRAME_RESULTS), index), _BUFFER_DATA)
        code.store(word(table, index + (SHAPE + rank + arguments)), address)
    code.call("launch", None, table)
    code.do("ret ptr null")
    code.define("handle", "ptr @handle(ptr %frame)")
