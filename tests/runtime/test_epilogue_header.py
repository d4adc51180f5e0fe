"""The C runtime learns the length of a quantised epilogue's header from the plan."""

import subprocess
from dataclasses import replace

from tests.runtime.native import SANITIZED, compiled
from tuner import Layer
from tuner.kernels.core.source import HEADER_WORDS
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.spaces import make_space
from tuner.runtime.bundle import BundledLayer, bundle_bytes

READER = """
#include "tuner_runtime.c"

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        tuner_rt_bundle *bundle = calloc(1, sizeof *bundle);
        size_t size;
        if (read_file(argv[i], &bundle->bytes, &size, NULL)) return 1;
        if (take_bundle(bundle, size, NULL) != TUNER_RT_DAMAGED) puts(argv[i]);
        tuner_rt_close(bundle);
    }
    return 0;
}
"""


def test_a_bundle_whose_epilogue_has_no_room_for_its_layer_is_refused(tmp_path):
    layer, target = Layer(4, 4, 2, 8, 3, dtype="qasymm8"), Target()
    plan = make_plan(layer, "direct", make_space(layer, "direct", target).default, target)
    sound = plan.buffer("epilogue")

    def resized(size_bytes):
        wrong = replace(sound, shape=(size_bytes,), element="uint8")
        return replace(plan, buffers=tuple(wrong if one is sound else one for one in plan.buffers))

    rows_bytes = sound.size_bytes - 4 * HEADER_WORDS
    sizes = (1, rows_bytes - 4, rows_bytes, rows_bytes + 16, sound.size_bytes + 1, sound.size_bytes + 2**34)
    cases = {"sound": (layer, plan)} | {f"{size}-bytes": (layer, resized(size)) for size in sizes}
    cases |= {f"{count}-channels": (replace(layer, out_channels=count), plan) for count in (11, 99)}
    for name, (its_layer, its_plan) in cases.items():
        entry = BundledLayer(layer=its_layer, method="direct", plan=its_plan)
        (tmp_path / name).write_bytes(bundle_bytes(target, [entry]))
    (tmp_path / "reader.c").write_text(READER)
    reader = compiled(tmp_path / "reader.c", tmp_path / "reader", *SANITIZED)
    done = subprocess.run([reader, *cases], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["sound"]
