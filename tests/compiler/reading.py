"""Running a model's file in the NumPy interpreter, which builds no kernel."""

from tests.model.graphs import assert_close
from tuner import Table
from tuner.compiler import choosing, pairing
from tuner.compiler.interpreter import interpret
from tuner.compiler.lowering import lowered
from tuner.compiler.passes import final_steps
from tuner.compiler.readers.formats import open_model
from tuner.kernels.core.target import Target


def pair_wherever_possible(set_attribute):
    for module in (choosing, pairing):
        set_attribute(module, "paired_untuned", lambda pair, target: True)


def steps_as_run(graph, target):
    """Returns the steps of an untuned plan, which may have pairs."""
    return [one.step for one in lowered(final_steps(graph, target), Table(target))]


def graph_of(path, feed):
    file = open_model(path)
    settings = {name: x for name, x in feed.items() if file.inputs[name].is_setting}
    return file.graph("f32", {name: x.shape for name, x in feed.items() if name not in settings}, settings)


def steps_of(path, feed):
    return final_steps(graph_of(path, feed), Target())


def interpreted(path, feed):
    """Returns the outputs of the model in the file, with NumPy in the place of the kernels."""
    graph = graph_of(path, feed)
    return interpret(graph, final_steps(graph, Target()), feed)


def assert_as_onnx_runtime(net, folder, *outputs, limit=1e-5, note=""):
    for name, y in zip(outputs, interpreted(net.save(folder, *outputs), net.feed), strict=True):
        assert_close(y, net.values[name], limit, note)
