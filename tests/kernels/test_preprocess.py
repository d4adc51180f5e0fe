"""What a plan's hash covers, held against a real C preprocessor."""

import random
import re
import shutil
import subprocess

import pytest

from tests.db.synthetic import GPU, random_layer
from tuner.kernels.core.layer import DTYPES
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.registry import default_methods
from tuner.kernels.methods.spaces import make_space
from tuner.kernels.text.preprocess import essential_text
from tuner.table.table import SHIPPED, Table

SOURCE = """
#define WIDTH 4
#define PASTE(a, b) a##b
#define HALF(n) ((n) / 2)
#define LOAD_float(p) *(p)
#define LOAD_half(p) vload_half(0, p)
#define UNUSED 1
#if HALF(WIDTH) == 2 && !defined(OTHER)
float f(float *p) { return PASTE(LOAD_, float)(p) - -WIDTH; }
#elif WIDTH
not taken
#else
nor this
#endif
"""


def preprocessed(source):
    done = subprocess.run(["cpp", "-P", "-undef"], input=source, text=True, capture_output=True, check=True)
    return re.sub(r"\s+", "", done.stdout)


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("not taken", "edited", True),
        ("UNUSED 1", "UNUSED 2\n#define ALSO_UNUSED UNUSED", True),
        ("vload_half(0, p)", "0", True),
        ("{ return", "/* a\ncomment */ {\n\n  return // another\n", True),
        ("#else", "#elif NEW_ACTIVATION\nnew\n#else", True),
        ("*(p)", "p[1]", False),
        ("- -WIDTH", "--WIDTH", False),
        ("WIDTH 4", "WIDTH 5", False),
        ("WIDTH 4", "WIDTH 6", False),
        ("#define UNUSED 1", "#define f g", False),
        ("#define UNUSED 1", "#pragma OPENCL FP_CONTRACT OFF", False),
        ("LOAD_float(p) *", "LOAD_float (p) *", False),
    ],
)
def test_only_what_the_compiler_sees_counts(old, new, same):
    assert old in SOURCE
    assert (essential_text(SOURCE.replace(old, new)) == essential_text(SOURCE)) == same


@pytest.mark.parametrize(
    "condition", ["#ifdef cl_khr_fp16", "#if CL_VERSION_2_0", "#if 1 << 2", "#if 1 / 0", "#if"]
)
def test_a_branch_that_cannot_be_decided_counts(condition):
    assert len({essential_text(f"{condition}\n{a}\n#else\n{b}\n#endif") for a in "xy" for b in "xy"}) == 4


@pytest.mark.skipif(not shutil.which("cpp"), reason="it needs a C preprocessor")
def test_the_essential_text_of_real_kernels_compiles_alike_and_has_no_branches():
    rng, h100 = random.Random(0), Table.load(next(SHIPPED.glob("*.json"))).target
    for _ in range(25):
        layer, target = random_layer(rng, dtype=rng.choice(DTYPES)), rng.choice((GPU, h100))
        method = rng.choice(default_methods(layer, target))
        plan = make_plan(layer, method, make_space(layer, method, target).draw(rng), target)
        for program in plan.programs:
            text = essential_text(program.source)
            assert "# if" not in text
            assert preprocessed(text) == preprocessed(program.source)
