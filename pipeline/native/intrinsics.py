"""Machine operations that numba does not offer, written in LLVM's IR so that they compile for any processor."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numba.core.cgutils
import numba.extending
from llvmlite import ir

from pipeline.native.kernels import Array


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
"""In a kernel, does `target[new_row] = source[row]` in one move. Numba would copy a record byte by byte."""

LANES = 8


def _count_below(_context: Any, words: Any, start: Any, bound: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        data = context.make_array(words)(context, builder, arguments[0]).data
        word, mask = ir.IntType(64), ir.IntType(LANES)
        vector = ir.VectorType(word, LANES)
        lanes = builder.load(builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer()), align=8)
        bounds = _in_every_lane(builder, arguments[2])
        return builder.zext(builder.ctpop(builder.bitcast(builder.icmp_signed("<", lanes, bounds), mask)), word)

    return numba.int64(words, numba.int64, numba.int64), generate


count_below = cast(Callable[[Array, int, int], int], numba.extending.intrinsic(_count_below))
"""In a kernel, counts how many of `words[start : start + LANES]` are less than a bound, in one comparison."""


def _holds_value(_context: Any, words: Any, _start: Any, _value: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array, (_, start, value) = context.make_array(words)(context, builder, arguments[0]), arguments
        vector, flags = ir.VectorType(ir.IntType(64), LANES), ir.VectorType(ir.IntType(1), LANES)
        left = builder.sub(builder.extract_value(array.shape, 0), start)
        within = builder.icmp_signed("<", vector(list(range(LANES))), _in_every_lane(builder, left))
        address = builder.bitcast(builder.gep(array.data, [start]), vector.as_pointer())
        load_type = ir.FunctionType(vector, [address.type, ir.IntType(32), flags, vector])
        load = numba.core.cgutils.get_or_insert_function(builder.module, load_type, f"llvm.masked.load.v{LANES}i64.p0")
        lanes = builder.call(load, [address, ir.IntType(32)(8), within, vector(None)])
        differences = builder.and_(builder.xor(lanes, _in_every_lane(builder, value)), vector([0xFFFFFFFF] * LANES))
        equal = builder.and_(builder.icmp_signed("==", differences, vector(None)), within)
        return builder.icmp_unsigned("!=", builder.bitcast(equal, ir.IntType(LANES)), ir.IntType(LANES)(0))

    return numba.boolean(words, numba.int64, numba.int64), generate


holds_value = cast(Callable[[Array, int, int], bool], numba.extending.intrinsic(_holds_value))
"""In a kernel, tests whether any of `words[start : start + LANES]` equals a value in its low 32 bits. It does not read
past the end of `words`."""


def _in_every_lane(builder: Any, word: Any) -> Any:
    first = builder.insert_element(ir.VectorType(word.type, LANES)(ir.Undefined), word, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))
