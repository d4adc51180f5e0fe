"""Joining launches. Only a Hopper GPU can run the result, as in benchmarks/joined.py, so this reads text."""

import itertools
import operator
import random
import re
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from tests.layers import random_layer
from tests.model.graphs import Net, assert_close
from tests.model.transformers import graph_of
from tuner import Layer, Table
from tuner.compiler.choosing import untuned_choice
from tuner.compiler.passes import final_steps
from tuner.compiler.planning import unchecked_plan
from tuner.device.opencl.measurer import OpenCLMeasurer
from tuner.errors import Fault
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.plan import Launch, Plan, Program
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.registry import METHOD_NAMES
from tuner.kernels.methods.spaces import make_space
from tuner.kernels.steps.joining import joined
from tuner.kernels.steps.joining.bodies import body_of
from tuner.kernels.steps.joining.registers import WHILE_IDLE
from tuner.kernels.steps.joining.spaces import joinable
from tuner.kernels.text.preprocess import essential_text

HOPPER = Target(name="NVIDIA H100", compute_units=132, features=("mma", "wgmma"))
PTX = """.version 9.0
.target sm_90, texmode_independent
.entry step(
	.param .u64 .ptr .global .align 4 step_param_0,
	.param .u32 step_param_1
)
{
	.shared .align 16 .b8 step_$_a[100]; // demoted
	.shared .align 4 .b8 step_$_ab[BYTES];
	ld.param.u64 	%rd1, [step_param_0];
	ld.param.s32 	%rd2, [step_param_1];
	mov.u32 	%r1, %tid.x;
	mov.u32 	%r2, %ctaid.x;
	mov.u64 	%rd3, step_$_a;
	ld.global.nc.u32 	%r3, [%rd1];
	st.shared.u32 	[step_$_ab+4], %r3;
	bar.sync 	0;
	ret;

}
.metadata_section {
}
"""


def plan_of(*sizes, beside=()):
    """Each launch has its groups, work-items and bytes of local memory. Its source stands for its PTX."""
    launches = (
        Launch(
            "",
            Program(PTX.replace("BYTES", str(size))),
            "step",
            (f"t{at % 3}", at),
            groups,
            items,
            follows=at not in beside,
        )
        for at, (groups, items, size) in enumerate(sizes)
    )
    return joined(Plan(run=tuple(launches)), HOPPER, lambda program: program.source)


def lines_of(text):
    return [" ".join(line.split()) for line in text.splitlines() if not line.startswith((".reg", "{", "}"))]


def body_with(*lines, items=64):
    """%rd1 points to activations, and %rd2 to weights."""
    loads = [f"ld.param.u64 %rd{number + 1}, [step_param_{number}];" for number in range(2)]
    return body_of("\n".join([".entry step(", ")", "{", *loads, *lines, "ret;", "}", ""]), "step", items, [1])


def test_a_kernel_takes_registers_for_all_that_its_launch_gave_it():
    early, late, local_bytes = body_of(PTX.replace("BYTES", "200"), "step", 64, [1])
    assert local_bytes == 128 + 256
    assert "add.u32 %array1, %memory, 128;" in early
    assert lines_of(early) == [
        "mov.b64 %rd1, %argument0;",
        "cvt.s32.s64 %rd2, %argument1;",
        "mov.u32 %r1, %item;",
        "mov.u32 %r2, %group;",
        "mov.u64 %rd3, %wide_array0;",
    ]
    assert lines_of(late) == [
        "ld.global.u32 %r3, [%rd1];",
        "st.shared.u32 [%array1+4], %r3;",
        "bar.sync %barrier, 64;",
        "bra $ended;",
    ]


WEIGHTS, INPUT = "cp.async.cg.shared.global [%r1], [%rd2], 16;", "ld.global.u32 %r2, [%rd1];"


@pytest.mark.parametrize(
    ("early", "late"),
    [
        ([WEIGHTS, "ld.global.nc.u32 %r1, [%rd2+4];"], [INPUT, WEIGHTS]),
        (["add.s64 %rd3, %rd2, %rd9;", "ld.global.u32 %r1, [%rd3];"], ["st.global.u32 [%rd3], %r1;"]),
        (["selp.b64 %rd3, %rd2, %rd1, %p1;"], ["ld.global.u32 %r1, [%rd3];"]),
        ([], ["ld.global.u32 %r1, [%rd7];"]),
        ([], ["ld.u32 %r1, [%rd2];"]),
        ([], ["atom.global.add.u32 %r1, [%rd2], 1;"]),
        ([], ["$loop:", "ld.global.u32 %r1, [%rd2];", "mov.u64 %rd2, %rd1;", "@%p1 bra $loop;"]),
        (["@%p1 bra $past;", WEIGHTS, "$past:"], [INPUT]),
        ([WEIGHTS], ["@%p1 bra $past;", WEIGHTS, INPUT, "$past:"]),
        ([WEIGHTS], ["$loop:", WEIGHTS, INPUT, "@%p1 bra $loop;"]),
        ([], ["@%p1 bra $cold;", "$back:", WEIGHTS, INPUT, "$cold:", "bra.uni $back;"]),
        ([], ["@%p1 bra $ended;", WEIGHTS, INPUT]),
    ],
)
def test_every_work_item_waits_once_and_before_it_touches_what_a_run_changes(early, late):
    body = body_with(*early, *late)
    assert (lines_of(body.early)[2:], lines_of(body.late)[:-1]) == (early, late)


def test_a_bulk_copy_of_computed_weights_is_ordered_after_their_stores():
    copy = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%r1], [{}], 64, [%r2];"
    assert lines_of(body_with(copy.format("%rd1")).late)[0] == "fence.proxy.async;"
    assert "fence.proxy.async;" not in "".join(body_with(copy.format("%rd2"), INPUT)[:2])


def test_a_warp_is_filled_up_only_if_its_work_items_are_on_their_own():
    assert body_with(INPUT, items=60)
    assert not any(
        body_with(line, items=60) for line in ("bar.sync 0;", "atom.global.inc.u32 %r1, [%rd1], 9;")
    )


@pytest.mark.parametrize(
    "line",
    [
        "mov.u32 %r1, %tid.y;",
        "mov.u32 %r1, %nctaid.x;",
        "mov.b32 %r1, %envreg6;",
        "bar.sync %r1, 256;",
        "bar.arrive 1, 256;",
        "setmaxnreg.inc.sync.aligned.u32 232;",
        "call.uni other;",
        ".local .align 4 .b8 depot[8];",
        "ld.param.f32 %f1, [step_param_1];",
        "tex.2d.v4.f32.s32 {%f1, %f2, %f3, %f4}, [%rd1, {%r1, %r2}];",
    ],
)
def test_a_kernel_with_anything_else_keeps_its_own_launch(line):
    assert body_of(PTX.replace("BYTES", "4").replace("ret;", f"{line}\nret;"), "step", 64, []) is None


def with_roles(registers, items, width=128, *more):
    marks = [f"/* {words} with {registers} */" for words in ("loads", "has loaded", "sums", "has summed")]
    product = f"wgmma.mma_async.sync.aligned.m64n{width}k16.f32.f16.f16 {{%f1}}, {{%r1}}, %rd9, 1, 1, 1, 0;"
    waits = [f"wgmma.wait_group.sync.aligned {pending};" for pending in (1, 1, 0)]
    loading = [INPUT, "setmaxnreg.dec.sync.aligned.u32 40;", marks[0], f"bar.sync 0, {items};", marks[1]]
    return body_with(
        *loading, marks[2], product, *waits, *more, f"bar.arrive 0, {items};", marks[3], items=items
    )


@pytest.mark.parametrize("items", [256, 384, 512])
def test_a_wide_tile_borrows_no_more_registers_than_are_lent_and_gives_them_back(items):
    body = with_roles(116, items)
    changes = re.findall(r"setmaxnreg\.(\w+)\S+ (\d+);", body.late)
    assert [direction for direction, _ in changes] == ["dec", "inc", "inc", "dec"]
    kept, restored, borrowed, returned = (int(count) for _, count in changes)
    summing = items // 128 - 1
    assert restored == returned == 128 and borrowed >= 116 + 24
    assert summing * borrowed + (4 - summing) * kept <= 512
    assert body.alone and re.findall(r"setmaxnreg\S+ (\d+)", WHILE_IDLE) == [str(kept), "128"]


def test_a_modest_tile_borrows_nothing_and_no_product_outlasts_a_step():
    body = with_roles(100, 256)
    assert not body.alone and "setmaxnreg" not in body.late
    assert re.findall(r"wait_group\S+ (\d)", body.late) == ["1", "0", "0"]
    assert re.findall(r"bar\.\w+ %barrier, 256", body.late) == [
        f"bar.{how} %barrier, 256" for how in ("sync", "arrive")
    ]
    assert with_roles(100, 256, 64, "bar.arrive %r5, 256;").alone


@pytest.mark.parametrize("tile", [(140, 512), (60, 640), (150, 384, 256)])
def test_a_tile_that_no_loan_could_serve_keeps_its_own_launch(tile):
    assert with_roles(*tile) is None


def test_a_fused_product_takes_down_the_gates_that_it_set_up(tmp_path):
    """NVIDIA leaves it undefined to use a gate's local memory again before that."""
    net = Net()
    graph = graph_of(net, tmp_path, net.add("Relu", net.conv(net.input(8, 256, 56, 56), 256)), dtype="f16")
    plan = unchecked_plan(graph, Table(replace(HOPPER, vendor="NVIDIA"))).plan
    (text,) = (essential_text(one.program.source) for one in plan.run if one.kernel == "gemm_wgmma")
    assert "mbarrier.init" in text and "mbarrier.inval" in text


def interpreted(text, ticket, thread):
    """Follows the PTX from a drawn ticket to the start of a kernel, and returns the registers there."""
    lines = [line.rstrip(";") for line in text.splitlines()]
    known = {"%tid.x": thread, "%ticket": ticket, "[state+12]": 0, "all_memory": 0, "%leads": False}
    compute = {
        "add": operator.add,
        "sub": operator.sub,
        "mul": operator.mul,
        "shr": operator.rshift,
        "min": min,
    }
    compute |= {"mad": lambda a, b, c: a * b + c, "setp": operator.ge}
    at = lines.index("$again:") + 1
    while lines[at := at + 1] not in ("{", "$idle:", "$last:"):
        guard, name, operands = re.fullmatch(r"(?:@(\S+) )?([\w$:]+)\S* ?(.*)", lines[at]).groups()
        first, *others = operands.split(", ")
        if name == "bra" and known.get(guard, True):
            at = lines.index(f"{first}:") - 1
        elif others and "_param_" not in operands and not guard and first != "%leads":
            values = (known[one] if one in known else int(one, 0) for one in others)
            known[first] = compute.get(name, lambda value, *_: value)(*values)
    return known | {"at": lines[at]}


@pytest.mark.parametrize("seed", range(8))
def test_the_tickets_cover_every_work_group_once_and_wait_for_the_right_ones(seed):
    rng = np.random.default_rng(seed)
    sizes = [
        (
            int(rng.integers(1, 200)),
            int(rng.choice([32, 96, 128, 384, 512])),
            int(rng.choice([4, 50_000, 200_000])),
        )
        for _ in range(rng.integers(3, 7))
    ]
    beside = {at for at in range(1, len(sizes)) if rng.random() < 0.4}
    (launch,) = plan_of(*sizes, beside=beside).run
    text = launch.program.binary_edits[-1][1]
    memory, found, firsts = int(re.search(r"all_memory\[(\d+)\]", text)[1]), [], {}
    for ticket in itertools.takewhile(
        lambda one: interpreted(text, one, 0)["at"] != "$last:", itertools.count()
    ):
        for warp in itertools.takewhile(
            lambda one: one["at"] == "{", (interpreted(text, ticket, 32 * at) for at in range(16))
        ):
            firsts.setdefault(number := warp["%argument1"], ticket)
            assert warp["%needed"] == firsts[max(set(range(number + 1)) - beside)]
            assert warp["%memory"] + sizes[number][2] + 128 <= memory < 227 << 10
            assert 0 < warp["%barrier"] < 16
            found.append((number, warp["%group"], warp["%item"]))
    wanted = (itertools.product([at], range(one[0]), range(0, one[1], 32)) for at, one in enumerate(sizes))
    assert found == list(itertools.chain(*wanted))


def test_large_launches_stay_apart_and_cut_the_others_into_runs():
    small, large = (8, 64, 4), (5000, 256, 4)
    run = plan_of(small, small, large, *[small] * 3, (8, 1024, 4), *[small] * 200).run
    assert [launch.kernel for launch in run] == ["step"] * 3 + ["joined", "step", "joined", "joined"]
    assert plan_of(small, large, small, small) is None


@pytest.mark.slow
def test_joined_launches_must_give_the_same_outputs(cpu, tmp_path):
    """Here the plan's own launches stand for joined ones."""
    net = Net()
    y = net.add("Softmax", net.conv(net.input(1, 4, 6, 6), 8))
    plan, measurer = unchecked_plan(graph_of(net, tmp_path, y), Table(cpu.target)), OpenCLMeasurer()
    measurer.open(cpu)
    same = replace(plan, joined=replace(plan_of(*[(8, 64, 4)] * 3), run=plan.plan.run))
    assert measurer.try_joined(same, [net.feed["x"].ravel()]) > 0
    assert_close(measurer._with_inputs(same, [net.feed["x"].ravel()]).run({}, [y])[0], net.values[y], 1e-5)
    with pytest.raises(Fault, match="outputs differ"):
        measurer.try_joined(replace(plan, joined=Plan(run=plan.plan.run[1:])), [net.feed["x"].ravel()])


@pytest.mark.parametrize("seed", range(6))
def test_a_short_step_starts_from_configurations_that_its_layer_has_and_that_can_be_joined(seed):
    rng = np.random.default_rng(seed)
    side, (inputs, outputs) = int(rng.choice([7, 14, 40])), map(int, rng.choice([24, 128, 512], 2))
    layer = Layer(side, side, inputs, outputs, 1 + 2 * (seed % 2 and side < 40), dtype="f16")
    bare = make_space(layer, "implicit-gemm", HOPPER)
    space = joinable(bare, layer, HOPPER)
    assert "mma" in space.default["form"]
    for params in [*space.starts, *(space.draw(random.Random(seed), {"form": "wgmma"}) for _ in range(9))]:
        assert bare.violation(params) is None
        assert "warpgroups" not in params or params["frags_m"] * params.get("frags_n", 1) <= 12
    assert joinable(bare, replace(layer, batch=60_000), HOPPER) is bare


@pytest.mark.parametrize("dtype", ["f16", "f32"])
@pytest.mark.parametrize("method", METHOD_NAMES)
def test_every_method_of_a_short_step_has_first_guesses_that_can_be_planned(method, dtype):
    rng = random.Random(method)
    for layer in (
        Layer(28, 28, 128, 32, 3, dtype=dtype),
        *(random_layer(rng, method, dtype) for _ in range(3)),
    ):
        bare = make_space(layer, method, HOPPER)
        starts = joinable(bare, layer, HOPPER).starts
        assert {one.get("tile") for one in starts} == {one.get("tile") for one in bare.starts}
        assert make_plan(layer, method, starts[0], HOPPER).run


def test_a_short_step_splits_no_sum_if_that_needs_more_workspace_than_is_allowed(tmp_path):
    net = Net()
    graph = graph_of(net, tmp_path, net.conv(net.input(1, 512, 7, 7), 512), dtype="f16")
    (step,) = (one for one in final_steps(graph, HOPPER) if one.source.layer)
    free, held = (untuned_choice(step, Table(HOPPER, Limits(max_workspace=most))) for most in (None, 0))
    needed = [
        make_plan(step.source.layer, one.method, one.params, HOPPER).workspace_bytes for one in (free, held)
    ]
    assert needed[0] > needed[1] == 0


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "agrees"), [(1 + 2e-6, True), (1 + 1e-4, False)])
def test_joined_outputs_may_differ_from_separate_ones_by_rounding_alone(cpu, tmp_path, factor, agrees):
    plans, measurer = [], OpenCLMeasurer()
    for scale in (3.0, 3 * factor):
        net = Net()
        plans.append(
            unchecked_plan(graph_of(net, tmp_path, net.add("Mul", net.input(64), scale)), Table(cpu.target))
        )
    measurer.open(cpu)
    with nullcontext() if agrees else pytest.raises(Fault, match="differ from those of separate launches"):
        assert measurer.try_joined(replace(plans[0], joined=Plan(run=plans[1].plan.run)), [net.feed["x"]]) > 0
