"""An ONNX model means what its own operator set says, and a set that we do not know is refused."""

import onnx
import pytest

from tests.compiler.reading import assert_as_onnx_runtime
from tests.model.graphs import Net, random_net
from tuner import InputError
from tuner.compiler.readers.formats import open_model


@pytest.mark.parametrize("opset", range(9, 19))
def test_random_graphs_in_old_operator_sets(tmp_path, opset):
    kinds = set()
    for seed in range(100 * opset, 100 * opset + 12):
        net, outputs = random_net(seed, opset=opset)
        assert_as_onnx_runtime(net, tmp_path, *outputs, limit=1e-4, note=seed)
        kinds |= {node.op_type for node in net.nodes}
    assert kinds >= {"Pad", "Slice", "ReduceMean", "Upsample" if opset == 9 else "Resize"}


@pytest.mark.parametrize(("seed", "opset"), [(0, 11), (1, 19)])
def test_random_graphs_with_large_tensors(tmp_path, seed, opset):
    net, outputs = random_net(seed, 4, opset=opset, large=True)
    assert min(net.values[name].size for name in outputs) > 65536
    assert_as_onnx_runtime(net, tmp_path, *outputs, limit=1e-4)


@pytest.mark.parametrize(
    ("opset", "installed", "message"),
    [
        (8, 20, "needs 9 or later"),
        (99, 99, "newest that tuner knows"),
        (21, 20, "installed onnx knows is 20"),
    ],
)
def test_an_unknown_operator_set_is_refused(tmp_path, monkeypatch, opset, installed, message):
    monkeypatch.setattr(onnx.defs, "onnx_opset_version", lambda: installed)
    net = Net()
    y = net.add("Relu", net.input(4))
    net.opset = opset
    with pytest.raises(InputError, match=f"operator set is {opset}.*{message}"):
        open_model(net.save(tmp_path, y))
