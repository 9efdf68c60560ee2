"""Two processor instructions that kernels need and Numba lacks, in portable LLVM."""

from typing import Any

import numba
import numba.extending
from llvmlite import ir
from numpy import uint64 as u64

from prep.kernels import inlined

VECTOR = 16  # bytes
_CACHE_LINE = 64


def _shuffle(
    typing: Any, source: Any, start: Any, picks: Any, first: Any, target: Any, at: Any
) -> Any:
    """Copies to `target[at:]` the 16 bytes of `source[start:]` that `picks.flat[first:]` name.

    That is one instruction on x86 and on ARM, which the compiler does not find in a loop.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector, addresses = ir.VectorType(ir.IntType(8), VECTOR), []
        for kind, array, index in zip(signature.args[::2], values[::2], values[1::2], strict=True):
            data = context.make_array(kind)(context, builder, array).data
            addresses.append(builder.bitcast(builder.gep(data, [index]), vector.as_pointer()))
        table, places = (builder.load(address, align=1) for address in addresses[:2])
        result = vector(ir.Undefined)
        for lane in map(ir.IntType(32), range(VECTOR)):
            byte = builder.extract_element(table, builder.extract_element(places, lane))
            result = builder.insert_element(result, byte, lane)
        builder.store(result, addresses[2], align=1)

    return numba.void(source, numba.intp, picks, numba.intp, target, numba.intp), emit


def _prefetch(typing: Any, address: Any) -> Any:
    """Asks for memory that will soon be used, and does not wait for it. Any address is safe."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", fnty=kind)
        builder.call(prefetch, [builder.inttoptr(values[0], pointer), flag(0), flag(3), flag(1)])

    return numba.void(numba.uintp), emit


shuffle: Any = numba.extending.intrinsic(_shuffle)
prefetch: Any = numba.extending.intrinsic(_prefetch)


@inlined
def prefetch_row(plane: Any, y: int, first: Any, end: Any) -> None:
    for x in range(first, end + u64(_CACHE_LINE - 1), u64(_CACHE_LINE)):
        prefetch(plane.ctypes.data + u64(y * plane.strides[0]) + x)
