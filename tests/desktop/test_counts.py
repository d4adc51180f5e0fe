"""What the compilers of Intel, AMD and NVIDIA make of our kernels. These are static counts, not times."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

import pytest

from tests.desktop.compilers import AMD, INTEL, NVIDIA, Refused, counts, target_of
from tuner import NotApplicable, read_layers
from tuner.kernels.core.layer import FLOAT_DTYPES
from tuner.kernels.matmul.matrix.instructions import INSTRUCTIONS, instructions
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.registry import default_methods
from tuner.kernels.methods.spaces import make_space
from tuner.kernels.probes import features, peak_rates
from tuner.selftest.forms import form_cases
from tuner.selftest.operators import OPERATORS, operator_graph, operator_plan

pytestmark = pytest.mark.desktop
WITH_UNITS = ["dg2", "bmg", "gfx1100", "gfx1201", "gfx942"]


def default_plan(layer, target):
    for method in default_methods(layer, target):
        with suppress(NotApplicable):
            return make_plan(layer, method, make_space(layer, method, target).default, target)
    raise AssertionError(f"no method takes {layer}")


def spills(chip, launches, allowed_bytes=0):
    found = ((launch.kernel, counts(chip, launch.program)[launch.kernel]) for launch in launches)
    return [
        f"{kernel} spills {one.spilled_bytes} bytes"
        for kernel, one in found
        if one.spilled_bytes > allowed_bytes
    ]


@pytest.mark.parametrize("dtype", ["f16", "qasymm8"])
@pytest.mark.parametrize("chip", WITH_UNITS)
def test_large_layers_have_matrix_instructions_in_their_loops_and_no_spills(chip, dtype, record_property):
    layers = [replace(one, dtype=dtype) for one in read_layers("headline") if one.operations > 1e9]
    found, registers, faults = Counter(), [], []
    for layer in layers:
        (launch,) = {one.program: one for one in default_plan(layer, target_of(chip)).run}.values()
        one = counts(chip, launch.program)[launch.kernel]
        found += one.in_loops
        registers.append(one.registers)
        faults += [f"{layer.describe()}: {one}"] * bool(one.spilled_bytes or not one.in_loops)
    named = ", ".join(f"{count} {name}" for name, count in found.items())
    record_property(
        "counts", f"{chip} {dtype}: {len(layers)} layers, {named}, at most {max(registers)} registers"
    )
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("chip", "dtype"),
    [(chip, "f32") for chip in ("dg2", "bmg", "gfx1100", "gfx942")]
    + [(chip, dtype) for chip in ("tgllp", "gfx1030") for dtype in ("f32", "f16", "qasymm8")],
)
def test_the_defaults_without_matrix_units_stay_in_registers(chip, dtype):
    plans = {one: default_plan(replace(one, dtype=dtype), target_of(chip)) for one in read_layers("headline")}
    found = [f"{layer.describe()}: {one}" for layer, plan in plans.items() for one in spills(chip, plan.run)]
    assert not found, "\n".join(found)


@pytest.mark.parametrize("chip", ["bmg", "gfx1201", "sm_52", "sm_86"])
def test_the_default_of_every_form_and_every_operator_stays_in_registers(chip):
    """Under Intel's compiler, two forms spill up to 512 bytes of a sub-group on these layers."""
    target = target_of(chip)
    plans = {f"{one.method} {one.name} {one.layer.describe()}": one.plan for one in form_cases(target)}
    for name, dtype in ((name, dtype) for name in OPERATORS for dtype in FLOAT_DTYPES):
        plans[f"{name} {dtype}"] = operator_plan(operator_graph(name, dtype), target).plan
    found = [
        f"{name}: {one}"
        for name, plan in plans.items()
        for one in spills(chip, plan.prepare + plan.run, 512 * (chip in INTEL))
    ]
    assert not found, "\n".join(found)


@pytest.mark.parametrize("chip", [*INTEL, *AMD, *NVIDIA])
def test_all_that_a_chip_claims_builds_for_it(chip):
    """Intel's instruction at the wrong sub-group size builds too, but leaves no trace in the listing."""
    target, units = target_of(chip), {one.unit for one in instructions(target_of(chip)).values()}
    assert len(units) == 2 * (chip in (*WITH_UNITS, "arl-h", "gfx90a"))
    plans = [(features.probe(name, target)[1], name in INSTRUCTIONS) for name in target.features]
    plans += [
        (peak_rates.arithmetic_plan(unit, 1, target), unit in units) for unit in peak_rates.units(target)
    ]
    for plan, on_units in plans:
        launch = plan.run[0]
        assert bool(counts(chip, launch.program)[launch.kernel].in_loops) == on_units
        assert not spills(chip, [launch])


@pytest.mark.parametrize("chip", NVIDIA)
def test_other_nvidia_cards_assemble_the_defaults_of_long_sums_and_of_large_tiles(chip):
    target, layers = target_of(chip), read_layers("headline")
    for layer, dtype in ((layers[at], dtype) for at in (18, 25) for dtype in ("f32", "f16", "qasymm8")):
        plan = default_plan(replace(layer, dtype=dtype), target)
        assert not spills(chip, plan.run)
    space = make_space(layers[18], "implicit-gemm", target)
    joined = make_plan(
        layers[18], "implicit-gemm", space.nearest({"form": "tiled", "split": 2, "sum_kernel": 0}), target
    )
    assert "clear_arrivals" in counts(chip, joined.run[0].program)


@pytest.mark.parametrize(
    ("chip", "feature"), [("sm_60", "dot_nvidia"), ("sm_75", "mma"), ("sm_86", "large_local")]
)
def test_a_card_refuses_what_it_does_not_claim(chip, feature):
    target = target_of(chip)
    assert feature not in target.features
    _, plan = features.probe(feature, replace(target, features=(*target.features, feature)))
    with pytest.raises(Refused, match=r"requires|too much shared data"):
        counts(chip, plan.run[0].program)
