"""For numba: sixteen floats as one value, which LLVM keeps in the processor's vector registers."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 16
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)


class _Lanes(types.Type):
    pass


_LANES = _Lanes("Lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR.as_pointer())


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """From a contiguous float32 array, as if it were flat. Like `store`, it checks no bounds."""
    return _LANES(array, types.intp), lambda *call: call[1].load(_address(*call), align=4)


@intrinsic
def store(_: Any, array: Any, start: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, _LANES), build


@intrinsic
def prefetch(_: Any, array: Any, start: Any) -> Any:
    """Ask for what `load` will read soon. Beyond the array, this is harmless."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, flags = _address(context, builder, signature, arguments), [*map(ir.IntType(32), (0, 2, 1))]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in (address, *flags)])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [address, *flags])

    return types.void(array, types.intp), build


@intrinsic
def repeated(_: Any, number: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))

    return _LANES(types.float32), build


def _define(function: Callable, instruction: Callable[[Any, Any, Any], Any]) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return _LANES(_LANES, _LANES), lambda context, builder, signature, pair: instruction(builder, *pair)

    @overload(function, strict=False)
    def on_lanes(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if left == right == _LANES else None


_define(operator.add, lambda builder, *pair: builder.fadd(*pair, flags=["contract"]))
_define(operator.sub, lambda builder, *pair: builder.fsub(*pair, flags=["contract"]))
_define(operator.mul, lambda builder, *pair: builder.fmul(*pair, flags=["contract"]))
_define(max, lambda builder, *pair: builder.select(builder.fcmp_ordered(">", *pair), *pair))
