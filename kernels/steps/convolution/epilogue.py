"""A step's formula as the epilogue of a method, in the place of the layer's bias and activation."""

from tuner.kernels.core.epilogue import Epilogue, layer_defines
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.plan import Program
from tuner.kernels.core.source import Defines, extended
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ELEMENTS
from tuner.kernels.steps.code import Code
from tuner.kernels.steps.positions import Positions, widest
from tuner.kernels.steps.step import Lowering, Step
from tuner.kernels.steps.view import Index, Storage

CONSTANTS = "constants"  # stands for the formula's buffer, since a method has another use for `epilogue`


class FormulaEpilogue(Epilogue):
    """It serves one plan. `code` and `arguments` are complete once the method has asked for its program.

    An 8-bit layer has `zero_points`: that of its input, and that of its weights unless it is 0.
    """

    def __init__(
        self, step: Step, layer: Layer, lowering: Lowering, zero_points: Storage | None, *, guard_nan: bool
    ) -> None:
        super().__init__(layer_defines(layer))
        self._step, self._layer, self._zero_points, self._guard_nan = step, layer, zero_points, guard_nan
        self._as_result = lowering.elements[step.out.storage] == ELEMENTS[layer.dtype]
        self.code = Code(lowering.elements, step.formulas)

    def program(self, target: Target, defines: Defines, *files: str) -> Program:
        step, code, dense = self._step, self.code, Index.dense(self._step.out.shape)
        width = widest(defines["WRITE_WIDTH"], [step.out, *step.formula.views])
        half_sums, sums = bool(defines.get("HALF_MATH")), "int32" if self._layer.quantised else "float"
        typed = "typed_" * (sums != "float" or step.out.type != "float")
        needs_at = code.convolution_function(
            f"{typed}finish",
            step.formula,
            width,
            step.source.result,
            self._layer.out_channels,
            half_sums=half_sums,
        )
        guard_nan = (half_sums or self._guard_nan) and step.out.type == "float"
        code.store(f"{typed}store", step.out, Positions(width), guard_nan=guard_nan)
        if typed:
            code.adapt(sums, step.out.type, width)
        needs_at |= not self._as_result or step.out.index != dense
        origin = [("__global const OUT_TYPE *", "origin")] * needs_at
        fused = {"FUSED": True, "FUSED_WIDTH": width, "FUSED_ORIGIN": needs_at, **code.defines(*origin)}
        if points := self._zero_points:
            first, second = (f"({code.pointer(points)})[{number}]" for number in range(2))
            centred = points.size == 1
            fused |= {"INPUT_ZERO": first, "WEIGHT_ZERO": 0 if centred else second, "CENTRED": centred}
        like_result = {view.storage for view in step.formula.views if view.plain and view.index == dense}
        if residuals := [name for name, tensor in code.tensors.items() if tensor in like_result]:
            fused["FUSED_RESIDUAL"] = residuals[-1]
        self.arguments = (CONSTANTS, *code.arguments[1:], *["output"] * needs_at)
        return extended(super().program(target, defines, *files), fused, code.text)
