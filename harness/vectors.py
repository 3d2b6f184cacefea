"""Vectors of LANES floats for Numba kernels, on any processor.

Numba's own loops keep running sums in memory, and take longer to start than a row of 64 channels takes to add.
A vector stays in registers. It has `+`, `-`, `*`, `/`, `>`, `>=` and `==`, with another vector or a number.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 32
intrinsic: Any = extending.intrinsic  # its type hints count an argument that callers do not pass
_INT32, _FLOAT32 = ir.IntType(32), ir.FloatType()


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), LANES))


def call(code: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Writes a call to one of LLVM's built-in functions."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return code.call(cgutils.get_or_insert_function(code.module, kind, f"llvm.{name}"), arguments)


def spread(code: Any, value: Any, lanes: int = LANES) -> Any:
    """Writes the vector with `value` in every lane."""
    vector = code.insert_element(ir.VectorType(value.type, lanes)(None), value, _INT32(0))
    return code.shuffle_vector(vector, vector, ir.VectorType(_INT32, lanes)(None))


def masked(code: Any, place: Any, count: Any, value: Any = None) -> Any:
    """Writes a load of a vector's first `count` lanes, with zeros in the others; or, given a value, such a store."""
    kind = place.type.pointee
    numbers = ir.VectorType(_INT32, kind.count)(list(range(kind.count)))
    inside = code.icmp_signed("<", numbers, spread(code, code.trunc(count, _INT32), kind.count))
    name = f"v{kind.count}{kind.element.intrinsic_name}.p0"
    if value is None:
        return call(code, f"masked.load.{name}", kind, place, _INT32(1), inside, kind(None))
    return call(code, f"masked.store.{name}", ir.VoidType(), value, place, _INT32(1), inside)


def _floats(*kinds: Any) -> Vector:
    """The type that vectors and numbers are combined in: that of the widest vector."""
    return Vector(types.float64 if Vector(types.float64) in kinds else types.float32)


def _convert(context: Any, code: Any, value: Any, kind: Any, to: Vector) -> Any:
    if not isinstance(kind, Vector):
        return spread(code, context.cast(code, value, kind, to.dtype))
    resize = code.fpext if to.dtype == types.float64 else code.fptrunc
    return value if kind == to else resize(value, context.get_value_type(to))


def _access(context: Any, code: Any, signature: Any, values: Any, stored: Any = None) -> Any:
    """Loads or stores the lanes that lie inside the row. Masks are slow on some processors: only its end has one."""
    kind, array = signature.args[0], context.make_array(signature.args[0])(context, code, values[0])
    parts = zip(cgutils.unpack_tuple(code, values[1]), signature.args[1], strict=True)
    index = [context.cast(code, part, part_type, types.intp) for part, part_type in parts]
    place = cgutils.get_item_pointer(context, code, kind, array, index)
    place = code.bitcast(place, ir.VectorType(context.get_data_type(kind.dtype), LANES).as_pointer())
    count = code.sub(code.extract_value(array.shape, kind.ndim - 1), index[-1])
    loaded = cgutils.alloca_once(code, place.type.pointee)
    with code.if_else(code.icmp_signed(">=", count, count.type(LANES)), likely=True) as (whole, part):
        with whole:
            code.store(code.load(place, align=1), loaded) if stored is None else code.store(stored, place, align=1)
        with part:
            code.store(masked(code, place, count), loaded) if stored is None else masked(code, place, count, stored)
    return code.load(loaded)


def _words(value: int) -> Any:
    return ir.VectorType(_INT32, LANES)([value] * LANES)


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The elements from `index` on, with zeros past the end of the row. uint16 holds bfloat16's bits."""

    def generate(context: Any, code: Any, signature: Any, values: Any) -> Any:
        value, floats = _access(context, code, signature, values), ir.VectorType(_FLOAT32, LANES)
        if array.dtype == types.uint16:
            return code.bitcast(code.shl(code.zext(value, _words(0).type), _words(16)), floats)
        return code.sitofp(value, floats) if array.dtype in types.integer_domain else value

    return _floats(Vector(array.dtype))(array, index), generate


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Writes from `index` on, as far as the row goes. bfloat16 is rounded to the nearest, with ties to even."""

    def generate(context: Any, code: Any, signature: Any, values: Any) -> None:
        value = _convert(context, code, values[2], vector, _floats(Vector(array.dtype)))
        kind = ir.VectorType(context.get_data_type(array.dtype), LANES)
        if array.dtype == types.uint16:
            bits = code.bitcast(value, _words(0).type)
            half = code.add(code.and_(code.lshr(bits, _words(16)), _words(1)), _words(0x7FFF))
            value = code.trunc(code.lshr(code.add(bits, half), _words(16)), kind)
        elif array.dtype in types.integer_domain:
            value = code.fptosi(value, kind)
        _access(context, code, signature, values, value)

    return types.void(array, index, vector), generate


@njit(inline="always")
def add(array: Any, index: Any, vector: Any) -> None:
    """Adds to the elements from `index` on."""
    store(array, index, load(array, index) + vector)


@intrinsic
def full(typing: Any, like: Any, number: Any) -> Any:
    """The vector of `number`, in the type that `load` gives for the array `like`."""
    kind = _floats(Vector(like.dtype))
    return kind(like, number), lambda context, code, _, values: _convert(context, code, values[1], number, kind)


@intrinsic
def where(typing: Any, condition: Any, chosen: Any, other: Any) -> Any:
    def generate(context: Any, code: Any, signature: Any, values: Any) -> Any:
        options = (_convert(context, code, values[i], signature.args[i], signature.return_type) for i in (1, 2))
        return code.select(values[0], *options)

    return _floats(chosen, other)(condition, chosen, other), generate


@intrinsic
def _power_of_two(typing: Any, whole: Any) -> Any:
    def generate(context: Any, code: Any, signature: Any, values: Any) -> Any:
        exponent = code.add(code.fptosi(*values, _words(0).type), _words(127))
        return code.bitcast(code.shl(exponent, _words(23)), values[0].type)

    return Vector(types.float32)(Vector(types.float32)), generate


@njit(inline="always")
def exp(x: Any) -> Any:
    """eˣ for float32 and x ≤ 0. Results stop at e⁻⁶⁰, as arithmetic on the tiniest floats is slow."""
    x = where(0 - x > 60, -60, x)
    whole = 1.442695041 * x + 12582912 - 12582912  # adding 1.5 · 2²³ rounds
    x = x - 0.693145752 * whole - 1.42860677e-6 * whole
    return _power_of_two(whole) * (
        1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    )


@intrinsic
def largest(typing: Any, vector: Any) -> Any:
    """The largest lane. No lane may hold a NaN."""

    def generate(context: Any, code: Any, signature: Any, values: Any) -> Any:
        element = values[0].type.element
        result = call(code, f"vector.reduce.fmax.v{LANES}{element.intrinsic_name}", element, *values)
        result.fastmath.add("nnan")
        return result

    return vector.dtype(vector), generate


@intrinsic
def bits(typing: Any, condition: Any) -> Any:
    """An integer with a bit for each lane in which a comparison holds."""
    return types.int64(condition), lambda _, code, __, values: code.zext(code.bitcast(*values, _INT32), ir.IntType(64))


@intrinsic
def count_bits(typing: Any, number: Any) -> Any:
    return number(number), lambda _, code, __, values: code.ctpop(*values)


@intrinsic
def lowest_bit(typing: Any, number: Any) -> Any:
    return number(number), lambda _, code, __, values: code.cttz(*values, cgutils.false_bit)


def _define(function: Callable[..., Any], write: Callable[..., Any], compares: bool = False) -> None:
    def result(first: Any, second: Any) -> Vector | None:
        if isinstance(first, Vector) or isinstance(second, Vector):
            return Vector(types.boolean) if compares else _floats(first, second)
        return None

    def generate(context: Any, code: Any, signature: Any, values: Any) -> Any:
        kinds = signature.args
        return write(code, *(_convert(context, code, values[i], kinds[i], _floats(*kinds)) for i in (0, 1)))

    type_callable(function)(lambda context: result)
    for pair in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *pair)(generate)


for _name in ("add", "sub", "mul", "truediv"):
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _define(_function, lambda code, a, b, name=_name: getattr(code, f"f{name[-3:]}")(a, b, flags=["contract"]))
for _function, _sign in ((operator.gt, ">"), (operator.ge, ">="), (operator.eq, "==")):
    _define(_function, lambda code, a, b, sign=_sign: code.fcmp_ordered(sign, a, b), compares=True)
