"""The runtime as a program uses it, under AddressSanitizer, on a real OpenCL device."""

import os
import random
import re
import subprocess
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.answers import convolve
from tests.layers import KINDS, error_limit, random_layer
from tests.own.kernels import plain, reordering, two_launches
from tests.runtime.native import STRICT, compiled, needed, quick_cpu
from tuner import Layer
from tuner.kernels.core.layer import ACTIVATIONS, DTYPES
from tuner.kernels.core.operands import checked_operands
from tuner.kernels.core.plan import Program
from tuner.kernels.core.tensor import ELEMENTS
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.spaces import make_space
from tuner.kernels.reference.random_operands import RandomOperands
from tuner.runtime import bundle, models, store, wire
from tuner.runtime.bundle import BundledLayer, bundle_bytes
from tuner.runtime.sources import FOLDER, runner_source

pytestmark = pytest.mark.slow


def entry(layer, method, target=None, **wanted):
    target = target or quick_cpu().target
    space = make_space(layer, method, target)
    params = space.nearest(wanted) if wanted else space.default
    return BundledLayer(layer=layer, method=method, plan=make_plan(layer, method, params, target))


def lay_out(folder, entries, operands=None):
    """Returns each entry's operands and input."""
    (folder / "plans.bin").write_bytes(bundle_bytes(quick_cpu().target, entries))
    cases = []
    for index, one in enumerate(entries):
        problem = RandomOperands(one.layer, index)
        x = np.concatenate(list(problem.input_pieces())).reshape(one.layer.input_shape)
        values = operands[index] if operands else problem.operands
        arrays = {"input": x, "weights": values.weights, "bias": values.bias, "slopes": values.slopes}
        if q := values.quantisation:
            points = (q.input_zero_point, q.weight_zero_point, q.output_zero_point)
            signed = values.weights.dtype != x.dtype
            arrays["quantisation"] = np.r_[
                *points, signed, q.input_scale, q.output_scale, q.weight_scale
            ].astype("f4")
        for name, array in arrays.items():
            if array is not None:
                array.tofile(folder / f"{index}.{name}")
        cases.append((values, x))
    return cases


def assert_right(folder, entries, cases):
    for index, (one, (values, x)) in enumerate(zip(entries, cases, strict=True)):
        layer = one.layer
        checked = checked_operands(layer, values.weights, values.bias, values.slopes, values.quantisation)
        expected = convolve(layer, checked, x).ravel()
        for name in ("output", "again"):
            y = np.fromfile(folder / f"{index}.{name}", ELEMENTS[layer.dtype])
            error = np.linalg.norm(y - expected) / np.linalg.norm(expected)
            assert error <= error_limit(layer, {}), (one.method, layer.describe())


def test_a_users_kernels_with_launches_of_three_dimensions(harness, tmp_path):
    plain(), reordering(), two_launches()
    layers = [
        Layer(5, 6, 3, 5, 3, padding=1, bias=True, activation="prelu", dtype=one) for one in ("f32", "f16")
    ]
    entries = [entry(layers[0], "mine"), entry(layers[1], "reordering"), entry(Layer(4, 5, 2, 3, 1), "two")]
    cases = lay_out(tmp_path, entries)
    harness("run", tmp_path)
    assert_right(tmp_path, entries, cases)


def test_every_method_type_and_layout(harness, tmp_path):
    rng = random.Random(9)
    entries = [entry(random_layer(rng, *kind), kind[0]) for kind in KINDS]
    for dtype in ("f32", "f16"):
        entries.append(entry(Layer(6, 5, 8, 8, 3, dtype=dtype), "gemm", form="blocks", image=1))
    if not all(any(buffer.image for buffer in one.plan.buffers) for one in entries[-2:]):
        assert min(quick_cpu().target.max_image_size) == 0
    halved = entry(Layer(33, 31, 4, 8, 3), "direct")
    launches = tuple(part for launch in halved.plan.run for part in launch.split(launch.groups // 3))
    assert launches[-1].first_group
    entries.append(replace(halved, plan=replace(halved.plan, run=launches)))
    entries.append(entry(Layer(5, 5, 4, 4, 3, dtype="qasymm8"), "direct"))
    operands = [RandomOperands(one.layer, index).operands for index, one in enumerate(entries)]
    symmetric = replace(operands[-1].quantisation, weight_zero_point=0)
    operands[-1] = replace(operands[-1], weights=operands[-1].weights.view(np.int8), quantisation=symmetric)
    cases = lay_out(tmp_path, entries, operands)

    harness("run", tmp_path)

    assert_right(tmp_path, entries, cases)
    arena = np.fromfile(tmp_path / "0.arena", np.uint8)
    assert (np.r_[arena[:4096], arena[-4096:]] == 0x7F).all()
    assert (arena != 0x7F).any()
    most = max(one.plan.workspace_bytes for one in entries)
    assert most <= arena.size - 8192 < most + 4096


def test_programs_are_cached_and_a_damaged_or_foreign_one_is_built_again(harness, tmp_path):
    entries = [entry(Layer(6, 6, 4, 4, 3), "gemm")]
    cases, programs = lay_out(tmp_path, entries), len(entries[0].plan.programs)

    def builds():
        count = len(harness("run", tmp_path, TUNER_CACHE=str(tmp_path / "new" / "cache")))
        assert_right(tmp_path, entries, cases)
        return count

    assert builds() == programs > 2
    damaged, foreign, *_ = (tmp_path / "new" / "cache" / "runtime").iterdir()
    damaged.write_bytes(damaged.read_bytes()[:-1])
    driver = quick_cpu().target.driver.encode()
    body = foreign.read_bytes()[4:].replace(driver, driver[::-1], 1)
    foreign.write_bytes(zlib.crc32(body).to_bytes(4, "little") + body)
    assert builds() == 2


def test_the_epilogue_is_the_one_that_python_makes(harness, tmp_path):
    rng, entries, operands = np.random.default_rng(4), [], []
    for index in range(160):
        activation = (None, *ACTIVATIONS)[index % 5]
        layer = Layer(1, 1, 1, 8, 1, dtype=DTYPES[index % 4], bias=index % 3 > 0, activation=activation)
        values, count = RandomOperands(layer, index).operands, rng.choice([1, 8])
        wide = (2.0 ** rng.uniform(-40, 40, (3, count))).astype(np.float32)
        if values.slopes is not None:
            slopes = wide[0] * rng.integers(-1, 2, count).astype(np.float32)
            values = replace(values, slopes=None if activation == "leaky_relu" and index % 7 < 2 else slopes)
        if values.quantisation:
            output_scale = float(rng.choice([0.8, 0.1, 1e-12, 6 / 255, rng.uniform(0.01, 1)]))
            scales = replace(values.quantisation, weight_scale=wide[1], output_scale=output_scale)
            values = replace(values, quantisation=scales)
        elif layer.bias and layer.dtype == "f16":
            values.bias[:5] = [6e-8, -3e-5, 65504, np.inf, -0.0]
        entries.append(entry(layer, "direct"))
        operands.append(values)
    lay_out(tmp_path, entries, operands)
    harness("epilogues", tmp_path)
    for index, (one, v) in enumerate(zip(entries, operands, strict=True)):
        expected = checked_operands(one.layer, v.weights, v.bias, v.slopes, v.quantisation).epilogue(
            one.layer
        )
        np.testing.assert_array_equal(
            np.fromfile(tmp_path / f"{index}.epilogue", expected.dtype), expected.ravel()
        )


def test_each_misuse_gets_a_code_and_a_message(harness, tmp_path):
    target, broken = quick_cpu().target, entry(Layer(2, 2, 1, 1, 1), "direct")
    nonsense = replace(broken.plan.run[0], program=Program("misspelt;"))
    entries = [
        replace(
            entry(Layer(6, 6, 4, 4, 3, bias=True, activation="prelu"), "gemm"),
            names=("both", "second"),
            checked=True,
        ),
        replace(entry(Layer(5, 5, 4, 4, 3, dtype="qasymm8"), "direct"), names=("both",)),
        replace(broken, plan=replace(broken.plan, prepare=(), run=(nonsense,))),
    ]
    lay_out(tmp_path, entries)
    sound = (tmp_path / "plans.bin").read_bytes()
    files = {
        "empty": b"",
        "cut": sound[:-1],
        "flipped": sound.replace(b"__kernel", b"__kernal", 1),
        "newer": sound[:8] + bytes([bundle.VERSION + 1]) + sound[9:],
        "foreign": b'{"format": "tuner-table"}',
        "other-device": bundle_bytes(replace(target, name="Mali-G52"), entries),
        "other-driver": bundle_bytes(replace(target, driver="r1"), entries),
        "huge": b"",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    os.truncate(tmp_path / "huge", bundle.MAX_BYTES + 1)

    shown = {label: (int(code), message) for label, code, message, *_ in harness("misuse", tmp_path)}

    shown.pop("built")
    expected = {
        "plans.bin": (0, ""),
        "plans.bin, checked": (1, ""),
        "missing": (3, "cannot read missing: No such file"),
        ".": (3, "not a file"),
        "empty": (4, "not the plans.bin"),
        "cut": (4, "damaged"),
        "flipped": (4, "damaged"),
        "newer": (5, f"format version {bundle.VERSION + 1}"),
        "huge": (4, "past the limit of 256 MB"),
        "foreign": (4, "not the plans.bin"),
        "other-device": (6, "is for Mali-G52"),
        "other-driver": (0, ""),
        "other-driver, checked": (0, ""),
        "any device": (0, ""),
        "any device, checked": (0, ""),
        "no queue": (1, "`queue` is NULL"),
        "unordered": (1, "in order"),
        "no library": (7, "libm.so.6 cannot be used: it has no clGetPlatformIDs"),
        "memory": (4, "not the plans.bin"),
        "unknown layer": (2, "no layer 7x9x3->5 k1x2 b1 s1,1 p0,0,0,0 d1,1 g1 f32 nhwc;"),
        "unknown type": (1, "dtype"),
        "unknown name": (2, "named '%s%n'"),
        "shared name": (1, "several layers"),
        "no build": (8, "error"),
        "create in a small workspace": (1, "bytes, not 4"),
        "small workspace": (1, "bytes, not 4"),
        "unprepared": (1, "call tuner_rt_prepare"),
        "few weights": (1, "576 bytes of weights, not 575"),
        "no bias": (1, "16 bytes of bias, not 0"),
        "few slopes": (1, "one number or 4, not 2"),
        "small input": (1, "576 bytes, not 4"),
        "small output": (1, "256 bytes, not 4"),
        "in place": (1, "different buffers"),
        "no convolution": (1, "`conv` is NULL"),
        "after all that": (0, ""),
        "zero scale": (1, "output_scale must be finite and above zero"),
        "far zero point": (1, "from 0 to 255, not 256"),
    }
    assert shown.keys() == expected.keys()
    for label, (code, words) in expected.items():
        assert shown[label][0] == code, label
        assert words in shown[label][1], label


def test_a_bundle_is_for_one_model_of_adreno(harness, tmp_path, adreno):
    entries = [entry(Layer(6, 6, 4, 4, 3), "gemm")]
    lay_out(tmp_path, entries)

    def run_on_a_640(name):
        (tmp_path / "plans.bin").write_bytes(bundle_bytes(replace(quick_cpu().target, name=name), entries))
        harness("run", tmp_path, **adreno("640"))

    run_on_a_640("QUALCOMM Adreno(TM) 640")
    with pytest.raises(AssertionError, match=r"the queue is on QUALCOMM Adreno\(TM\) 640"):
        run_on_a_640("QUALCOMM Adreno(TM) 650")


def test_it_compiles_for_aarch64_with_no_warning(tmp_path):
    compiler = needed("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu")
    (tmp_path / "runner.c").write_text(runner_source())
    for source, options in ((FOLDER / "tuner_runtime.c", ["-c"]), (tmp_path / "runner.c", [])):
        built = compiled(source, tmp_path / "built", "-O2", *options, compiler=compiler)
        assert built.read_bytes()[18] == 183  # ELF's number for the architecture


def test_its_declarations_agree_with_opencls_header_and_with_python(tmp_path):
    if not Path("/usr/include/CL/cl.h").exists():
        pytest.skip("OpenCL's headers are not installed (the package opencl-c-headers)")
    source = runner_source()
    same = [(name, name[1:]) for name in sorted(set(re.findall(r"\bOCL_\w+", source)))]
    assert len(same) > 30
    same += [(one.name, one.value) for one in (*wire.Request, *wire.Reply)]
    same += [(f"TUNER_RT_{one.name}", one.value) for one in wire.RuntimeStatus]
    same += [("TUNER_RT_BUNDLE_VERSION", bundle.VERSION), ("MAX_PAYLOAD_BYTES", wire.MAX_PAYLOAD_BYTES)]
    same += [("MAX_WEIGHT_BYTES", store.MAX_WEIGHT_BYTES), ("TUNER_RT_MAX_RANK", models.MAX_RANK)]
    same += [(f"TUNER_RT_{name.upper().replace('FLOAT', 'F')}", n) for name, n in models.TYPES.items()]
    same += [
        ("sizeof(ocl_image_desc)", "sizeof(cl_image_desc)"),
        ("sizeof(ocl_image_format)", "sizeof(cl_image_format)"),
    ]
    same += [("offsetof(ocl_image_desc, height)", "offsetof(cl_image_desc, image_height)")]
    checks = "".join(f"typedef char same{at}[{a} == {b} ? 1 : -1];\n" for at, (a, b) in enumerate(same))
    # With OpenCL's own image types in the place of ours, every routine must have exactly its type.
    table = (
        "#define ocl_image_format cl_image_format\n#define ocl_image_desc cl_image_desc\n"
        "#define SAME(result, name, ...) result (*same_##name)(__VA_ARGS__) = name;\nROUTINES(SAME)\n"
    )
    headers = "#define CL_TARGET_OPENCL_VERSION 120\n#include <CL/cl.h>\n#include <CL/cl_ext.h>\n"
    (tmp_path / "both.c").write_text(source + headers + checks + table)
    subprocess.run(["cc", *STRICT, "-fsyntax-only", tmp_path / "both.c"], check=True)
