import pytest

from tuner import InputError, Layer, layers_from_torch, read_layers

torch = pytest.importorskip("torch", reason="needs the torch extra")
nn, F = torch.nn, torch.nn.functional


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU6(True))
        self.shared = nn.Conv2d(8, 8, (3, 5), padding=(2, 4), dilation=2, groups=4)
        self.slopes = nn.PReLU(8)
        self.weight = nn.Parameter(torch.ones(2, 8, 1, 1))

    def forward(self, x):
        x = self.shared(self.slopes(self.shared(self.stem(x))))
        x = F.interpolate(F.pad(F.relu(x) + x, (0, 1, 2, 0)), scale_factor=1.5)
        return F.conv2d(x, self.weight, stride=2).clamp(min=0)


def test_layers_agree_with_torch_and_the_module_is_unchanged():
    net, x = Net(), torch.ones(2, 3, 20, 30)
    layers = layers_from_torch(net, x)
    assert [(layer.name, layer.bias, layer.activation) for layer in layers] == [
        ("stem.0", True, "relu6"),
        ("shared", True, "prelu"),
        ("shared", True, None),
        ("Net", False, "relu"),
    ]
    assert net.stem[1].training and net.stem[1].num_batches_tracked == 0
    with torch.profiler.profile(with_flops=True) as profile:
        assert layers[-1].output_shape == net(x).shape
    counted = sum(event.flops for event in profile.key_averages() if "conv" in event.key)
    assert sum(layer.operations for layer in layers) == counted


@pytest.mark.filterwarnings("ignore")
def test_dynamic_onnx_export_gives_the_same_layers(tmp_path):
    net, path = Net().eval(), tmp_path / "net.onnx"
    options = {"input_names": ["x"], "dynamic_axes": {"x": [0, 2, 3]}, "dynamo": False}
    torch.onnx.export(net, torch.ones(1, 3, 8, 8), path, **options)
    assert read_layers(path, inputs=["x=2x3x21x30"]) == layers_from_torch(net, torch.ones(2, 3, 21, 30))


@pytest.mark.filterwarnings("ignore")
def test_same_padding_without_a_batch_in_one_axis():
    layers = layers_from_torch(nn.Conv1d(2, 4, 4, padding="same"), {"input": torch.ones(2, 9)})
    assert layers == [Layer(1, 9, 2, 4, (1, 4), padding=(0, 0, 1, 2), layout="nchw", bias=True)]


def test_type_and_layout():
    x = torch.ones(1, 2, 4, 4).half().to(memory_format=torch.channels_last)
    conv = nn.Conv2d(2, 2, 1, bias=False).half()
    assert layers_from_torch(conv, (x,)) == [Layer(4, 4, 2, 2, 1, dtype="f16")]
    assert layers_from_torch(conv, x, dtype="f32", layout="nchw") == [Layer(4, 4, 2, 2, 1, layout="nchw")]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("kind", "size"), [("ConvReLU2d", (1, 2, 8, 8)), ("ConvReLU1d", (1, 2, 8))])
def test_quantised(kind, size):
    conv = getattr(torch.ao.nn.intrinsic.quantized, kind)(2, 4, 3, stride=2, padding=1)
    x = torch.quantize_per_tensor(torch.ones(size), 1.0, 0, torch.quint8)
    (layer,) = layers_from_torch(conv, x)
    assert (layer.dtype, layer.activation, layer.out_width) == ("qasymm8", "relu", 4)
    assert layer.out_height * layer.out_width * 4 == conv(x).numel()


def test_what_cannot_be_tuned_is_named():
    net = nn.Sequential(nn.Conv2d(2, 1, 1), nn.ConvTranspose2d(1, 1, 2), nn.Conv3d(1, 1, 1))
    with pytest.warns(UserWarning) as caught:
        assert len(layers_from_torch(net, torch.ones(1, 2, 4, 4))) == 1
    assert [str(warning.message) for warning in caught] == [
        "Sequential: left out as a transposed convolution: 1",
        "Sequential: left out as a 3-D convolution: 2",
    ]


def test_refusals():
    with pytest.raises(InputError, match="expected a torch"):
        layers_from_torch({}, torch.ones(1))
    with pytest.raises(InputError, match="no convolution"):
        layers_from_torch(nn.ReLU(), torch.ones(1))
