"""A damaged bundle or message is an error, never a crash."""

import io
import random
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from tests.runtime.native import SANITIZED, compiled
from tests.runtime.small_models import SCALE, toy_model
from tuner import Layer
from tuner.device.measure.answers import Answers, Region
from tuner.kernels.core.plan import Program
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.spaces import make_space
from tuner.runtime.bundle import BundledLayer, bundle_bytes
from tuner.runtime.encoding import plan_bytes, program_bytes, text, u32, u64
from tuner.runtime.store import Binaries
from tuner.runtime.wire import Frame, LinkError, Reply, Request, frame_bytes, read_frame

pytestmark = pytest.mark.slow


def bare_plan(layer, method):
    """With next to no source, so that damage falls on the structure."""
    plan = make_plan(layer, method, make_space(layer, method, Target()).default, Target())
    prepare, run = (
        tuple(replace(one, program=Program(one.stage)) for one in launches)
        for launches in (plan.prepare, plan.run)
    )
    return replace(plan, prepare=prepare, run=run)


def test_a_seeded_fuzz_of_both_parsers_finds_nothing(tmp_path):
    layer = Layer(6, 6, 2, 3, 3, layout="nchw", bias=True)
    cases = [
        (layer, "winograd"),
        (Layer(4, 4, 2, 2, 3, dtype="qasymm8"), "gemm"),
        (replace(layer, dtype="f16"), "direct"),
    ]
    entries = [
        BundledLayer(layer=one, names=("a", "b"), method=m, plan=bare_plan(one, m)) for one, m in cases
    ]
    (tmp_path / "plans.bin").write_bytes(bundle_bytes(Target(), entries))
    binaries = Binaries("compiler", {"0" * 40: b"another", SCALE.digest: b"compiled"})
    (tmp_path / "models.bin").write_bytes(
        bundle_bytes(Target(), [], [toy_model(2), toy_model(3), toy_model(2)], binaries)
    )
    plans = [bare_plan(layer, method) for method in ("winograd", "gemm")]
    regions = [*Answers.compute(layer, 0, whole=True).regions, Region(5, 3, 16, 2, 4, 2)]
    rehearsal = replace(plans[1], prepare=(), run=plans[1].run[:1])
    requests = [
        (Request.BUILD, program_bytes(Program("x"))),
        (Request.STORE, u32(1) + u64(0) + bytes(16)),
        (Request.STORE, u32(1) + u64(4096) + bytes(16)),
        (Request.HOLD, u32(1) + u64(*(buffer.size_bytes for buffer in plans[0].buffers[:4]))),
        (Request.LOAD_PLANS, u32(2) + b"".join(map(plan_bytes, plans))),
        (Request.POISON, u32(255)),
        (Request.TIME, program_bytes(Program("x")) + u32(0, 3, 0, 1, 0, 0, 2, 0, 1, 2, 5)),
        (Request.PROFILE, u32(1)),
        (Request.COMPARE, u32(0, len(regions)) + b"".join(u32(*one) for one in regions)),
        (Request.COMPILER, b""),
        (Request.BINARY, program_bytes(Program("x"))),
        (
            Request.BINARY,
            program_bytes(Program("x")) + 2 * plan_bytes(rehearsal, {rehearsal.run[0].program: 0}),
        ),
        (Request.DROP, u32(1)),
        (Request.HELLO, text("")),
    ]
    (tmp_path / "requests.bin").write_bytes(b"".join(frame_bytes(*request, 1) for request in requests))
    fuzz = compiled(Path(__file__).with_name("fuzz.c"), tmp_path / "fuzz", *SANITIZED)
    done = subprocess.run(
        [fuzz, "6000"], cwd=tmp_path, capture_output=True, text=True, check=False, timeout=300
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert min(map(int, done.stdout.split())) > 200  # of each kind, many were taken and many refused


def test_any_changed_bit_of_a_reply_is_noticed():
    sound = frame_bytes(Reply.FAILED, u32(8, 0) + text("no"), 1.5)
    assert read_frame(io.BytesIO(sound).read) == Frame(Reply.FAILED, 1.5, sound[20:])
    for bit in range(8 * len(sound)):
        damaged = (int.from_bytes(sound) ^ 1 << bit).to_bytes(len(sound))
        with pytest.raises(LinkError, match="damaged"):
            read_frame(io.BytesIO(damaged).read)


def test_a_reply_that_ends_early_is_an_error():
    rng = random.Random(1)
    for _ in range(200):
        payload = u32(rng.choice([3, 2**31, 2**32 - 1])) + rng.randbytes(3)
        with pytest.raises(LinkError, match="cut short"):
            Frame(Reply.DONE, 0, payload[: rng.randrange(8)]).take_text()
