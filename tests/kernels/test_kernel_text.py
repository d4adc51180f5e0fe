"""The `.cl` files as a reader meets them."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

from tests.model.graphs import Net
from tests.model.transformers import attend
from tuner import KernelMethod, Layer, Table
from tuner.compiler.planning import unchecked_plan
from tuner.compiler.readers.formats import open_model
from tuner.kernels import matmul
from tuner.kernels.core import source
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.registry import default_methods
from tuner.kernels.methods.spaces import make_space
from tuner.kernels.probes import peak_rates

ROOT = Path(source.__file__).parents[1]
FILES = {path.relative_to(ROOT).as_posix(): path.read_text() for path in ROOT.rglob("*.cl")}
TARGETS = (
    Target(vendor="NVIDIA", features=("mma", "large_local", "dot_nvidia")),
    Target(vendor="NVIDIA", features=("mma", "wgmma", "dot_nvidia")),
    Target(vendor="NVIDIA", compute_units=132, features=("mma", "wgmma")),
    Target(name="Mali-G610", half_math=True, max_image_size=(8192, 8192), features=("dot_arm",)),
    Target(name="FD660", platform="rusticl", features=("dot_arm_accumulate", "dot_qcom")),
    Target(vendor="Intel", features=("dot_khr", "subgroups", "xmx16_int8")),
    Target(kind="cpu", platform="Portable Computing Language", vector_width=16),
)


def plans(target):
    """Each with its form: one for every method, type and form, and those that measure peak rates."""
    for dtype in ("f32", "qasymm8"):
        layer = Layer(12, 12, 32, 32, 3, padding=1, dtype=dtype)
        for method in default_methods(layer, target):
            space = make_space(layer, method, target)
            for form in next(parameter.values for parameter in space.parameters if parameter.name == "form"):
                yield form, make_plan(layer, method, space.nearest({"form": form}), target)
    if "wgmma" in target.features:
        deep = Layer(8, 8, 512, 32, 1)
        params = make_space(deep, "gemm", target).nearest({"form": "wgmma", "parts": 2})
        yield None, make_plan(deep, "gemm", params, target)
    yield None, peak_rates.copy_plan(1024, target)
    for unit in peak_rates.units(target):
        yield None, peak_rates.arithmetic_plan(unit, 1, target)


def model_plan(target, folder):
    """It has a fused residual, a reduction, attention and, on a GPU, two steps in one launch."""
    net = Net()
    x = net.conv(net.input(1, 1, 12, 12), 32)
    y = net.conv(net.conv(net.add("Add", x, net.conv(x, 32)), 32, groups=32), 32, 1)
    heads = net.add("Reshape", net.add("Softmax", y), [1, 32, 9, 16])
    graph = open_model(net.save(folder, attend(net, heads, heads, heads))).graph(
        "f16", {"x": (1, 1, 12, 12)}, {}
    )
    return unchecked_plan(graph, Table(target)).plan


def own_plan(target):
    """It has each of our launches around a user's kernel."""
    mine = KernelMethod("text", "void conv", "conv", launch=lambda *_: (1, 1), weights=lambda _, p, w: w.T)
    layer = Layer(4, 4, 2, 2, 1, dtype="f16", activation="prelu")
    return make_plan(layer, mine.name, {"UNTUNED": 1}, target)


def opening(file):
    return FILES[file].partition("\n\n")[0]


def explained(file):
    """The names on lines such as `// IN_N, IN_STRIDE_*  their meaning`."""
    lists = re.findall(r"^// ([A-Z][\w*]*(?:, [A-Z][\w*]*)*)  +\S", opening(file), re.MULTILINE)
    return [name for names in lists for name in names.split(", ")]


def unexplained(file, injected, program_files):
    """The macros that neither the file's opening explains, nor a file of the program that it names."""
    named = re.findall(r"\w+\.cl", opening(file))
    shared = [other for other in program_files if Path(other).name in named]
    known = [name for one in (file, *shared) for name in explained(one)]
    used = injected & set(re.findall(r"\w+", re.sub(r"//.*", "", FILES[file])))
    return {macro for macro in used if not any(fnmatchcase(macro, name) for name in known)}


def test_every_injected_macro_is_explained_where_it_is_used(tmp_path):
    made = [one for target in TARGETS for one in plans(target)]
    assert {form for form, _ in made} >= {*matmul.FORMS, "plain", "halo"}
    made += [(None, model_plan(target, tmp_path)) for target in TARGETS]
    made.append((None, own_plan(TARGETS[0])))
    kinds = set()
    for text in {program.source for _, plan in made for program in plan.programs}:
        head = text.partition(source.file_code("include/common.cl"))[0]
        files = frozenset(file for file in FILES if source.file_code(file) in text)
        kinds.add((frozenset(re.findall(r"#define ([A-Z]\w*)", head)), files))
    assert {file for _, files in kinds for file in files} == set(FILES)
    missing = {
        f"{file}: {macro}"
        for injected, files in kinds
        for file in files
        for macro in unexplained(file, injected, files)
    }
    assert not missing, ", ".join(sorted(missing))
