"""`Graph`: tensors and the steps that make them, a step for each operation until they are fused."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tuner.errors import InputError
from tuner.kernels.core.operands import Array
from tuner.kernels.core.tensor import ELEMENTS
from tuner.kernels.steps.code import Unfit
from tuner.kernels.steps.convolution import Conv
from tuner.kernels.steps.formula import Apply, Formula, Term
from tuner.kernels.steps.reduction import ELEMENTWISE, Reduction
from tuner.kernels.steps.step import Step, Terms
from tuner.kernels.steps.view import Index, Lookup, Shape, Storage, View

Value = View | Array  # an array is a constant
Operand = Value | float

MAX_ELEMENTS = 2**31 - 1  # kernels index with 32 bits
_MAX_TAPS = 16384  # of one reduction that can be done an axis at a time, which keeps more work-items busy


class Graph:
    """A tensor lies in memory as the one that it is made from, so NHWC spreads out from the convolutions.

    Every operation is computed in `dtype`. Without one, each is computed in the type of its operands.
    """

    def __init__(self, dtype: str | None) -> None:
        self.asked, self._asked = dtype, ELEMENTS[dtype] if dtype else ""
        self.dtype = dtype or "f32"  # the least precise type that any operation is computed in
        self.node = ""  # the name that new steps get
        self.steps: list[Step] = []
        self.inputs: dict[str, View] = {}
        self.outputs: dict[str, View] = {}
        self.unfit: dict[str, Unfit] = {}  # the steps that real input has shown to need float32, by name

    def input(self, name: str, shape: Shape, element: str) -> None:
        self.inputs[name] = _named(name, shape, element)

    def output(self, name: str, x: Value, element: str) -> None:
        self.outputs[name] = _named(name, x.shape, element)
        self.write(self.outputs[name], x)

    def write(self, out: View, x: Value) -> None:
        self.steps.append(Step(self.node, out, Formula.of(as_view(x)), ELEMENTWISE))

    def copy(self, x: Value, order: Sequence[int] | None = None) -> View:
        x = as_view(x)
        out = new(x.shape, x.index.order if order is None else order, self._moved_element([x]))
        self.write(out, x)
        return out

    def cast(self, x: Value, element: str) -> View:
        """Casts to a float type. A model that was asked for one type keeps it throughout."""
        x = as_view(x)
        if self._moved_element([x]) == (element := self._asked or element):
            return x
        out = new(x.shape, x.index.order, element)
        self.write(out, x)
        return out

    def computed_element(self, views: Sequence[View]) -> str:
        """Returns the type that an operation on these is computed in."""
        if "int" in (element := self._moved_element(views)):
            raise InputError(f"it computes with {element}; only floats are supported")
        if element == "float16":
            self.dtype = "f16"
        return element

    def apply(self, operation: str, *operands: Operand) -> View:
        """Applies one of `OPERATIONS`, with NumPy's broadcasting."""
        formula, order = _formula(operation, operands)
        out = new(formula.shape, order, self.computed_element(formula.views))
        self.steps.append(Step(self.node, out, formula, ELEMENTWISE))
        return out

    def reduce(self, operation: str, axes: Sequence[int], *factors: Operand) -> View:
        """Takes the sum (add) or the largest (max) of the factors' product over `axes`, and drops those."""
        formula, order = _formula("mul", factors)
        shape, reduced = formula.shape, {axis % len(order) for axis in axes}
        kept, taps = [a for a in order if a not in reduced], [a for a in order if a in reduced]
        if math.prod(shape[axis] for axis in taps) > _MAX_TAPS and len(taps) > 1 and len(factors) == 1:
            rest = [axis - (axis > taps[-1]) for axis in taps[:-1]]
            return self.reduce(operation, rest, self.reduce(operation, taps[-1:], *factors))
        _check_size([shape[axis] for axis in taps])
        result = new([shape[axis] for axis in kept])
        ordered = formula.moved(lambda index: index.transposed(kept + taps))
        source = Reduction(Terms(operation, ordered, len(taps)), result.storage)
        out = self.produce(source, result.shape, self.computed_element(formula.views))
        return out.transpose([kept.index(axis) for axis in sorted(kept)])

    def produce(self, source: Reduction | Conv, shape: Shape, element: str, *, wide: bool = False) -> View:
        out = new(shape, element=element)
        self.steps.append(Step(self.node, out, Formula.of(View(source.result, out.index)), source, wide=wide))
        return out

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """One size may be -1."""
        if not isinstance(x, View):
            return x.reshape(shape)
        old, wanted = Index.dense(x.shape), Index.dense(np.broadcast_to(False, x.shape).reshape(shape).shape)
        if found := x.through(old, wanted):
            return found

        def reach(axis: int) -> float:
            last = np.unravel_index((wanted.shape[axis] - 1) * wanted.strides[axis], x.shape)
            return max(
                (abs(step) for at, step in zip(last, x.index.strides, strict=True) if at), default=math.inf
            )

        # The copy keeps the axes in their order in memory if it can, so that a pixel shuffle stays NHWC.
        element = self._moved_element([x])
        out = new(wanted.shape, sorted(range(len(shape)), key=reach, reverse=True), element)
        if not (target := out.through(wanted, old)):
            out = new(wanted.shape, element=element)
            target = View(out.storage, old)
        self.write(target, x)
        return out

    def concatenate(self, parts: Sequence[Value], axis: int) -> View:
        views = [as_view(part) for part in parts if part.size]
        axis %= views[0].ndim
        if len({view.shape[:axis] + view.shape[axis + 1 :] for view in views}) > 1:
            raise InputError(f"the shapes {[view.shape for view in views]} differ outside axis {axis}")
        shape = list(views[0].shape)
        shape[axis] = sum(view.shape[axis] for view in views)
        out, start = new(shape, _order(views, len(shape)), self._moved_element(views)), 0
        for view in views:
            self.write(out.walked(axis, start, (view.shape[axis], 1)), view)
            start += view.shape[axis]
        return out

    def pad(self, x: Value, widths: Sequence[tuple[int, int]], fill: float = 0.0) -> Value:
        """Takes (before, after) for each axis. A negative width cuts off."""
        x = sliced(x, [slice(max(-before, 0), min(after, 0) or None) for before, after in widths])
        widths = [(max(before, 0), max(after, 0)) for before, after in widths]
        if not any(map(any, widths)):
            return x
        if not isinstance(x, View):
            return np.pad(x, widths, constant_values=fill)
        if x.lookups or (x.bounds and x.fill != fill):
            x = self.copy(x)
        x = x.padded(widths, fill)
        _check_size(x.shape)
        return x

    def take(self, x: View, axis: int, indices: Array) -> View:
        """As in NumPy, the axes of `indices` take the place of `axis`."""
        if x.bounds or any(lookup.entry.strides[axis] for lookup in x.lookups):
            x = self.copy(x)
        if x.shape[axis] > 2**24:  # the table holds floats
            raise InputError(f"an axis of {x.shape[axis]:,} elements is past the limit of {2**24:,}")
        table, stride = as_view(indices), x.index.strides[axis]
        after = x.ndim - axis - 1
        x = x.walked(axis, 0, *((size, 0) for size in indices.shape))
        entry = Index(indices.shape + x.shape[x.ndim - after :], table.index.strides + (0,) * after)
        return replace(x, lookups=(*x.lookups, Lookup(table.storage, entry.broadcast(x.shape), stride)))

    def _moved_element(self, views: Sequence[View]) -> str:
        """Returns the type of a tensor that holds these values. Whole numbers stay whole numbers."""
        stated = {view.storage.element for view in views if view.storage.values is None}
        if whole := [element for element in stated if "int" in element]:
            return min(whole)
        return self._asked or ("float16" if stated == {"float16"} else "float32")


def new(shape: Sequence[int], order: Sequence[int] | None = None, element: str = "") -> View:
    _check_size(shape)
    return View.new(shape, order, element)


def as_view(x: Value, order: Sequence[int] | None = None) -> View:
    """A constant is laid out in the `order` of its axes."""
    if isinstance(x, View):
        return x
    _check_size(x.shape)
    return View.constant(x, order)


def sliced(x: Value, slices: Sequence[slice]) -> Value:
    """Slices the first axes as NumPy does."""
    if not isinstance(x, View):
        return x[tuple(slices)]
    for axis, part in enumerate(slices):
        taken = range(x.shape[axis])[part]
        x = x.walked(axis, taken.start, (len(taken), taken.step))
    return x


def along(x: Value, axis: int, part: slice) -> Value:
    return sliced(x, [*[slice(None)] * (axis % x.ndim), part])


def _named(name: str, shape: Shape, element: str) -> View:
    _check_size(shape)
    return View(Storage(math.prod(shape), name, element), Index.dense(shape))


def _formula(operation: str, operands: Sequence[Operand]) -> tuple[Formula, list[int]]:
    """It also returns the order in memory that suits the result. Factors are multiplied in turn."""
    shape = np.broadcast_shapes(*(x.shape for x in operands if not isinstance(x, int | float)))
    order = _order([x.broadcast(shape) for x in operands if isinstance(x, View)], len(shape))
    terms: list[Term] = []
    for x in operands:
        if isinstance(x, View):
            terms.append(x.broadcast(shape))
        elif (array := np.asarray(x)).size == 1:
            terms.append(float(array.astype(np.float32).item()))
        else:
            terms.append(as_view(array[(None,) * (len(shape) - array.ndim)], order).broadcast(shape))
    if operation != "mul":
        return Formula(shape, (*terms, Apply(operation, tuple(range(len(terms)))))), order
    for factor in range(1, len(operands)):
        terms.append(Apply("mul", (len(terms) - 1 if factor > 1 else 0, factor)))
    return Formula(shape, tuple(terms)), order


def _order(views: Sequence[View], axes: int) -> list[int]:
    """Takes that of the view that reads the most. A lookup's axes move by that lookup's stride."""
    if not views:
        return list(range(axes))
    view = max(views, key=lambda one: (one.storage.values is None, min(one.storage.size, one.size)))
    strides = list(view.index.strides)
    for lookup in view.lookups:
        strides = [
            own or lookup.stride * bool(step) for own, step in zip(strides, lookup.entry.strides, strict=True)
        ]
    return Index(view.shape, tuple(strides)).order


def _check_size(shape: Sequence[int]) -> None:
    if min(shape, default=1) < 1:
        raise InputError(f"a tensor of shape {tuple(shape)} is empty")
    if math.prod(shape) > MAX_ELEMENTS:
        raise InputError(f"a tensor of shape {tuple(shape)} is past the limit of {MAX_ELEMENTS:,} elements")
