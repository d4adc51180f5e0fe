"""ONNX's Attention and ONNX Runtime's fused operators, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from onnx import helper

from tests.compiler.reading import interpreted, steps_of
from tests.compiler.test_operators import assert_alike
from tests.model.graphs import Net
from tuner import InputError

MICROSOFT = {"domain": "com.microsoft"}
BATCH, TOKENS, HEADS, CHANNELS = 2, 5, 4, 24
SHAPE = BATCH, TOKENS, CHANNELS
PADDING = np.int32([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]])
MASKS = {
    "none": None,
    "ends": np.int32([3, 5]),
    "ends and starts": np.int32([3, 5, 0, 1]),
    "by key": PADDING,
    "by query and key": PADDING[:, None] | np.eye(TOKENS, dtype=np.int32),
}


def kinds(net, folder, *outputs):
    return [step.source.kind for step in steps_of(net.save(folder, *outputs), net.feed)]


def attention(net, mask, shared, *, joined=False, **attributes):
    sizes = (HEADS, TOKENS, 6), (HEADS // shared, 7, 6), (HEADS // shared, 7, 3)
    shapes = [(tokens, heads * depth) if joined else (heads, tokens, depth) for heads, tokens, depth in sizes]
    attributes |= {"q_num_heads": HEADS, "kv_num_heads": HEADS // shared} if joined else {}
    operands = [net.given(net.weights(BATCH, *shape)) for shape in shapes]
    return net.add("Attention", *operands, mask, **attributes)


@pytest.mark.parametrize(
    ("mask", "shared", "causal"), list(itertools.product(("none", "bool", "float"), (1, 2, 4), (0, 1)))
)
def test_attention_is_one_step(tmp_path, mask, shared, causal):
    net = Net(shared, 23)
    biases = net.weights(*{1: (), 2: (BATCH, HEADS), 4: (BATCH, 1)}[shared], TOKENS, 7)
    given = (
        ""
        if mask == "none"
        else net.given(biases if mask == "float" else (biases > 0) | np.eye(TOKENS, 7, dtype=bool))
    )
    more = {"softcap": 2.0, "scale": 0.7} if shared == 2 else {}
    y = attention(net, given, shared, joined=bool(causal), is_causal=causal, **more)
    assert_alike(net, tmp_path, y)
    assert kinds(net, tmp_path, y) == ["reduction"] * (mask != "none") + ["attention"]


def test_a_query_that_sees_no_key_gives_zeros_and_a_nan_stays_one(tmp_path):
    net = Net(opset=23)
    mask = net.given(np.arange(TOKENS)[:, None] > np.arange(7))
    layers = [attention(net, mask, 1) for _ in range(2)]
    net.feed["input_1"][:, :, 1] = np.nan
    y, _ = interpreted(net.save(tmp_path, *layers), net.feed)
    assert not y[:, :, 0].any()
    assert np.isnan(y[:, :, 1]).all()
    np.testing.assert_allclose(y[:, :, 2:], net.values[layers[0]][:, :, 2:], 1e-4, 1e-5)
    assert kinds(net, tmp_path, *layers) == ["reduction", "attention", "attention"]


@pytest.mark.parametrize(("interleaved", "depth", "joined"), list(itertools.product((0, 1), (0, 4), (0, 1))))
def test_rotary_embedding(tmp_path, interleaved, depth, joined):
    net = Net(opset=23)
    x = net.input(*SHAPE) if joined else net.input(BATCH, HEADS, TOKENS, 6)
    tables, positions = net.weights(2, 9, (depth or 6) // 2), net.rng.integers(9, size=(BATCH, TOKENS))
    how = {"interleaved": interleaved, "rotary_embedding_dim": depth, "num_heads": HEADS}
    by_position = net.add("RotaryEmbedding", x, *tables, net.given(positions), **how)
    assert_alike(net, tmp_path, [by_position, net.add("RotaryEmbedding", x, *tables[:, positions], **how)])


@pytest.mark.parametrize("kind", ["Attention", "MultiHeadAttention"])
@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize(
    "attributes", [{}, {"unidirectional": 1}, {"scale": 0.2, "mask_filter_value": -2.0}], ids=str
)
def test_fused_attention(tmp_path, kind, mask, attributes):
    net = Net()
    mask = "ends" if (kind, mask) == ("MultiHeadAttention", "ends and starts") else mask
    given = "" if MASKS[mask] is None else net.given(MASKS[mask])
    bias = net.given(net.weights(1, HEADS, TOKENS, TOKENS)) if "scale" in attributes else ""
    if kind == "Attention":
        inputs = net.input(*SHAPE), net.weights(CHANNELS, 56, scale=0.2), net.weights(56), given, "", bias
        attributes = attributes | {"qkv_hidden_sizes": [CHANNELS, CHANNELS, 8]}
    else:
        parts = (net.given(net.weights(BATCH, TOKENS, size)) for size in (CHANNELS, CHANNELS, 8))
        inputs = *parts, net.weights(56), given, bias
    y = net.add(kind, *inputs, num_heads=HEADS, **attributes, **MICROSOFT)
    assert_alike(net, tmp_path, y)
    assert kinds(net, tmp_path, y).count("attention") == 1


@pytest.mark.parametrize("optional", [False, True])
def test_fused_normalisations_and_activations(tmp_path, optional):
    net = Net()
    x, skip = net.input(*SHAPE), net.input(*SHAPE[optional:], name="skip")
    scale, *more = net.weights(3, CHANNELS)[: 3 if optional else 1]
    how = MICROSOFT | ({"epsilon": 0.1} if optional else {})
    outputs = [
        *net.add("SkipLayerNormalization", x, skip, scale, *more, outputs=4, **how)[::3],
        *net.add("SkipSimplifiedLayerNormalization", x, skip, scale, *more[:1], outputs=4, **how)[::3],
        net.add("SimplifiedLayerNormalization", x, scale, axis=-1, epsilon=0.1),
        net.add("Gelu", x, **MICROSOFT),
        net.add("BiasGelu", x, scale, **MICROSOFT),
        net.add("FastGelu", x, *more[:1], **MICROSOFT),
        net.add("QuickGelu", x, **MICROSOFT, **{"alpha": 0.5} if optional else {}),
    ]
    assert_alike(net, tmp_path, outputs)


@pytest.mark.parametrize("optional", [False, True])
def test_fused_embedding(tmp_path, optional):
    net = Net()
    words, segments, positions = (
        net.rng.integers(size, size=(BATCH, TOKENS), dtype=np.int32) for size in (9, 2, 7)
    )
    inputs = [net.given(words), "", net.weights(9, 8), net.weights(7, 8), "", *net.weights(2, 8)]
    if optional:
        inputs[1], inputs[4] = net.given(segments), net.weights(2, 8)
        inputs += [net.given(PADDING), net.given(positions[:1])]
    assert_alike(net, tmp_path, net.add("EmbedLayerNormalization", *inputs, outputs=3, **MICROSOFT))


@pytest.mark.parametrize("flags", range(16))
def test_fused_matmul(tmp_path, flags):
    net = Net()
    how = {
        name: flags >> at & 1 for at, name in enumerate(("transA", "transB", "transBatchA", "transBatchB"))
    }
    a, b = (net.given(net.weights(3, 3, 3, 3)) for _ in range(2))
    assert_alike(net, tmp_path, net.add("FusedMatMul", a, b, alpha=0.5, **how, **MICROSOFT))


@pytest.mark.parametrize(
    ("kind", "inputs", "outputs", "attributes", "message"),
    [
        ("Attention", "x,w,,,x", "y", {}, "a cache"),
        ("Attention", "x,w", "y", {"do_rotary": 1}, "do_rotary"),
        ("Attention", "x,w,,odd", "y", {}, r"a mask of shape \(8,\)"),
        ("Attention", "x,w", "unread,y", {}, "its output 2"),
        ("Attention", "x,w", "y", {"num_heads": 5}, "into 5 heads"),
        ("MultiHeadAttention", "x", "y", {}, "only separate queries"),
        ("MultiHeadAttention", "x,x,x,,,,x,x", "y", {}, "a cache"),
        ("SkipLayerNormalization", "x,x,x", "unread,y", {}, "its output 2"),
        ("GroupQueryAttention", "x", "y", {}, "not supported: com.microsoft.GroupQueryAttention"),
    ],
)
def test_other_forms_are_refused(tmp_path, kind, inputs, outputs, attributes, message):
    net = Net()
    net.values["y"] = net.values[net.input(*SHAPE)]
    net.constants = {"w": net.weights(CHANNELS, 3 * CHANNELS), "odd": np.ones(3 * BATCH + 2, np.int32)}
    attributes = {"num_heads": HEADS} | attributes | MICROSOFT
    net.nodes.append(helper.make_node(kind, inputs.split(","), outputs.split(","), **attributes))
    with pytest.raises(InputError, match=message):
        interpreted(net.save(tmp_path, "y"), net.feed)
