"""Machine operations that numba has no words for. LLVM finds the nearest on any processor."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numba.extending
from llvmlite import ir

from pipeline.kernels import Array


def _prefetch(_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        row = builder.gep(data, [context.cast(builder, arguments[1], index, numba.int64)])
        address, word = builder.bitcast(row, ir.IntType(8).as_pointer()), ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], function_type)
        for_writing, keep_close, data_cache = word(1), word(3), word(1)
        builder.call(function, [address, for_writing, keep_close, data_cache])
        return context.get_dummy_value()

    return numba.void(array, index), generate


prefetch = cast(Callable[[Array, int], None], numba.extending.intrinsic(_prefetch))
"""In a kernel, starts to load `array[index]` into the processor's cache."""


def _copy_row(_context: Any, source: Any, _row: Any, target: Any, _new_row: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        whole = ir.VectorType(ir.IntType(32), source.dtype.size // 4).as_pointer()
        old, new = (
            builder.bitcast(builder.gep(context.make_array(kind)(context, builder, array).data, [index]), whole)
            for kind, array, index in ((source, *arguments[:2]), (target, *arguments[2:]))
        )
        builder.store(builder.load(old, align=4), new, align=4)
        return context.get_dummy_value()

    return numba.void(source, numba.int64, target, numba.int64), generate


copy_row = cast(Callable[[Array, int, Array, int], None], numba.extending.intrinsic(_copy_row))
"""In a kernel, `target[new_row] = source[row]` in one move, where numba would take a record byte by byte."""

LANES = 8


def _count_below(_context: Any, words: Any, start: Any, bound: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        data = context.make_array(words)(context, builder, arguments[0]).data
        word, mask = ir.IntType(64), ir.IntType(LANES)
        vector = ir.VectorType(word, LANES)
        lanes = builder.load(builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer()), align=8)
        bounds = builder.insert_element(vector(ir.Undefined), arguments[2], ir.IntType(32)(0))
        bounds = builder.shuffle_vector(bounds, bounds, ir.VectorType(ir.IntType(32), LANES)(None))
        return builder.zext(builder.ctpop(builder.bitcast(builder.icmp_signed("<", lanes, bounds), mask)), word)

    return numba.int64(words, numba.int64, numba.int64), generate


count_below = cast(Callable[[Array, int, int], int], numba.extending.intrinsic(_count_below))
"""In a kernel, how many of `words[start : start + LANES]` are less than a bound, all compared at once."""
