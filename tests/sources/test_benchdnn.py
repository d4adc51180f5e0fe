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
        ("mb1ic4ih8oc8oh10kh1ph1", Layer(8, 8, 4, 8, 1, padding=1)),
        ("mb1ic4ih8oc8oh10kh3", Layer(8, 8, 4, 8, 3, padding=2)),
        ("mb1ic4ih8oc8oh8kh3ph0", Layer(8, 8, 4, 8, 3, padding=(0, 2, 0, 2))),
        ("mb1ic4oc8_id1od1kd1sd2pd0_ih7kh3_iw9kw1", Layer(7, 9, 4, 8, (3, 1))),
        ("mb1ic4oc8_id7kd3_ih1kh1_iw9kw1", Layer(7, 9, 4, 8, (3, 1))),
        ("mb1ic4oc8ih7kh3ph1_pd0sd1dd0_pw0", Layer(7, 7, 4, 8, 3, padding=1)),
        ("./benchdnn --conv --dt=f16 mb1ic4oc8ih7kh3", Layer(7, 7, 4, 8, 3, dtype="f16")),
    ],
)
@pytest.mark.filterwarnings("error")
def test_descriptor(descriptor, layer):
    assert read_layers(descriptor) == [layer]


@pytest.mark.parametrize("descriptor", ["mb1ic4ih10oc8oh5kh3ph0", "mb1ic4ih10oc8oh5kh3"])
def test_output_too_small_for_any_padding_crops_with_a_warning(descriptor):
    with pytest.warns(UserWarning, match="cropped to 7x7"):
        assert read_layers(descriptor) == [Layer(7, 7, 4, 8, 3)]


@pytest.mark.parametrize(
    "axes", ["ih7oh14kh2sh2ph0", "ih7oh14kh2sh2", "ih7oh9kh3ph0", "ih7oh8kh4ph1", "ih1kh1iw5ow40kw16sw8pw4"]
)
def test_transposed_shape_is_no_forward_layer(save, axes):
    with pytest.warns(UserWarning, match="transposed.*no ordinary padding gives its output size: up"):
        layers = read_layers(save(f"ic4oc8{axes}nup\nic1ih4oc1kh1nplain", "shapes"))
    assert [layer.name for layer in layers] == ["plain"]


def test_joined_names_add_their_counts():
    (layer,) = read_layers('ic1ih4oc1kh1n"stem*3&tail&head*20"')
    assert (layer.name, layer.count) == ("stem&tail&head", 24)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--dir=FWD_I --bia-dt=f32", [(True, None)]),
        ("--bia-dt=undef,f32", [(False, None), (True, None)]),
        ("--dir=FWD_B --bia-dt=undef", [(True, None)]),
        ("--bia-dt=f32 --attr-post-ops=relu --reset", [(False, None)]),
        ("--attr-post-ops=,relu,relu:0.1", [(False, None), (False, "relu"), (False, "leaky_relu")]),
        ("--attr-post-ops='eltwise_clip:0:6'", [(False, "relu6")]),
    ],
)
def test_bias_and_activation(save, options, expected):
    layers = read_layers(save(f"{options} ic1ih4oc1kh1", "shapes"))
    assert [(layer.bias, layer.activation) for layer in layers] == expected


def test_other_post_ops_are_named(save):
    with pytest.warns(UserWarning, match=r"ignored: sum\+relu in --attr-post-ops, tanh in"):
        layers = read_layers(save("--attr-post-ops=sum+relu,relu+tanh ic1ih4oc1kh1", "shapes"))
    assert [layer.activation for layer in layers] == [None, "relu"]


@pytest.mark.filterwarnings("ignore:.*options are ignored")
@pytest.mark.parametrize(
    "command",
    [
        "benchdnn --conv --mode=P --dt=f16 {}",
        "$ OMP_NUM_THREADS=4 numactl -C 0 tests/benchdnn/benchdnn --conv -v2 --dt=f16 {} 2>&1 | tee out",
        "root@box:~# ./benchdnn \\\n  --conv --dt=\"f16\" \\\n  '{}' > out",
        '.\\benchdnn.exe --conv --dt=f16 "{}"',
        "# ./benchdnn --deconv ic1ih4oc1kh1\n./benchdnn --deconv --mb=9\n./benchdnn --dt=f16 {}",
    ],
)
def test_pasted_command(save, command):
    layers = read_layers(save(command.format("mb1ic4oc8ih7kh3"), "command.txt"))
    assert layers == [Layer(7, 7, 4, 8, 3, dtype="f16")]


@pytest.mark.parametrize("line", ["--batch=more", "--dt=f16 --batch=more", "./benchdnn --conv --batch=more"])
def test_list_of_other_lists_names_them(save, line):
    with pytest.raises(InputError, match="line 2: --batch is not followed; give more as a source"):
        read_layers(save(f"# every network\n{line}\n", "set"))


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
