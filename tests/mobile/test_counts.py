"""What Mesa's compilers for Mali and Adreno make of our kernels. These are static counts, not times."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from tuner import Layer, NotApplicable, read_layers
from tuner.kernels.core.layer import FLOAT_DTYPES
from tuner.kernels.core.plan import Program
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.registry import default_methods
from tuner.kernels.methods.spaces import make_space
from tuner.selftest.operators import OPERATORS, operator_graph, operator_plan

pytestmark = pytest.mark.mobile


def faults(compiler, launches):
    found = []
    for launch in launches:
        counts, items = compiler.counts(launch.program)[launch.kernel], math.prod(launch.sizes[1])
        if counts.private_bytes or items > counts.most_items:
            found.append(f"{launch.kernel} with {items} work-items: {counts}")
    return found


@pytest.mark.parametrize("dtype", ["f32", "f16", "qasymm8"])
@pytest.mark.parametrize("network", ["resnet50", "mobilenet-v2", "srgan"])
def test_every_default_stays_in_registers(compiler, network, dtype):
    target, found, tried = compiler.target, [], set()
    layers = {replace(layer, dtype=dtype) for layer in read_layers(network)}
    for layer in layers:
        for method in default_methods(layer, target):
            with suppress(NotApplicable):  # im2col of SRGAN's last layer needs gigabytes
                plan = make_plan(layer, method, make_space(layer, method, target).default, target)
                tried.add(layer)
                found += [
                    f"{method} {layer.describe()}: {one}" for one in faults(compiler, plan.prepare + plan.run)
                ]
    assert tried == layers
    assert not found, "\n".join(dict.fromkeys(found))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_every_operator_stays_in_registers(compiler, dtype):
    plans = {name: operator_plan(operator_graph(name, dtype), compiler.target) for name in OPERATORS}
    found = [f"{name}: {one}" for name, plan in plans.items() for one in faults(compiler, plan.plan.run)]
    assert not found, "\n".join(found)


def test_the_default_block_is_as_tight_as_a_plain_kernel(compiler):
    target, layer = compiler.target, Layer(14, 14, 256, 1024, 1)
    params = make_space(layer, "gemm", target).default
    assert [params[name] for name in ("m0", "n0", "k0")] == [4, 4, 4]
    (launch,) = make_plan(layer, "gemm", params, target).run
    ours = compiler.counts(launch.program)[launch.kernel]
    plain = compiler.counts(Program(Path(__file__).with_name("plain.cl").read_text()))["plain"]
    print(f"{target.name}: ours {ours}, plain {plain}")
    assert not ours.private_bytes
    if "mali" in target.family:
        assert ours.cycles <= 1.25 * plain.cycles
