"""Times an ONNX model untuned and with the winners in tuner.db, and checks both against ONNX Runtime.

python before_and_after.py network.onnx [DEVICE]

DEVICE is part of a device's name, which is needed if tuner.db has results from several.
The model must have one float32 input, of a fixed size. The exit status is 1 if an answer is wrong.
"""

import sys
import timeit

import numpy as np
import onnxruntime

from tuner import Model, Table

path, table = sys.argv[1], Table.from_db("tuner.db", *sys.argv[2:])
session = onnxruntime.InferenceSession(path)
(image,) = session.get_inputs()
feed = {image.name: np.random.default_rng(0).random(image.shape, np.float32)}
expected = session.run(None, feed)[0]

models = {"before tuning": Model(path, Table(table.target)), "after tuning": Model(path, table)}
errors, times_ms = {}, {name: [] for name in models}
for name, model in models.items():
    errors[name] = np.linalg.norm(model.run(None, feed)[0] - expected) / np.linalg.norm(expected)
for _ in range(20):  # They take turns, so that other work on the machine slows both alike.
    for name, model in models.items():
        times_ms[name].append(timeit.timeit(lambda model=model: model.run(None, feed), number=5) * 1e3 / 5)

print(f"{path}, run whole on {table.target.name}")
for name in models:
    print(f"  {name:14} {min(times_ms[name]):7.2f} ms, with an error of {errors[name]:.1e}")
before, after = map(min, times_ms.values())
right = all(error < 1e-4 for error in errors.values())
print(f"Tuned, it runs at {before / after:.2f}x the speed.")
print("Both answers agree with ONNX Runtime's." if right else "An answer differs from ONNX Runtime's.")
sys.exit(0 if right else 1)
