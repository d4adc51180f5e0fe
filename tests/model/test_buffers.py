"""A model on the program's own buffers, at sizes that are prepared ahead, and through pinned memory."""

import gc
import logging
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest

from tests.model.graphs import Net, assert_close, expected
from tests.model.test_model import small_net
from tuner import Choice, DeviceError, InputError, Layer, Model, Table
from tuner.device.opencl import host_copies
from tuner.device.opencl.host_copies import HostCopies
from tuner.kernels.core.plan import Buffer
from tuner.model import plans as plans_module

pytestmark = pytest.mark.slow


def upload(queue, x):
    return cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=x)


def download(queue, buffer, shape, after=None):
    y = np.empty(shape, np.float32)
    cl.enqueue_copy(queue, y, buffer, wait_for=after)
    return y


@pytest.fixture
def queue(executor):
    context = cl.Context([executor.queue.device])
    yield cl.CommandQueue(context)


def test_runs_on_the_users_buffers_take_turns_with_calls(tmp_path, queue, executor):
    net, y, pooled = small_net()
    path = net.save(tmp_path, y, pooled, open_axes=(2, 3))
    model, other = Model(path, queue=queue), cl.CommandQueue(queue.context)
    assert model.queue is queue
    for width in (6, 7, 6):
        x, called = net.weights(1, 4, 6, width), {"x": net.weights(1, 4, 6, width)}
        shapes = model.prepare({"x": x.shape}).output_shapes
        given, outputs = (
            upload(queue, 0 * x),
            {k: upload(queue, np.zeros(v, "f4")) for k, v in shapes.items()},
        )
        written = cl.enqueue_copy(other, given, x, is_blocking=False)
        other.flush()
        done = model.enqueue(given, outputs, [written])
        assert_close(model.run([y], called)[0], expected(path, called)[0], 1e-5)
        for name, theirs in zip((y, pooled), expected(path, {"x": x}), strict=True):
            assert_close(download(other, outputs[name], shapes[name], [done]), theirs, 1e-5)
    model.finish()
    sizes, foreign = {"inputs": {"x": x.shape}}, upload(executor.queue, x)
    for call, message in [
        (lambda: Model(path, queue=queue).enqueue(given, outputs), "leaves the size of x open"),
        (lambda: model.enqueue(given, outputs, done), "a list of events"),
        (
            lambda: model.enqueue(
                given, outputs | {y: cl.Buffer(queue.context, cl.mem_flags.WRITE_ONLY, 9999)}
            ),
            "read and write",
        ),
        (lambda: model.enqueue(given, outputs[y], **sizes), "a dict of buffers"),
        (lambda: model.enqueue(x, outputs, **sizes), "buffer of 576 bytes, not ndarray"),
        (lambda: model.enqueue(outputs[pooled], outputs, **sizes), "not one of 32"),
        (lambda: model.enqueue(foreign, outputs, **sizes), "not of the model's context"),
        (lambda: model.enqueue(given, dict.fromkeys(outputs, outputs[y]), **sizes), "a buffer of its own"),
        (lambda: Model(path, device="cpu", queue=queue), "not both"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_an_overflow_that_a_clip_hides_gives_nan_on_the_device_and_then_the_right_answer(tmp_path, queue):
    net = Net()
    large = net.add("Conv", net.input(1, 8, 4, 4), np.full((8, 8, 1, 1), 3e4))
    y = net.add("Conv", large, np.eye(8).reshape(8, 8, 1, 1))
    unrelated = net.add("Relu", "x")
    model = Model(net.save(tmp_path, y, unrelated), dtype="f16", queue=queue)
    x = np.ones((1, 8, 4, 4), np.float32)
    given, outputs = upload(queue, x), {name: upload(queue, x) for name in (y, unrelated)}
    model.enqueue(given, outputs)
    assert np.isnan(download(queue, outputs[unrelated], x.shape)).all()
    with pytest.raises(DeviceError, match="now kept in f32"):
        model.finish()
    model.enqueue(given, outputs)
    model.finish()
    assert_close(download(queue, outputs[y], x.shape), 24e4 * x, 1e-3)


def test_prepared_sizes_outlast_the_others(tmp_path, monkeypatch):
    planned, plan = [], plans_module.checked_plan
    monkeypatch.setattr(
        plans_module, "checked_plan", lambda *args, **how: planned.append(how["join"]) or plan(*args, **how)
    )
    monkeypatch.setattr(plans_module, "_KEPT_PLANS", 1)
    net = Net()
    model = Model(net.save(tmp_path, net.add("Relu", net.input(1, 2)), open_axes=(1,)), device="cpu")
    model.prepare({"x": (1, 2)})
    for length in (3, 4, 2, 3):
        model(np.ones((1, length), np.float32))
    assert planned == [True, False, False, False]


def test_a_program_can_ask_and_the_log_says_what_is_not_tuned(tmp_path, cpu, caplog):
    caplog.set_level(logging.INFO, "tuner")
    net, y, _ = small_net()
    path, measured = net.save(tmp_path, y), {Layer(4, 4, 4, 4, (1, 1)): [Choice(method="direct", params={})]}
    model = Model(path, Table(cpu.target, measured=measured))
    assert model.table_fits
    assert model.prepare().untuned_steps == model.prepare().steps == 2
    assert [one.getMessage().split(": ")[1] for one in caplog.records] == [
        "at x=1x4x6x6, 2 of 2 steps are not tuned"
    ]
    caplog.clear()
    assert not Model(path, Table(replace(cpu.target, driver="0.1"), measured=measured)).table_fits
    assert (caplog.records[0].levelname, "the driver 0.1" in caplog.text) == ("WARNING", True)


@pytest.mark.parametrize("size", [5, 1000])
def test_pinned_outputs_are_never_reused_while_the_caller_holds_any_part(executor, monkeypatch, size):
    monkeypatch.setattr(executor, "shares_memory", False)
    monkeypatch.setattr(host_copies, "_PIECE_BYTES", 1200)
    monkeypatch.setattr(host_copies, "_LENT_BYTES", 100)
    into, out = (Buffer(role, role, (2, size), "float32") for role in ("input", "output"))
    copies, memory, rng, held, places = (
        HostCopies(executor),
        executor.allocate(into),
        np.random.default_rng(0),
        [],
        [],
    )
    for turn in range(40):
        x = rng.random(into.shape, np.float32)
        copies.write(into, memory, x)
        y = copies.read(out, memory)
        copies.wait()
        places.append(y.base is not None)
        held = [one for one in held if rng.random() < 0.8] + [(y.T[1:], x.T[1:].copy())] * (turn < 30)
        del y
        for ours, theirs in held:
            np.testing.assert_array_equal(ours, theirs)
    assert (sum(places) > 3, all(places)) == (size == 1000, False)
    del copies, memory
    gc.collect()
    assert all(np.array_equal(*pair) for pair in held)
