import pytest

from tuner import InputError, Layer, read_layers
from tuner.sources import load_networks


@pytest.mark.parametrize(
    ("descriptor", "layer"),
    [
        ('mb1ic3ih224oc64kh7sh2ph3n"stem"', Layer(224, 224, 3, 64, 7, stride=2, padding=3)),
        ("mb1ic3ih224oc64oh112kh7sh2ph3", Layer(224, 224, 3, 64, 7, stride=2, padding=3)),
        ("kh3_dh1_oc8_ih9_ic4_g2_", Layer(9, 9, 4, 8, 3, batch=2, dilation=2, groups=2)),
        ("mb1ic4iw30oc8kw5pw2", Layer(1, 30, 4, 8, (1, 5), padding=(0, 0, 2, 2))),
        ("mb1ic4ih8iw9oc8kh3kw1sh2", Layer(8, 9, 4, 8, (3, 1), stride=(2, 1))),
        ("mb1ic4ih8oc8oh4kh3sh2", Layer(8, 8, 4, 8, 3, stride=2, padding=(0, 1, 0, 1))),
        ("mb1ic4ih8oc8oh4kh1sh2", Layer(8, 8, 4, 8, 1, stride=2)),
        ("mb1ic4ih10oc8oh5kh3ph0", Layer(7, 7, 4, 8, 3)),
        ("mb1ic4ih10oc8oh5kh3", Layer(7, 7, 4, 8, 3)),
    ],
)
def test_descriptor(descriptor, layer):
    assert read_layers(descriptor) == [layer]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_list_keeps_names_and_counts(save, end):
    rows = ["# a net", 'ic1ih4oc1kh1n"net:a #1*4"  # twice', "", "ic1ih4oc2kh1_nplain ic1ih4oc3kh1"]
    layers = read_layers(save(end.join(rows), "shapes"))
    assert [(layer.name, layer.count) for layer in layers] == [("net:a #1", 4), ("plain", 1), ("line 4", 1)]


def test_options_hold_until_reset(save):
    text = """--dt=u8:s8:u8,bf16 --mb=8 --stag=abx --dir=FWD_B,BWD_D ic1ih4oc1kh1na
    --reset --alg=wino ic1ih4oc1kh1nb
    --cfg=f16f16f32 ic1ih4oc1kh1nc
    --deconv ic1ih4oc1kh1nd"""
    with pytest.warns(UserWarning, match="left out|ignored: --alg"):
        (network,) = load_networks([save(text, "batch")])
    assert network.layers == (
        Layer(4, 4, 1, 1, 1, batch=8, dtype="qasymm8", layout="nchw", bias=True),
        Layer(4, 4, 1, 1, 1, batch=2),
        Layer(4, 4, 1, 1, 1, batch=2, dtype="f16"),
    )
    assert {(entry.name, entry.reason.split(" (")[0]) for entry in network.skipped} == {
        ("a", "a layer of type bf16"),
        ("a (BWD_D)", "a gradient"),
        ("d", "a transposed convolution"),
    }


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ic3ih8oc4", "lacks kh"),
        ("ic3ih8oc4kh3sw2", "lacks iw, kw"),
        ("ic3ih8oc4kh3zz1", "cannot read 'zz1'"),
        ("ic3ih8oc4kh3kh5", "a key twice"),
        ('ic3ih8oc4kh3n"cut', "closing quote"),
        ("g2ic3ih8oc4kh3", "groups"),
        ("ic3ih8oc4oh4kh3sh0", "must be from 1"),
        ("--batch=more", "give more as a source"),
    ],
)
def test_refusals(save, line, cause):
    with pytest.raises(InputError, match=f"shapes: line 2: .*{cause}"):
        read_layers(save(f"ic1ih4oc1kh1\n{line}\n", "shapes"))


def test_source_with_nothing_to_tune_says_why():
    with pytest.raises(InputError, match="no convolution to tune; left out as a 3-D convolution: ic1id4"):
        read_layers("ic1id4oc1kd1")
