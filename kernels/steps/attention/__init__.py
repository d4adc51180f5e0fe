"""Attention as one step: scores of queries and keys, their softmax, and its product with the values."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tuner.kernels.core.layer import FLOAT_DTYPES, one_of
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import Launch, Plan
from tuner.kernels.core.source import float_literal, own_vectors
from tuner.kernels.core.space import Space
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ceil_div
from tuner.kernels.core.watchdog import in_short_launches
from tuner.kernels.matmul.wgmma.instructions import BINARY_EDITS, instruction_defines
from tuner.kernels.steps.attention.space import MMA, PORTABLE, WGMMA, AttentionSizes, attention_space, tiling
from tuner.kernels.steps.code import Code
from tuner.kernels.steps.estimates import FLOAT, ROUNDING, Estimate, Read, evaluated, viewed
from tuner.kernels.steps.formula import Apply, Formula
from tuner.kernels.steps.positions import WIDEST, Positions, widest
from tuner.kernels.steps.reduction import unfused
from tuner.kernels.steps.spec import SpecReader, SpecWriter
from tuner.kernels.steps.step import Configuration, Launches, Lowering, Source, Step, StepReader, last_axes
from tuner.kernels.steps.view import Index, Storage, View

_FILES = {
    PORTABLE: ["attention"],
    MMA: ["instructions", "layout", "warp_products", "mma"],
    WGMMA: ["instructions", "layout", "warpgroup_products", "mma"],
}
_HALF_ROUNDING = 1e-3  # of the weights, which matrix units take as halves


@dataclass(frozen=True, eq=False)
class Attention(Source):
    """`views` are the queries, keys and values: plain, of shape (batch..., row, depth), with dense rows.

    `scores` turns the products of queries and keys, which are `products`, into what the softmax takes. Its
    positions, and those of `result`, go through the batches, then the queries, and then the keys or the
    depth.
    """

    kind = "attention"
    views: tuple[View, ...]
    scores: Formula
    products: Storage
    result: Storage = field()
    nan_is_zero: bool = False
    halves: bool = False

    @property
    def results(self) -> tuple[Storage, ...]:
        return self.result, self.products

    @property
    def dtype(self) -> str:
        return "f16" if self.halves else "f32"

    @property
    def operands(self) -> tuple[Storage, ...]:
        return tuple(view.storage for view in self.views)

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return (self.scores,)

    @property
    def sizes(self) -> AttentionSizes:
        (*batch, queries, depth), (keys, value_depth) = self.views[0].shape, self.views[2].shape[-2:]
        steps = (one for view in self.views for one in (view.index.offset, *view.index.strides[:-1]))
        alignment = math.gcd(WIDEST, depth, value_depth, *steps)
        key_axes = last_axes(self.scores.shape, keys)
        # A vector may start at any query only if each view spaces all of a batch's queries evenly.
        digits = (
            Positions(1, key_axes).first_digit(one) for view in self.scores.views for one in view.indexes()
        )
        even = all(view.plain for view in self.scores.views) and all(
            one.size % queries == 0 for one in digits
        )
        width = queries if even else math.gcd(queries, widest(WIDEST, self.scores.views, key_axes))
        return AttentionSizes(
            math.prod(batch), queries, keys, depth, value_depth, width, alignment, self.halves
        )

    def space(self, step: Step, target: Target) -> Space:
        return attention_space(self.sizes, target, plainest=bool(step.retries))

    def launches(self, step: Step, lowering: Lowering, chosen: Configuration) -> Launches:
        (target, elements), sizes, params = lowering, self.sizes, chosen.params
        # Another reader of an operand may have chosen f32 for it.
        if params["form"] != PORTABLE and any(elements[one] != "float16" for one in self.operands):
            params = attention_space(sizes._replace(halves=False), target).starts[0]
        form, params = params["form"], tiling(params)
        code, key_axes = Code(elements, step.formulas), last_axes(self.scores.shape, sizes.keys)
        defines: dict[str, Any] = {name.upper(): value for name, value in params.items() if name != "form"}
        scores = self.scores
        if form == WGMMA:
            defines |= instruction_defines(params["tile"] // 8, "KEYS_")
            defines |= instruction_defines(2 * ceil_div(sizes.value_depth, 16), "VALUES_")
        if form != PORTABLE:
            scores, scale = self._unscaled()
            defines["SCALE"] = float_literal(scale)
            width, out_width = 1, widest(8, [step.out, *step.formula.views])
            items, queries = (
                32 * params["warps"] * params["parts"],
                16 * params["warps"] * params["fragments"],
            )
            groups = sizes.batches * ceil_div(sizes.queries, queries)
            defines |= {"OUT_WIDTH": out_width, "LOCAL_BYTES": sizes.mma_bytes(params)}
        else:
            width, out_width, items = params["width"], 1, params["slots"] * params["parts"]
            groups = ceil_div(sizes.batches * ceil_div(sizes.queries, width), params["slots"])
            defines |= own_vectors(target, width)
        code.function("score", scores, Positions(width, key_axes, aligned=False), self.products)
        code.function("finish", step.formula, Positions(out_width), self.result)
        code.store("store", step.out, Positions(out_width))
        for name, view in zip(("QUERY", "KEY", "VALUE"), self.views, strict=True):
            start = Positions(1).offset(Index(view.shape[:-2], view.index.strides[:-2], view.index.offset))
            defines[f"{name}_START(at)"] = f"({code.pointer(view.storage)} + {start})"
            defines |= {
                f"{name}_PITCH": view.index.strides[-2],
                f"{name}_TYPE": code.stored_type(view.storage),
            }
        defines |= {name.upper(): getattr(sizes, name) for name in sizes._fields[:5]}
        defines |= {
            "ITEMS": items,
            "NAN_IS_ZERO": self.nan_is_zero,
            "OUT_TYPE": code.stored_type(step.out.storage),
        }
        own = (f"steps/attention/{name}.cl" for name in ("operands", *_FILES[form]))
        program = code.program(target, defines, *["matmul/mma/ptx.cl"] * (form != PORTABLE), *own)
        program = replace(program, binary_edits=BINARY_EDITS) if form == WGMMA else program
        args = ("output", *code.arguments)
        launch = Launch("attention", program, "attention", args, groups, items, self.operations(step))
        return Launches.of(in_short_launches(Plan(run=(launch,)), target), step, code)

    def _unscaled(self) -> tuple[Formula, float]:
        """Splits off a last positive factor, which costs nothing inside the exponential."""
        match self.scores.terms:
            case (View() as products, float() as scale, Apply("mul", (0, 1))) if 1e-4 < scale <= 1:
                return Formula.of(products), scale
        return self.scores, 1.0

    def operations(self, step: Step) -> int:
        sizes = self.sizes
        return 2 * self.products.size * (sizes.depth + sizes.value_depth)

    def spec(self, writer: SpecWriter) -> dict[str, Any]:
        return {
            "views": list(map(writer.view, self.views)),
            "scores": writer.formula(self.scores),
            "products": writer.tensor(self.products),
            "result": writer.tensor(self.result),
            "nan_is_zero": self.nan_is_zero,
            "dtype": self.dtype,
        }

    @classmethod
    def from_spec(cls, data: Mapping[str, Any], reader: SpecReader, step: StepReader) -> Source:
        views, scores = tuple(map(reader.view, data["views"])), reader.formula(data["scores"])
        products, result = reader.tensor(data["products"]), reader.tensor(data["result"])
        halves = one_of("type", data["dtype"], FLOAT_DTYPES) == "f16"
        return cls(views, scores, products, result, bool(data["nan_is_zero"]), halves)

    def estimate(self, at: Array, read: Read, limits: Limits) -> Mapping[Storage, Estimate]:
        sizes = self.sizes
        rows, numbers = np.unique(at // sizes.value_depth, return_inverse=True)
        by_batch = np.split(rows, 1 + np.flatnonzero(np.diff(rows // sizes.queries)))
        whole = map(np.concatenate, zip(*(self._rows(own, read) for own in by_batch), strict=True))
        return {self.result: Estimate(*(one[numbers, at % sizes.value_depth] for one in whole))}

    def _rows(self, rows: Array, read: Read) -> Estimate:
        """Computes these rows of the result, which are of one batch."""
        sizes = self.sizes
        of_keys = rows[0] // sizes.queries * sizes.keys + np.arange(sizes.keys)
        queries, keys, values = (
            viewed(view, own[:, None] * view.shape[-1] + np.arange(view.shape[-1]), read)
            for view, own in zip(self.views, (rows, of_keys, of_keys), strict=True)
        )
        products = Estimate(queries @ keys.T, ROUNDING * np.sqrt(queries**2 @ keys.T**2))
        at = rows[:, None] * sizes.keys + np.arange(sizes.keys)
        scores, errors = evaluated(self.scores, at, read, {self.products: products})
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        weights = np.nan_to_num(weights) if self.nan_is_zero else weights
        off = np.where(weights, weights * errors, 0 * errors)
        off += weights * (off.sum(axis=1, keepdims=True) + (_HALF_ROUNDING if self.halves else ROUNDING))
        return Estimate(weights @ values, off @ np.abs(values) + FLOAT.tiny)

    def sampling(self) -> tuple[int, int]:
        sizes = self.sizes
        return sizes.value_depth, 4 * sizes.keys + sizes.depth + sizes.value_depth

    def description(self, step: Step) -> str:
        sizes = self.sizes
        depths = "x".join(map(str, dict.fromkeys((sizes.depth, sizes.value_depth))))
        return f"attention of {sizes.batches} heads, {sizes.queries}x{sizes.keys}x{depths}"

    def family(self, step: Step) -> str:
        return "attention"

    def printed(self, name: Callable[[Storage], str]) -> list[str]:
        queries, keys, values = (f"{name(view.storage)}[{view.index.printed()}]" for view in self.views)
        zeros = ", or zeros where that is NaN," * self.nan_is_zero
        return [
            f"{name(self.products)} = {queries} times the transposed {keys}",
            *self.scores.printed("scores", name),
            f"{name(self.result)} = the softmax of the scores{zeros} times {values}, {self.dtype}",
        ]

    def plainer(self, step: Step) -> list[Step]:
        """Its formula leaves, and each work-item then has one query to itself."""
        return [] if step.retries else unfused(step, self)

    def in_float32(self, input: Storage | None = None) -> Source:
        return replace(self, halves=False)
