"""Each format's own runtime on the CPU, to compare with: ONNX Runtime and LiteRT."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from tuner.errors import InputError
from tuner.files import read_source
from tuner.kernels.core.operands import Array
from tuner.model.sizes import InputShapes

Run = Callable[[Mapping[str, Array]], Mapping[str, Array]]


class Peer(NamedTuple):
    name: str
    run: Run


def open_peer(path: Path, sizes: InputShapes, threads: int, *, plain: bool = False) -> Peer:
    """A `plain` one runs each operator by its definition.

    Both runtimes' quick ways change an 8-bit answer.
    """
    onnx = read_source(path)[1] == "onnx"
    name, package = ("ONNX Runtime", "onnxruntime") if onnx else ("LiteRT", "ai-edge-litert")

    def refusal(error: Exception) -> InputError:
        return InputError(
            f"{name} cannot run it as given, so leave out --compare ({' '.join(str(error).split())})"
        )

    def run(feed: Mapping[str, Array]) -> Mapping[str, Array]:
        try:
            return unguarded(feed)
        except Exception as error:  # ONNX Runtime's exceptions have no common base
            raise refusal(error) from error

    try:
        unguarded = _onnx_runtime(path, threads, plain) if onnx else _litert(path, sizes, threads, plain)
    except ImportError as error:
        raise InputError(f"--compare needs {name}: pip install {package}") from error
    except Exception as error:
        raise refusal(error) from error
    return Peer(name, run)


def _onnx_runtime(path: Path, threads: int, plain: bool) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Its idle threads would otherwise take the cores from whatever is timed next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if plain:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(None, feed), strict=True))


def _litert(path: Path, sizes: InputShapes, threads: int, plain: bool) -> Run:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_REF if plain else OpResolverType.AUTO
    interpreter = Interpreter(str(path), num_threads=threads, experimental_op_resolver_type=kernels)
    inputs, outputs = (
        {one["name"] or f"{role}{one['index']}": one["index"] for one in details}
        for role, details in (
            ("input", interpreter.get_input_details()),
            ("output", interpreter.get_output_details()),
        )
    )
    for name, shape in sizes.items():
        interpreter.resize_tensor_input(inputs[name], shape)
    interpreter.allocate_tensors()

    def run(feed: Mapping[str, Array]) -> dict[str, Array]:
        for name, x in feed.items():
            interpreter.set_tensor(inputs[name], x)
        interpreter.invoke()
        return {name: interpreter.get_tensor(number) for name, number in outputs.items()}

    return run
