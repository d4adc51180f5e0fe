"""What becomes of a method's sums as they are stored. include/epilogue.cl has the kernels' side."""

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.plan import Program
from tuner.kernels.core.source import Defines, program
from tuner.kernels.core.target import Target


class Epilogue:
    """A method makes the program that stores its results with `program`, and then passes it `arguments`.

    This one applies what `defines` say. A model's step hands the method another, which applies its formula.
    """

    def __init__(self, defines: Defines) -> None:
        self.defines = dict(defines)
        self.arguments: tuple[str, ...] = ("epilogue",)

    def program(self, target: Target, defines: Defines, *files: str) -> Program:
        """`defines` must include this epilogue's own, and WRITE_WIDTH."""
        return program(target, defines, *files)


NO_EPILOGUE = Epilogue({"FINISH": False})


def layer_defines(layer: Layer) -> Defines:
    return {
        "FINISH": True,
        "ALL_CHANNELS": layer.out_channels,
        "BIAS": layer.bias,
        "SLOPES": layer.activation in ("leaky_relu", "prelu"),
        "RELU": layer.activation in ("relu", "relu6"),
        "RELU6": layer.activation == "relu6",
    }
