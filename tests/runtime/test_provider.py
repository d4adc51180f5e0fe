"""The provider, in stock ONNX Runtime from Python and from C."""

import gc
import os
import struct
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.model.graphs import Net, assert_close, expected
from tests.model.test_split import around_lrn, sounds, speech
from tests.runtime.native import SANITIZED, compiled, opencl_environment, quick_cpu
from tuner import InputError, inference_session, provider_library
from tuner.cli.models.bundling import Destination, export_onnx
from tuner.cli.models.variants import read_variants
from tuner.compiler.choosing import for_models
from tuner.model import session as session_module
from tuner.runtime.sources import FOLDER
from tuner.table.table import Table

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "build" / "onnxruntime"
HEADERS = PACKAGE / "include" / "onnxruntime" / "core" / "session"
needs_headers = pytest.mark.skipif(
    not HEADERS.exists(), reason="`make build/onnxruntime` fetches the headers"
)


@pytest.fixture(scope="module")
def exported(tmp_path_factory, own_folders):
    """The file has two nodes of ours, with one of ONNX Runtime's between them."""
    folder, device = tmp_path_factory.mktemp("exported"), quick_cpu()
    path, feed = around_lrn(folder, open_axes=(2, 3))
    to = Destination(for_models(Table(device.target)), device)
    export_onnx(read_variants([str(path)], [], ["1x4x6x6"]), to, folder / "ours.onnx")
    return folder / "ours.onnx", feed, expected(path, feed)[0]


@pytest.fixture(scope="module")
def open_session(own_folders):
    onnxruntime.register_execution_provider_library("tuner in a test", provider_library())

    def opened(model):
        options = onnxruntime.SessionOptions()
        ours = [one for one in onnxruntime.get_ep_devices() if one.ep_name == "TunerExecutionProvider"]
        options.add_provider_for_devices(ours[:1], {})
        session = onnxruntime.InferenceSession(model, options, enable_fallback=False)
        session.disable_fallback()
        return session

    return opened


@needs_headers
def test_our_declarations_are_those_of_onnx_runtimes_headers():
    source = Path(__file__).with_name("provider_layout.c")
    done = subprocess.run(
        ["cc", "-fsyntax-only", f"-I{HEADERS}", f"-I{FOLDER}", source], capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr.decode()


@needs_headers
def test_sessions_and_threads_of_a_c_program_under_the_sanitizers(exported, tmp_path, tuner):
    path, feed, wanted = exported
    tuner("export", "--format", "provider", "-o", "provider.c")
    library = compiled(tmp_path / "provider.c", tmp_path / "provider.so", "-shared", "-fPIC", *SANITIZED)
    stock = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*"))
    (tmp_path / "libonnxruntime.so.1").symlink_to(stock)
    options = [*SANITIZED, "-isystem", HEADERS, "-Wl,--no-as-needed", stock, f"-Wl,-rpath,{tmp_path}"]
    program = compiled(ROOT / "examples" / "onnxruntime_provider.c", tmp_path / "run", *options)
    feed["x"].tofile(tmp_path / "x")
    command = [program, library, path, "x", "y", "3", "6", "20"]
    environment = os.environ | opencl_environment() | {"ASAN_OPTIONS": "detect_leaks=0"}  # drivers leak
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert_close(np.fromfile(tmp_path / "y", "f4"), wanted.ravel(), 1e-5)


def test_an_exported_model_keeps_only_the_nodes_that_are_not_ours(exported, open_session):
    path, feed, wanted = exported
    graph = onnx.load(path).graph
    assert ([node.op_type for node in graph.node], len(graph.initializer)) == (
        ["EPContext", "LRN", "EPContext"],
        0,
    )
    assert_close(open_session(path).run(None, feed)[0], wanted, 1e-5)


def test_an_exported_model_is_no_source(exported, tuner):
    assert "give the model that it was made from" in " ".join(tuner("run", exported[0], code=2).err.split())


@pytest.mark.parametrize(
    ("args", "options"), [([onnxruntime.SessionOptions()], {}), ([], {"providers": ["CPUExecutionProvider"]})]
)
def test_a_session_takes_no_arguments_of_onnx_runtimes(args, options):
    with pytest.raises(InputError, match="not ONNX Runtime's"):
        session_module.inference_session("model.onnx", *args, **options)


def _for_another_device(bundle):
    name = quick_cpu().target.name.encode()
    changed = bundle.replace(name, b"M" * len(name), 1)
    (end,) = struct.unpack_from("<I", changed, 16)
    return changed[:12] + struct.pack("<I", zlib.crc32(changed[16:end])) + changed[16:]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (_for_another_device, r"exported for MMM.*this machine has"),
        (lambda bundle: bundle[:-1], "damaged"),
        (lambda bundle: bundle[:100] + b"?" + bundle[101:], "damaged"),
        (lambda bundle: b"", "not the plans"),
    ],
)
def test_a_bundle_that_does_not_fit_is_a_clear_error(exported, open_session, change, said):
    model = onnx.load(exported[0])
    for item in (
        item for node in model.graph.node for item in node.attribute if item.name == "ep_cache_context"
    ):
        item.s = change(item.s)
    with pytest.raises(Exception, match=f"tuner: .*{said}"):
        open_session(model.SerializeToString())


def test_a_whole_model_at_two_sizes_names_them_when_it_gets_a_third(tmp_path, tuner, open_session):
    net = Net()
    path = net.save(tmp_path, net.add("Sub", net.input(2, 3), net.input(2, 3, name="a")), open_axes=(0,))
    sizes = [flag for size in ("2x3", "4x3") for name in "xa" for flag in ("--input", f"{name}={size}")]
    tuner("export", path, "--format", "onnx", "--device", "cpu", *sizes, "-o", "ours.onnx")
    session, (x, a) = open_session(tmp_path / "ours.onnx"), net.weights(2, 4, 3)
    for rows in (2, 4):
        np.testing.assert_array_equal(session.run(None, {"x": x[:rows], "a": a[:rows]})[0], (x - a)[:rows])
    with pytest.raises(Exception, match=r"no model with .*3x3.*it has .*2x3.*4x3"):
        session.run(None, {"x": x[:3], "a": a[:3]})
    assert (
        "overwrite"
        in tuner("export", path, "--format", "onnx", "--device", "cpu", *sizes, "-o", path, code=2).err
    )


def test_a_session_for_a_plain_model_is_onnx_runtimes_own(tmp_path):
    model = onnx.load(path := speech(tmp_path))
    model.metadata_props.add(key="voice", value="low")
    onnx.save(model, path)
    session, feeds = inference_session(path, device="cpu"), sounds(30, 41, 52, 33)
    assert type(session) is onnxruntime.InferenceSession
    assert session.get_modelmeta().custom_metadata_map == {"voice": "low"}
    assert [(one.name, one.shape) for one in session.get_inputs()] == [("x", [1, 4, "size2"])]
    with ThreadPoolExecutor(4) as pool:
        for (y,), feed in zip(pool.map(session.run, [None] * 4, feeds), feeds, strict=True):
            assert_close(y, *expected(path, feed), 1e-5)
    with pytest.raises(Exception, match=r"tuner: .*ONNX Runtime cannot run it"):
        session.run(None, {"x": -np.ones((1, 4, 9), "f4")})
    del session
    gc.collect()
    assert not any(one._name == str(path) for one in session_module._models.values())
