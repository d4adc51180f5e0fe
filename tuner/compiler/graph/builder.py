"""`Graph`: tensors and the steps that make them, a step for each operation until they are fused."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tuner.compiler.graph.integers import UNSIGNED, Integers
from tuner.errors import InputError, PastLimit
from tuner.kernels.core.operands import Array
from tuner.kernels.core.tensor import ELEMENTS
from tuner.kernels.steps.code import Unfit
from tuner.kernels.steps.formula import Apply, Formula, Term, Whole
from tuner.kernels.steps.operations import OPERATIONS, value_type
from tuner.kernels.steps.reduction import ELEMENTWISE, Reduction
from tuner.kernels.steps.step import Source, Step, Terms
from tuner.kernels.steps.view import Index, Lookup, Shape, Storage, View

Value = View | Array  # an array is a constant
Operand = Value | float

MAX_ELEMENTS = 2**31 - 1  # kernels index with 32 bits
_MOST_PICKED = 2**24  # along an axis, since a constant table holds floats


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
        # How products and softmaxes were made, by their results, so that attention can be recognised.
        self.products: dict[Storage, tuple[View, View, View]] = {}  # both operands, and the result
        self.softmaxes: dict[Storage, tuple[View, View]] = {}  # with the axis of each last
        self.unfit: dict[str, Unfit] = {}  # the steps that real input has shown to need float32, by name
        self.in_floats: dict[str, str] = {}  # why a node's product does not run in integers, by its name
        self._integers: dict[Storage, tuple[Index, Integers]] = {}  # each with the layout of its tensor
        self._reshaped: dict[View, View] = {}  # what each copy that `reshape` has made was made of
        self._made: dict[Hashable, View] = {}

    def input(self, name: str, shape: Shape, element: str) -> None:
        self.inputs[name] = _named(name, shape, element)

    def output(self, name: str, x: Value, element: str) -> None:
        self.outputs[name] = _named(name, x.shape, element)
        x = as_view(x)
        self.write(self.outputs[name], x if x.type == value_type(element) else self.cast(x, element))

    def once(self, key: Hashable, make: Callable[[], View]) -> View:
        """Lets operators share a tensor that each would make alike, as layers do with their mask."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def write(self, out: View, x: Value) -> None:
        self.steps.append(Step(self.node, out, Formula.of(as_view(x)), ELEMENTWISE))

    def scaled(self, whole: View, scale: Value, zero: Value, element: str = "float32") -> View:
        """Returns `(whole - zero) * scale` as floats, from one step."""
        scale, zero = (held(one).broadcast(whole.shape) for one in (scale, zero))
        terms = (whole, Apply("to_float", (0,)), zero, Apply("sub", (1, 2)), scale, Apply("mul", (3, 4)))
        return self._from(whole, terms, self._asked or element)

    def of_integers(self, integers: Integers, element: str = "float32") -> View:
        """Returns the tensor that they stand for, and remembers them."""
        whole, scale, zero = integers
        if scale is None:
            terms = (whole, Whole(-UNSIGNED, "int8"), Apply("bit_xor", (0, 1)), Apply("to_uint8", (2,)))
            out = self._from(whole, terms, "uint8")
        else:
            out = self.scaled(whole, scale, zero, element)
        self._integers[out.storage] = out.index, integers
        return out

    def integers(self, x: Value) -> Integers | None:
        """Undoes `of_integers`, for any plain view of its result."""
        if not isinstance(x, View) or not x.plain or x.storage not in self._integers:
            return None
        layout, integers = self._integers[x.storage]
        return integers.through(layout, x.index)

    def on_integers(self, move: Callable[..., Value], *parts: Value) -> View | None:
        """Has `move`, which must only pick among values, take the integers if all parts have alike ones."""
        found = [one for one in map(self.integers, parts) if one]
        if len(found) < len(parts) or not all(found[0].is_like(one) for one in found):
            return None
        whole = as_view(move(*(one.whole for one in found)))
        return self.of_integers(found[0]._replace(whole=whole), as_view(parts[0]).storage.element)

    def _from(self, x: View, terms: tuple[Term, ...], element: str) -> View:
        out = new(x.shape, _order([x], x.ndim), element)
        self.steps.append(Step(self.node, out, Formula(x.shape, terms), ELEMENTWISE))
        return out

    def copy(self, x: Value, order: Sequence[int] | None = None) -> View:
        x = as_view(x)
        if found := self.on_integers(lambda whole: self.copy(whole, order), x):
            return found
        out = new(x.shape, x.index.order if order is None else order, self._moved_element([x]))
        self.write(out, x)
        return out

    def cast(self, x: Value, element: str) -> View:
        """A model that was asked for one type of floats keeps it throughout."""
        x, kind = as_view(x), value_type(element)
        element = (self._asked or element) if kind == "float" else kind
        if x.type == kind and self._moved_element([x]) == element:
            return x
        return self._from(x, (x,) if x.type == kind else (x, Apply(f"to_{kind}", (0,))), element)

    def computed_element(self, views: Sequence[View]) -> str:
        """Returns the type that an operation on these floats is computed in."""
        if value_type(element := self._moved_element(views)) != "float":
            raise InputError(f"it computes with {element}, and is supported only for floats")
        if element == "float16":
            self.dtype = "f16"
        return element

    def apply(self, operation: str, *operands: Operand) -> View:
        """Applies one of `OPERATIONS`, with NumPy's broadcasting. Constants take the other operands' type."""
        formula, order = _formula(operation, operands)
        out = new(formula.shape, order, self._result_element(formula))
        self.steps.append(Step(self.node, out, formula, ELEMENTWISE))
        return out

    def reduce(self, operation: str, axes: Sequence[int], *factors: Operand) -> View:
        """Combines the factors' product over `axes` with one of `REDUCTIONS`, and drops those axes."""
        formula, order = _formula("mul", factors)
        shape, reduced = formula.shape, {axis % len(order) for axis in axes}
        kept, taps = [a for a in order if a not in reduced], [a for a in order if a in reduced]
        _check_size([shape[axis] for axis in taps])
        result = new([shape[axis] for axis in kept], element=formula.element)
        ordered = formula.moved(lambda index: index.transposed(kept + taps))
        source = Reduction(Terms(operation, ordered, len(taps)), result.storage)
        out = self.produce(source, result.shape, self._result_element(formula))
        return out.transpose([kept.index(axis) for axis in sorted(kept)])

    def produce(self, source: Source, shape: Shape, element: str, *, wide: bool = False) -> View:
        assert source.result
        out = new(shape, element=element)
        self.steps.append(Step(self.node, out, Formula.of(View(source.result, out.index)), source, wide=wide))
        return out

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """One size may be -1."""
        if not isinstance(x, View):
            return x.reshape(shape)
        old, wanted = Index.dense(x.shape), Index.dense(np.broadcast_to(False, x.shape).reshape(shape).shape)
        original = self.before_reshape(x)
        found = original.through(Index.dense(original.shape), wanted) or x.through(old, wanted)
        if found := found or self.on_integers(lambda one: self.reshape(one, shape), x):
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
        self._reshaped[out] = original
        return out

    def before_reshape(self, x: View) -> View:
        """Returns the same values in their earlier shape, if `reshape` had to copy them."""
        return self._reshaped.get(x, x)

    def concatenate(self, parts: Sequence[Value], axis: int) -> View:
        views = [as_view(part) for part in parts if part.size]
        if found := self.on_integers(lambda *wholes: self.concatenate(wholes, axis), *views):
            return found
        axis %= views[0].ndim
        if len({view.shape[:axis] + view.shape[axis + 1 :] for view in views}) > 1:
            raise InputError(f"the shapes {[view.shape for view in views]} differ outside axis {axis}")
        if len(views := _without_seams(views, axis)) == 1:
            return views[0]
        if picked := _as_picks(views, axis):
            return self.take(picked[0], axis, picked[1])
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
        if (own := self.integers(x)) and own.uniform and (own.scale is None or not fill):
            return self.on_integers(lambda whole: self.pad(whole, widths, fill + own.zero.item()), x) or x
        if x.lookups or (x.bounds and x.fill != fill):
            x = self.copy(x)
        x = x.padded(widths, float(fill))
        _check_size(x.shape)
        return x

    def take(self, x: View, axis: int, indices: Value) -> View:
        """As in NumPy, the axes of `indices` take the place of `axis`."""
        if found := self.on_integers(lambda whole: self.take(whole, axis, indices), x):
            return found
        if (own := self.integers(x)) and own.scale is not None:  # such as a table with a scale for each row
            parts = (own.whole, *(held(one).broadcast(x.shape) for one in (own.scale, own.zero)))
            whole, scale, zero = (self.take(one, axis, indices) for one in parts)
            return self.scaled(whole, scale, zero, x.storage.element)
        x, after = self._open_to_lookup(x, axis), x.ndim - axis - 1
        lookup = self._lookup(x, axis, indices)
        x = x.walked(axis, 0, *((size, 0) for size in indices.shape))
        shape, strides = indices.shape + x.shape[x.ndim - after :], lookup.entry.strides + (0,) * after
        entry = Index(shape, strides, lookup.entry.offset).broadcast(x.shape)
        _check_size(x.shape)
        return replace(x, lookups=(*x.lookups, lookup._replace(entry=entry)))

    def take_along(self, x: View, indices: Mapping[int, Value]) -> View:
        """Each of these axes has indices of the result's rank. The other axes are broadcast with those."""
        for axis in indices:
            x = self._open_to_lookup(x, axis)
        lookups = [self._lookup(x, axis, own) for axis, own in indices.items()]
        for axis in indices:
            x = x.walked(axis, 0, (1, 0))
        x = x.broadcast(np.broadcast_shapes(x.shape, *(own.shape for own in indices.values())))
        _check_size(x.shape)
        return replace(
            x, lookups=(*x.lookups, *(one._replace(entry=one.entry.broadcast(x.shape)) for one in lookups))
        )

    def _open_to_lookup(self, x: View, axis: int) -> View:
        return self.copy(x) if x.bounds or any(lookup.entry.strides[axis] for lookup in x.lookups) else x

    def _lookup(self, x: View, axis: int, indices: Value) -> Lookup:
        if isinstance(indices, View):
            if indices.type not in ("int32", "int64"):
                raise InputError(f"its indices must be int32 or int64, not {indices.type}")
            table = indices if indices.plain and indices.storage.values is None else self.copy(indices)
            return Lookup(table.storage, table.index, x.index.strides[axis], x.shape[axis])
        if x.shape[axis] > _MOST_PICKED:
            raise InputError(f"an axis of {x.shape[axis]:,} elements is past the limit of {_MOST_PICKED:,}")
        if (outside := indices[(indices < -x.shape[axis]) | (indices >= x.shape[axis])]).size:
            raise InputError(f"its index {outside[0]} is out of range for an axis of {x.shape[axis]}")
        table = as_view(np.asarray(indices % x.shape[axis], np.float32))
        return Lookup(table.storage, table.index, x.index.strides[axis])

    def _result_element(self, formula: Formula) -> str:
        return formula.element or self.computed_element([one for one in formula.views if one.type == "float"])

    def _moved_element(self, views: Sequence[View]) -> str:
        """Returns the type of a tensor that holds these values."""
        if len(kinds := {view.type for view in views}) > 1:
            raise InputError(f"its inputs must have one type, not {' and '.join(sorted(kinds))}")
        if kinds - {"float"}:
            return kinds.pop()
        stated = {view.storage.element for view in views if view.storage.values is None}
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


def held(x: Value | float, element: str = "float32") -> View:
    """Makes a constant of even one number. A literal would give each of a model's scales its own program."""
    return x if isinstance(x, View) else as_view(np.asarray(x, element))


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


def _without_seams(views: Sequence[View], axis: int) -> list[View]:
    """Makes one view of neighbours that also follow each other in their tensor."""
    found = [views[0]]
    for view in views[1:]:
        before, size = found[-1].shape[axis], view.shape[axis]
        longer = found[-1].walked(axis, 0, (before + size, 1))
        found[-1:] = [longer] if longer.walked(axis, before, (size, 1)) == view else [found[-1], view]
    return found


def _as_picks(views: Sequence[View], axis: int) -> tuple[View, Array] | None:
    """Where all are slices of one tensor along that axis, as in a roll, returns it and their indices.

    A table for the axis that lies last in memory would rule vectors out.
    """
    stride, start = max(view.index.strides[axis] for view in views), min(view.index.offset for view in views)
    if stride < 2 or any(index.strides[axis] for index in [*views[0].indexes()][1:]):
        return None
    firsts = [(view.index.offset - start) // stride for view in views]
    size = max(first + view.shape[axis] for first, view in zip(firsts, views, strict=True))
    whole = views[0].walked(axis, 0, (size, 0))
    strides = (*whole.index.strides[:axis], stride, *whole.index.strides[axis + 1 :])
    whole = replace(whole, index=Index(whole.shape, strides, start))
    slices = [
        whole.walked(axis, first, (one.shape[axis], 1)) for first, one in zip(firsts, views, strict=True)
    ]
    if slices != list(views) or whole.bounds or size > _MOST_PICKED:
        return None
    return whole, np.concatenate(
        [at + np.arange(one.shape[axis]) for at, one in zip(firsts, views, strict=True)]
    )


def _named(name: str, shape: Shape, element: str) -> View:
    _check_size(shape)
    return View(Storage(math.prod(shape), name, element), Index.dense(shape))


def _formula(operation: str, operands: Sequence[Operand]) -> tuple[Formula, list[int]]:
    """It also returns the order in memory that suits the result. Factors are multiplied in turn."""
    shape = np.broadcast_shapes(*(x.shape for x in operands if not isinstance(x, int | float)))
    order = _order([x.broadcast(shape) for x in operands if isinstance(x, View)], len(shape))
    kinds = _operand_types(operation, operands)
    terms = [_term(x, kind, shape, order) for x, kind in zip(operands, kinds, strict=True)]
    if operation != "mul":
        return Formula(shape, (*terms, Apply(operation, tuple(range(len(terms)))))), order
    for factor in range(1, len(operands)):
        terms.append(Apply("mul", (len(terms) - 1 if factor > 1 else 0, factor)))
    return Formula(shape, tuple(terms)), order


def _operand_types(operation: str, operands: Sequence[Operand]) -> list[str]:
    """All have one type, apart from the condition of a `where`. Python's own numbers have none."""
    first = int(operation == "where")
    computed = {x.type for x in operands[first:] if isinstance(x, View)}
    constant = {value_type(x.dtype.name) for x in operands[first:] if isinstance(x, np.ndarray)}
    kind, *others = computed or ({"float"} if "float" in constant or not constant else constant)
    if others:
        raise InputError(f"its inputs must have one type, not {' and '.join(sorted([kind, *others]))}")
    if not OPERATIONS[operation].text(kind):
        raise InputError(f"it computes with {kind}, for which {operation} is not supported")
    if first and isinstance(operands[0], View) and operands[0].type != "bool":
        raise InputError(f"its condition must be bool, not {operands[0].type}")
    return ["bool"] * first + [kind] * (len(operands) - first)


def _term(x: Operand, kind: str, shape: Shape, order: Sequence[int]) -> Term:
    if isinstance(x, View):
        return x.broadcast(shape)
    with np.errstate(all="ignore"):
        array = np.asarray(x).astype("float32" if kind == "float" else kind, copy=False)
    if kind != "float" and (array != x).any():
        raise InputError(f"it computes with {kind}, and is supported only for floats")
    if array.size == 1:
        return float(array.item()) if kind == "float" else Whole(int(array.item()), kind)
    return as_view(array[(None,) * (len(shape) - array.ndim)], order).broadcast(shape)


def _order(views: Sequence[View], axes: int) -> list[int]:
    """Takes that of the view that reads the most. A lookup's axes move by that lookup's stride."""
    if not views:
        return list(range(axes))
    view = max(
        views,
        key=lambda one: (
            any(storage.values is None for storage in one.storages),
            min(one.storage.size, one.size),
        ),
    )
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
        raise PastLimit(f"a tensor of shape {tuple(shape)} is past the limit of {MAX_ELEMENTS:,} elements")
