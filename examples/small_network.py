"""Writes a small image classifier with random weights, as something to tune when you have no model at hand.

python small_network.py network.onnx

Its kernels are from 1x1 to 9x9, some with strides or groups, so that its layers suit different methods.
"""

import sys

import numpy as np
import onnx
from onnx import helper, numpy_helper

random = np.random.default_rng(0)
nodes, weights, channels = [], [], {"image": 3}


def add(operator, name, *inputs, **attributes):
    nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
    channels[name] = channels[inputs[0]]
    return name


def conv(name, x, outputs, kernel, stride=1, groups=1):
    shape = (outputs, channels[x] // groups, kernel, kernel)
    values = {
        "weights": random.normal(0, np.prod(shape[1:]) ** -0.5, shape),
        "bias": random.random(outputs) / 4,
    }
    weights.extend(numpy_helper.from_array(one.astype("f4"), f"{name}.{key}") for key, one in values.items())
    window = {"strides": [stride] * 2, "pads": [kernel // 2] * 4, "group": groups}
    channels[add("Conv", name, x, f"{name}.weights", f"{name}.bias", **window)] = outputs
    return add("Relu", f"{name}.relu", name)


x = conv("stem", "image", 16, 5)
for stage, width, kernel in ((1, 24, 9), (2, 48, 7), (3, 96, 5), (4, 192, 3)):
    x = conv(f"stage{stage}.down", x, width, 3, stride=2)
    x = add("Add", f"stage{stage}.sum", x, conv(f"stage{stage}.residual", x, width, kernel))
    y = conv(f"stage{stage}.expand", x, 2 * width, 1)
    y = conv(f"stage{stage}.depthwise", y, 2 * width, 3, groups=2 * width)
    x = conv(f"stage{stage}.project", y, width, 1)
x = conv("classes", add("GlobalAveragePool", "pool", x), 10, 1)
add("Softmax", "scores", add("Flatten", "flat", x))

image, scores = (
    helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
    for name, shape in (("image", [1, 3, 192, 192]), ("scores", [1, 10]))
)
graph = helper.make_graph(nodes, "small network", [image], [scores], weights)
onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), sys.argv[1])
