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
from tuner.kernels.steps.view import Index


class FormulaEpilogue(Epilogue):
    """It serves one plan. `code` and `arguments` are complete once the method has asked for its program."""

    def __init__(self, step: Step, layer: Layer, lowering: Lowering, *, guard_nan: bool) -> None:
        super().__init__(layer_defines(layer))
        self._step, self._layer, self._guard_nan = step, layer, guard_nan
        self._as_result = lowering.elements[step.out.storage] == ELEMENTS[layer.dtype]
        self.code = Code(lowering.elements, step.formulas)

    def program(self, target: Target, defines: Defines, *files: str) -> Program:
        step, code, dense = self._step, self.code, Index.dense(self._step.out.shape)
        width = widest(defines["WRITE_WIDTH"], [step.out, *step.formula.views])
        half_sums = bool(defines.get("HALF_MATH"))
        needs_at = code.convolution_function(
            "finish", step.formula, width, step.source.result, self._layer.out_channels, half_sums=half_sums
        )
        code.store("store", step.out, Positions(width), guard_nan=half_sums or self._guard_nan)
        needs_at |= not self._as_result or step.out.index != dense
        origin = [("__global const OUT_TYPE *", "origin")] * needs_at
        fused = {"FUSED": True, "FUSED_WIDTH": width, "FUSED_ORIGIN": needs_at, **code.defines(*origin)}
        like_result = {view.storage for view in step.formula.views if view.plain and view.index == dense}
        if residuals := [name for name, tensor in code.tensors.items() if tensor in like_result]:
            fused["FUSED_RESIDUAL"] = residuals[-1]
        self.arguments = (*code.arguments, *["output"] * needs_at)
        return extended(super().program(target, defines, *files), fused, code.text)
