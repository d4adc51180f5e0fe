"""The types of a formula's values, and its element-wise operations. A line here is all that a new one needs.

A value is a `float`, a `bool`, or a whole number of one of NumPy's types. Halves are only stored, and are
computed with as floats. A kernel holds a bool as a float that is 0 or 1.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from tuner.kernels.core.operands import Array

WHOLE_TYPES = tuple(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u"))
BYTE_TYPES = WHOLE_TYPES[:2]
VALUE_TYPES = ("float", "bool", *WHOLE_TYPES)


class Operation(NamedTuple):
    """The kernels compute `c` or `whole` on vectors, and are checked against `numpy`.

    A NaN in an operand that matters must stay a NaN, since that is how an overflow reaches the output.
    """

    c: str  # OpenCL C for floats and bools. {0} to {2} are the operands, {T} is the result's type, and
    # {I} is a vector of as many ints.
    numpy: Callable[..., Array]
    onnx: str = ""  # the operator that means exactly this, if there is one
    tflite: str = ""
    whole: str = ""  # the same for whole numbers, where the last operand is one
    result: str = ""  # its type, unless that is the last operand's
    positive: bool = False  # it is checked on operands from 0 to 1 only
    only: str = ""  # the one type of whole numbers that it takes, if it does not take all

    @property
    def operands(self) -> int:
        return sum(f"{{{number}}}" in self.c + self.whole for number in range(3))

    def text(self, operand_type: str) -> str:
        """Returns nothing if it does not take this type."""
        return self.whole * (self.only in ("", operand_type)) if operand_type in WHOLE_TYPES else self.c


def value_type(element: str) -> str:
    """Returns the type of the values that are stored so. A tensor that states none holds floats."""
    return element if element in VALUE_TYPES else "float"


def _arithmetic(c: str, numpy: Callable[..., Array], onnx: str = "", tflite: str = "") -> Operation:
    return Operation(c, numpy, onnx, tflite, whole=c)


def _function(
    name: str, numpy: Callable[..., Array], tflite: str = "", *, positive: bool = False
) -> Operation:
    """OpenCL C and ONNX have it under this name."""
    return Operation(f"{name}({{0}})", numpy, name.capitalize(), tflite, positive=positive)


def _test(condition: str, numpy: Callable[..., Array], onnx: str = "", tflite: str = "") -> Operation:
    """A comparison of vectors gives -1 for true, and one of scalars gives 1."""
    c, whole = f"{condition} ? ({{T}})(1.0f) : ({{T}})(0.0f)", f"fabs(convert_{{T}}({condition}))"
    return Operation(c, lambda *operands: numpy(*operands).astype(float), onnx, tflite, whole, "bool")


def _erf(x: Array) -> Array:
    """SciPy is slow to import, so only a model with this operation waits for it."""
    from scipy.special import erf  # type: ignore[import-untyped]

    return np.asarray(erf(np.asarray(x, float)))


def _quotient(x: Array, by: Array) -> Array:
    return x / by if x.dtype.kind == "f" else (x - np.fmod(x, by)) // by


def _shifted(shift: Callable[..., Array], x: Array, by: Array) -> Array:
    return np.where((by >= 0) & (by < 8 * x.itemsize), shift(x, by), shift(shift(x, 8 * x.itemsize - 1), 1))


def _to_whole(element: str, x: Array) -> Array:
    """Floats are cut towards zero and held to the type's range. Whole numbers wrap round."""
    if x.dtype.kind != "f":
        return x.astype(element)
    limits: Any = np.iinfo(element)
    within = np.where((x > limits.min) & (x < limits.max), x, 0).astype(element)
    return np.where(x >= limits.max, limits.max, np.where(x <= limits.min, limits.min, within))


_ZERO = "({T})(0)"
# A CPU would stop the process for a division by zero, and for that of a type's lowest value by -1.
_BY_MINUS_ONE = f"(({{1}} < {_ZERO}) & ({{1}} == ({{T}})(-1)))"
_DIVISOR = f"(({{1}} == {_ZERO}) | {_BY_MINUS_ONE} ? ({{T}})(1) : {{1}})"
_QUOTIENT = f"{{1}} == {_ZERO} ? {{1}} : {_BY_MINUS_ONE} ? -{{0}} : {{0}} / {_DIVISOR}"
_REST = f"({{0}} % {_DIVISOR})"
_BITS = "(8 * sizeof({0}) / vec_step({0}))"
_IN_RANGE = f"({{1}} >= {_ZERO}) & ({{1}} < ({{T}}){_BITS})"


def _polynomial(*factors: float) -> str:
    """Writes one in the operand's square, from the factor of the highest power on."""
    return reduce(
        lambda higher, factor: f"({higher}) * ({{0}} * {{0}}) + {factor}", map("{:.9e}f".format, factors)
    )


# This quotient is fitted to within 4e-7 of erf. A driver's own has branches, and takes longer.
_ABOVE = _polynomial(
    2.050088747e-6, 2.848829832e-4, 3.765621559e-3, 5.274873868e-2, 0.1904065523, 1.128379146
)
_BELOW = _polynomial(3.809174348e-5, 1.162536896e-3, 1.496922601e-2, 0.1141091508, 0.5020761545, 1)
_ERF = f"fabs({{0}}) > 3.92f ? copysign(({{T}})(1.0f), {{0}}) : MODEST_QUOTIENT({{0}} * ({_ABOVE}), {_BELOW})"


def _floored(rest: str) -> str:
    return f"({rest} != {_ZERO}) & (({rest} < {_ZERO}) != ({{1}} < {_ZERO})) ? {rest} + {{1}} : {rest}"


# A float of about 1.5 * 2^23 has no fraction, and its lowest bits are those of a whole number. So an addition
# rounds half to even, in less time than a conversion takes on most devices.
_QUANTISED = "convert_{T}(as_{I}(clamp({0} + 12582912.0f + {1}, 12582784.0f, 12583039.0f)))"


def _quantised(x: Array, zero: Array) -> Array:
    return np.asarray(np.fmin(np.fmax(np.rint(np.rint(x) + zero), -128), 127).astype(np.int8))


def _fraction_of(x: Array, fraction: Array) -> Array:
    return np.asarray((x.astype(np.int64) * fraction + 2**30 >> 31).astype(x.dtype))


def _shifted_and_rounded(x: Array, by: Array) -> Array:
    return np.asarray(x + (1 << by >> 1) - ((x < 0) & (by > 0)) >> by)


OPERATIONS = {
    "add": _arithmetic("{0} + {1}", np.add, "Add", "ADD"),
    "sub": _arithmetic("{0} - {1}", np.subtract, "Sub", "SUB"),
    "mul": _arithmetic("{0} * {1}", np.multiply, "Mul", "MUL"),
    # This is a product in which a weight of zero hides even a NaN.
    "weigh": Operation("{1} == 0.0f ? {1} : {0} * {1}", lambda x, weight: np.where(weight, x * weight, 0)),
    # Whole numbers are cut towards zero, and give zero where they are divided by zero.
    "div": Operation("{0} / {1}", _quotient, whole=_QUOTIENT),
    "fmod": Operation("fmod({0}, {1})", np.fmod, whole=_REST),  # with the sign of the first operand
    "mod": Operation(_floored("fmod({0}, {1})"), np.mod, "", "FLOOR_MOD", _floored(_REST)),  # of the second
    "pow": Operation("pow({0}, {1})", np.power, positive=True),
    "max": Operation("({0} < {1}) | ({1} != {1}) ? {1} : {0}", np.maximum, "", "MAXIMUM", "max({0}, {1})"),
    "min": Operation("({0} > {1}) | ({1} != {1}) ? {1} : {0}", np.minimum, "", "MINIMUM", "min({0}, {1})"),
    "prelu": Operation(
        "{0} < 0.0f ? {0} * {1} : {0}",
        lambda x, by: np.where(x < 0, x * by, x),
        "PRelu",
        "PRELU",
        f"{{0}} < {_ZERO} ? {{0}} * {{1}} : {{0}}",
    ),
    "neg": _arithmetic("-{0}", np.negative, "Neg", "NEG"),
    "abs": Operation("fabs({0})", np.abs, "Abs", "ABS", "convert_{T}(abs({0}))"),
    "sign": _arithmetic(
        f"{{0}} > {_ZERO} ? ({{T}})(1) : {{0}} < {_ZERO} ? ({{T}})(-1) : {{0}}", np.sign, "Sign", "SIGN"
    ),
    "floor": _function("floor", np.floor, "FLOOR"),
    "ceil": _function("ceil", np.ceil, "CEIL"),
    "round": Operation("rint({0})", np.rint, "Round", "ROUND"),  # halves go to the even neighbour
    "round_away": Operation("round({0})", lambda x: np.trunc(x + np.copysign(0.5, x))),
    "quantise": Operation(_QUANTISED, _quantised, result="int8"),  # rounds, adds a zero point and saturates
    "sqrt": _function("sqrt", np.sqrt, "SQRT", positive=True),
    "exp": _function("exp", np.exp, "EXP"),
    "expm1": _function("expm1", np.expm1),
    "log": _function("log", np.log, "LOG", positive=True),
    "log1p": _function("log1p", np.log1p, positive=True),
    "erf": Operation(_ERF, _erf, "Erf"),
    "sigmoid": Operation("1.0f / (1.0f + exp(-{0}))", lambda x: 1 / (1 + np.exp(-x)), "Sigmoid", "LOGISTIC"),
    "sin": _function("sin", np.sin, "SIN"),
    "cos": _function("cos", np.cos, "COS"),
    "tan": _function("tan", np.tan),
    "asin": _function("asin", np.arcsin, positive=True),
    "acos": _function("acos", np.arccos, positive=True),
    "atan": _function("atan", np.arctan),
    "atan2": Operation("atan2({0}, {1})", np.arctan2, tflite="ATAN2"),
    "sinh": _function("sinh", np.sinh),
    "cosh": _function("cosh", np.cosh),
    "tanh": _function("tanh", np.tanh, "TANH"),
    "asinh": _function("asinh", np.arcsinh),
    "acosh": _function("acosh", np.arccosh),
    "atanh": _function("atanh", np.arctanh, positive=True),
    "equal": _test("{0} == {1}", np.equal, "Equal", "EQUAL"),
    "unequal": _test("{0} != {1}", np.not_equal, "Xor", "NOT_EQUAL"),
    "less": _test("{0} < {1}", np.less, "Less", "LESS"),
    "greater": _test("{0} > {1}", np.greater, "Greater", "GREATER"),
    "at_most": _test("{0} <= {1}", np.less_equal, "LessOrEqual", "LESS_EQUAL"),
    "at_least": _test("{0} >= {1}", np.greater_equal, "GreaterOrEqual", "GREATER_EQUAL"),
    "is_nan": _test("{0} != {0}", np.isnan, "IsNaN"),
    "not": Operation("1.0f - {0}", lambda x: 1 - x, "Not", "LOGICAL_NOT"),
    "and": Operation("{0} * {1}", np.multiply, "And", "LOGICAL_AND"),
    "or": Operation("fmax({0}, {1})", np.maximum, "Or", "LOGICAL_OR"),
    "where": Operation(
        "{0} != 0.0f ? {1} : {2}",
        np.where,
        "Where",
        "SELECT_V2",
        f"convert_{{T}}({{0}}) != {_ZERO} ? {{1}} : {{2}}",
    ),
    "bit_not": Operation("", np.invert, "BitwiseNot", whole="~{0}"),
    "bit_and": Operation("", np.bitwise_and, "BitwiseAnd", whole="{0} & {1}"),
    "bit_or": Operation("", np.bitwise_or, "BitwiseOr", whole="{0} | {1}"),
    "bit_xor": Operation("", np.bitwise_xor, "BitwiseXor", "BITWISE_XOR", "{0} ^ {1}"),
    # OpenCL takes a shift modulo the number of bits. Here a larger one shifts all of them out.
    "shift_left": Operation(
        "", partial(_shifted, np.left_shift), whole=f"{_IN_RANGE} ? {{0}} << {{1}} : {_ZERO}"
    ),
    "shift_right": Operation(
        "",
        partial(_shifted, np.right_shift),
        whole=f"{_IN_RANGE} ? {{0}} >> {{1}} : {{0}} < {_ZERO} ? ({{T}})(-1) : {_ZERO}",
    ),
    # These three are TFLite's arithmetic on int32. The first multiplies by a number of 2^31ths, and rounds
    # half up. The last shifts right by up to 31 bits, and rounds half away from zero.
    "fraction": Operation(
        "",
        _fraction_of,
        whole="2 * mul_hi({0}, {1}) + as_{T}(((as_u{T}({0}) * as_u{T}({1}) >> 30) + 1) >> 1)",
        only="int32",
    ),
    "upper_half": Operation(
        "",
        lambda x, by: (x.astype(np.int64) * by >> 32).astype(x.dtype),
        whole="mul_hi({0}, {1})",
        only="int32",
    ),
    "shift_round": Operation(
        "",
        _shifted_and_rounded,
        whole="({0} + (({T})(1) << {1} >> 1) + ({0} >> 31 & -min({1}, 1))) >> {1}",
        only="int32",
    ),
    "to_float": Operation("{0}", lambda x: x.astype(float), whole="convert_{T}({0})", result="float"),
    "to_bool": _test("{0} != ({0} ^ {0})", lambda x: x != 0)._replace(
        c="{0} != 0.0f ? ({T})(1.0f) : ({T})(0.0f)"
    ),
    **{
        f"to_{name}": Operation(
            "convert_{T}_sat({0})", partial(_to_whole, name), whole="convert_{T}({0})", result=name
        )
        for name in WHOLE_TYPES
    },
}
# What a reduction may combine its terms with, and the value that changes nothing.
REDUCTIONS = {"add": 0.0, "mul": 1.0, "max": -math.inf, "min": math.inf}


def as_value(number: float, element: str) -> Any:
    """Returns the nearest value of that type, so that an infinity stands for a whole type's limit."""
    if element in WHOLE_TYPES:
        return int(_to_whole(element, np.array(float(number))))
    return float(number > 0) if element == "bool" else number
