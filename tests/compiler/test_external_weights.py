"""ONNX models whose weights lie in other files."""

import os

import onnx
import pytest
from onnx import numpy_helper

from tests.compiler.reading import interpreted
from tests.model.graphs import Net, assert_close
from tuner import InputError
from tuner.compiler.readers.formats import open_model

WEIGHTS = "data/weights.bin"


@pytest.fixture
def saved(tmp_path):
    """Gives a net, its output and its file. An initializer and a Constant node share one other file."""
    net = Net()
    bias = net.add("Constant", value=numpy_helper.from_array(net.weights(3), "bias"))
    y = net.add("Conv", net.input(1, 2, 4, 4), net.weights(3, 2, 2, 2), bias)
    (tmp_path / "snapshot/data").mkdir(parents=True)
    (tmp_path / "blobs").mkdir()
    path = net.save(tmp_path / "snapshot", y)
    options = {"location": WEIGHTS, "size_threshold": 0, "convert_attribute": True}
    onnx.save(onnx.load(path), path, save_as_external_data=True, **options)
    assert (path.parent / WEIGHTS).stat().st_size >= 4 * (3 + 24)
    return net, y, path


@pytest.mark.parametrize(
    ("linked", "hard"),
    [([], False), ([WEIGHTS, "net.onnx"], False), ([WEIGHTS], True), (["net.onnx"], False)],
)
def test_linked_files_load(tmp_path, saved, linked, hard):
    net, y, path = saved
    for number, name in enumerate(linked):
        link = path.parent / name
        blob = link.rename(tmp_path / f"blobs/{number}")
        if hard:
            link.hardlink_to(blob)
        else:
            link.symlink_to(os.path.relpath(blob, link.parent))
    assert_close(interpreted(path, net.feed)[0], net.values[y], 1e-5)


def test_a_linked_folder_loads(tmp_path, saved):
    net, y, path = saved
    path.parent.symlink_to(path.parent.rename(tmp_path / "blobs/folder"))
    assert_close(interpreted(path, net.feed)[0], net.values[y], 1e-5)


@pytest.mark.parametrize("name", [WEIGHTS, "data"])
def test_a_link_to_another_of_the_users_files_is_refused(tmp_path, saved, name):
    link = saved[2].parent / name
    link.symlink_to(link.rename(tmp_path / "private"))
    with pytest.raises(InputError, match="a link that leads out of the model's folder"):
        open_model(saved[2])


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("location", "{folder}/" + WEIGHTS, "within the model's folder"),
        ("location", "../snapshot/" + WEIGHTS, "within the model's folder"),
        ("location", "data/../../snapshot/" + WEIGHTS, "within the model's folder"),
        ("location", "data", "not a regular file"),
        ("offset", "-4", "are wanted"),
        ("length", str(2**50), "are wanted"),
    ],
)
def test_a_place_outside_the_folder_or_the_file_is_refused(saved, key, value, message):
    path = saved[2]
    model = onnx.load(path, load_external_data=False)
    (entry,) = (one for one in model.graph.initializer[0].external_data if one.key == key)
    entry.value = value.format(folder=path.parent)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match=f"weights are in another file.*{message}"):
        open_model(path)
