"""The default 8-bit kernels under the newer Mesa, whose compiler has the Mali-G610's dot product."""

from dataclasses import replace

import pytest

from tests.compiler.reading import graph_of
from tests.mobile.compilers import Compiler
from tests.mobile.test_counts import faults
from tests.model.test_quantised import quantised_block
from tests.model.test_quantised_tflite import residual_block
from tuner import Table, read_layers
from tuner.compiler.planning import unchecked_plan
from tuner.kernels.methods.plans import make_plan

pytestmark = pytest.mark.mobile


@pytest.fixture(scope="module")
def g610(tmp_path_factory):
    compiler = Compiler("Mali-G610", tmp_path_factory.mktemp("g610"), newer=True)
    yield compiler
    compiler.close()


def has_dots(compiler, launches):
    return any("IDPADD" in compiler.said(launch.program) for launch in launches)


@pytest.mark.parametrize("network", ["resnet50", "mobilenet-v2"])
def test_layers(g610, network):
    """A depthwise layer has no sum over channels, and a first layer has too few."""
    for layer in dict.fromkeys(replace(layer, dtype="qasymm8") for layer in read_layers(network)):
        choice = Table(g610.target).lookup(layer)
        launches = make_plan(layer, choice.method, choice.params, g610.target).run
        assert not faults(g610, launches), layer.describe()
        assert has_dots(g610, launches) == (layer.group_in_channels > 3), layer.describe()


@pytest.mark.parametrize("form", ["QDQ", "dynamic", "TFLite"])
def test_the_steps_of_models(g610, tmp_path, form):
    path, feed = residual_block(tmp_path) if form == "TFLite" else quantised_block(tmp_path, form)
    launches = unchecked_plan(graph_of(path, feed), Table(g610.target)).plan.run
    assert not faults(g610, launches)
    assert has_dots(g610, launches)
