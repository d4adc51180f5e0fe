"""Joining launches. Only a Hopper GPU can run the result, as in benchmarks/joined.py, so this reads text."""

import re
from dataclasses import replace

import numpy as np
import pytest

from tests.model.graphs import Net, assert_close
from tests.model.transformers import graph_of
from tuner import Table
from tuner.compiler.planning import unchecked_plan
from tuner.device.opencl.measurer import OpenCLMeasurer
from tuner.errors import Fault
from tuner.kernels.core.plan import Launch, Plan, Program
from tuner.kernels.core.target import Target
from tuner.kernels.steps.joining import joined
from tuner.kernels.steps.joining.bodies import body_of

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


def plan_of(*sizes):
    """Each launch has its groups, work-items and bytes of local memory. Its source stands for its PTX."""
    launches = (
        Launch("", Program(PTX.replace("BYTES", str(size))), "step", (f"t{at % 3}", at), groups, items)
        for at, (groups, items, size) in enumerate(sizes)
    )
    return joined(Plan(run=tuple(launches)), HOPPER, lambda program: program.source)


def test_a_kernel_takes_registers_for_all_that_its_launch_gave_it():
    text, local_bytes = body_of(PTX.replace("BYTES", "200"), "step", 64)
    assert local_bytes == 128 + 256
    assert "add.u32 %array1, %memory, 128;" in text
    assert [" ".join(line.split()) for line in text.splitlines()[5:-1]] == [
        "mov.b64 %rd1, %argument0;",
        "cvt.s32.s64 %rd2, %argument1;",
        "mov.u32 %r1, %item;",
        "mov.u32 %r2, %group;",
        "mov.u64 %rd3, %wide_array0;",
        "ld.global.u32 %r3, [%rd1];",
        "st.shared.u32 [%array1+4], %r3;",
        "bar.sync %barrier, 64;",
        "bra $ended;",
    ]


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
    assert body_of(PTX.replace("BYTES", "4").replace("ret;", f"{line}\nret;"), "step", 64) is None


@pytest.mark.parametrize("seed", range(20))
def test_the_tickets_cover_every_work_group_within_the_limits(seed):
    rng = np.random.default_rng(seed)
    sizes = [
        (
            int(rng.integers(1, 265)),
            int(rng.choice([32, 96, 128, 384, 512])),
            int(rng.choice([4, 50_000, 200_000])),
        )
        for _ in range(rng.integers(3, 9))
    ]
    (launch,) = plan_of(*sizes).run
    text = launch.program.binary_edits[-1][1]
    parts = re.findall(r"%ticket, (\d+);\n.*\n.*\nmov.u32 %kind, (\d+);\nmov.u32 %first, (\d+);", text)
    kinds = re.findall(r"%group, %ticket, (\d+), %side;\nsetp.ge.u32 %test, %group, (\d+);", text)
    memory = int(re.search(r"all_memory\[(\d+)\]", text)[1])
    for (end, kind, first), (groups, items, size) in zip(parts, sizes, strict=True):
        together, limit = map(int, kinds[int(kind)])
        assert 0 <= (int(end) - int(first)) * together - groups < together
        assert (limit, together * items <= launch.local_size, together < 16) == (groups, True, True)
        assert together * (size + 128) <= memory < 227 << 10
    assert [first for *_, first in parts] == ["0", *(end for end, *_ in parts[:-1])]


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
