"""`tuner run` and `tuner check MODEL`: real inputs, errors that nothing hides, and times that are fair."""

import json
import re
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from tests.model.graphs import Net
from tests.model.test_model import small_net
from tuner import InputError
from tuner.cli.models import turns
from tuner.cli.models.answers import answer_text, change_from
from tuner.cli.models.variants import read_variants
from tuner.model.errors import relative_error, worst_part


def detections(layout):
    """Boxes of hundreds, and scores of which a few are high and most are all but zero."""
    rng = np.random.default_rng(0)
    y = np.concatenate([rng.uniform(0, 640, (1, 4, 2100)), 1e-5 * rng.random((1, 80, 2100))], axis=1)
    y[0, 9, :12] = 0.9
    return y.transpose(layout).astype(np.float32).copy()


@pytest.mark.parametrize(("layout", "part"), [((0, 1, 2), "[:, 9, :]"), ((0, 2, 1), "[:, :, 9]")])
def test_large_boxes_hide_no_error_in_the_scores(layout, part):
    theirs = detections(layout)
    ours = np.where(theirs == np.float32(0.9), 0.45, theirs)
    assert relative_error(ours, theirs) < 1e-4
    assert worst_part(ours, theirs) == (pytest.approx(0.5, 1e-3), part)
    assert change_from(answer_text(theirs), ours).error > 0.05
    assert change_from(answer_text(theirs), theirs).error == 0
    assert worst_part(np.where(theirs < 1e-4, 1.05 * theirs, theirs), theirs).error < 1e-4


@pytest.mark.parametrize("seed", range(30))
def test_rounding_is_small_in_every_part_and_a_nan_never_is(seed):
    rng = np.random.default_rng(seed)
    y = rng.standard_normal(rng.choice([1, 2, 7, 40, 300], rng.integers(3))) * 10.0 ** rng.integers(-9, 9)
    y = np.asarray(y)
    assert worst_part(y * (1 + 1e-3 * rng.standard_normal(y.shape)), y).error < 5e-3
    assert change_from(answer_text(y), y * (1 + 1e-6)).error < 1e-5
    spoilt = y.copy()
    spoilt.flat[rng.integers(y.size)] = np.nan
    assert not worst_part(spoilt, y).error < 1
    assert not change_from(answer_text(y), spoilt).error < 1
    assert worst_part(spoilt, spoilt).error == change_from(answer_text(spoilt), spoilt).error == 0


def test_a_machine_that_drifts_changes_no_ratio_and_is_called_noisy(monkeypatch):
    now, calls = [0.0], count()
    monkeypatch.setattr(turns.time, "perf_counter", lambda: now[0])

    def taking(seconds):
        def call():
            now[0] += seconds * (1 + int(now[0]) % 2) * (1 + 2 * (next(calls) % 11 == 0))

        return turns.singly(call)

    first, second = turns.in_turn([taking(1e-3), taking(1.3e-3)], 5)
    assert second.time_us / first.time_us == pytest.approx(1.3)
    assert (first.noise, second.doubt) == pytest.approx((1, 0))
    assert first.tail > 2.9


@pytest.mark.parametrize("light_at", range(3))
def test_equal_rivals_tie_on_a_device_that_is_faster_after_light_work(monkeypatch, light_at):
    now, rested_at = [0.0], [0.0]
    monkeypatch.setattr(turns.time, "perf_counter", lambda: now[0])

    def heavy():
        now[0] += 1e-3 if now[0] < rested_at[0] + 0.03 else 1.15e-3

    def light():
        rested_at[0] = now[0] = now[0] + 1e-3

    calls = [heavy, heavy]
    calls.insert(light_at, light)
    timings = turns.in_turn([turns.singly(one) for one in calls], 3)
    del timings[light_at]
    assert timings[1].time_us == pytest.approx(timings[0].time_us)


def test_inputs_are_read_as_users_save_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net, y, _ = small_net()
    net.save(tmp_path, y, open_axes=(2, 3))
    x = net.weights(1, 4, 5, 7)
    np.save("x.npy", x), np.savez("bare.npz", x), np.savez_compressed("named.npz", x=x)
    np.save("odd=1.npy", np.asfortranarray(x.astype(">f8"))), np.savez("two.npz", x=x, label=1)
    Path("X.NPY").write_bytes(Path("x.npy").read_bytes())
    for flag in (
        "x.npy",
        " x = x.npy",
        "X.NPY",
        "bare.npz",
        "named.npz",
        "odd=1.npy",
        "x=odd=1.npy",
        "x=two.npz",
    ):
        (variant,) = read_variants(["net.onnx"], [], [flag])
        assert variant.name == "net.onnx (whole, x=1x4x5x7, f32)"
        np.testing.assert_array_equal(variant.samples[0]["x"], x, strict=True)
    np.save("bytes.npy", x.astype(np.uint8)), np.save("huge.npy", x.astype(float) * 1e300)
    np.save("flat.npy", x[0]), np.save("none.npy", x[:0]), np.savez("empty.npz")
    np.save("pickled.npy", np.array([{}])), np.save("words.npy", np.array(["a"]))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:200])
    Path("cut.npz").write_bytes(Path("named.npz").read_bytes()[:200])
    np.save("nan.npy", x * np.nan)
    Path("nothing.npy").touch()
    for flag, message in {
        "bytes.npy": "must be float32, and its file holds uint8",
        "huge.npy": "cannot hold",
        "nan.npy": "holds a NaN",
        "flat.npy": "x has 4 axes",
        "none.npy": "sizes go from 1",
        "empty.npz": "no array",
        "two.npz": "must name one of x, not 'label'",
        "z=two.npz": "no array 'z', only x, label",
        "words.npy": "plain numbers",
        "missing.npy": "missing.npy: No such file",
        **dict.fromkeys(
            ("pickled.npy", "cut.npy", "cut.npz", "nothing.npy"), "damaged, or is no file of numbers"
        ),
    }.items():
        with pytest.raises(InputError, match=message):
            read_variants(["net.onnx"], [], [flag])


@pytest.mark.slow
def test_a_real_input_settles_f16_for_run_sweep_and_export_alike(tuner, tmp_path):
    net = Net()
    raised = net.add("Conv", net.input(1, 8, 6, 6), net.weights(8, 8, 1, 1), np.full(8, 900.0))
    weights = net.weights(8, 8, 1, 1)
    small = net.add("Conv", raised, weights, -900 * weights.sum(axis=(1, 2, 3)))
    net.save(tmp_path, net.add("Concat", raised, small, axis=1))
    np.save("x.npy", net.feed["x"])
    flags = ["net.onnx", "--dtype=f16", "--device=cpu"]
    blind = json.loads(tuner("run", *flags, "--compare", "--format=json").out)["comparison"]
    assert max(blind["errors"].values()) < 1e-2 < max(blind["part_errors"].values())
    assert "f16 is NOT accurate enough" in tuner("run", *flags, "--compare").out
    flags.append("--input=x.npy")
    tuner("sweep", *flags, "--trials=1", "--method=direct", "--cooldown=0")
    text = " ".join(tuner("run", *flags, "--compare").out.split())
    assert "On this input, f16 is accurate enough" in text
    assert re.search(r"keeps \d steps? in f32", text)
    assert "tuning gains" in text
    assert "Not tuned" not in text
    done, steps = re.search(
        r"(\d+) of (\d+) steps", tuner("export", *flags, "--whole", "--format=bundle", "-ob").out
    ).groups()
    assert done == steps


@pytest.mark.slow
def test_the_profile_adds_up_to_a_call(tuner, tmp_path):
    net, y, pooled = small_net()
    net.save(tmp_path, y, pooled)
    text = tuner("run", "net.onnx", "--device=cpu", "--profile").out
    totals = text.split("where the time goes")[1].split("\n\n")[0]
    *parts, whole = map(float, re.findall(r"([\d.]+)%", totals))
    assert (sum(parts), whole) == pytest.approx((100, 100), abs=0.5)
    assert all(kind in totals for kind in ("larger convolutions", "pooling", "between launches"))


@pytest.mark.slow
def test_check_fails_on_other_answers_or_a_slower_model(tuner, tmp_path):
    net, y, pooled = small_net()
    net.save(tmp_path, y, pooled, open_axes=(2, 3))
    np.save("x.npy", net.feed["x"]), np.save("other.npy", 2 * net.feed["x"])
    written = json.loads(tuner("run", "net.onnx", "--device=cpu", "--input=x.npy", "--format=json").out)

    def check(*flags, code, **changes):
        Path("baseline.json").write_text(json.dumps(written | changes))
        done = tuner("check", "net.onnx", "--device=cpu", "--baseline=baseline.json", *flags, code=code)
        return " ".join((done.out + done.err).split())

    real, lenient = "--input=x.npy", "--max-slowdown=1000"
    assert check(real, lenient, code=0).startswith("Passed")
    assert "by the clock" in check(real, lenient, code=0, driver="older")
    assert "it is slower" in check(real, code=1, time_us=written["time_us"] / 1e4)
    assert "made with real inputs" in check(code=2)
    assert "made with other inputs" in check("--input=other.npy", code=2)
    assert "is in f32, not f16" in check(real, "--dtype=f16", code=2)
    assert "a model with the inputs ['z']" in check(real, code=2, inputs={"z": [1]})
    assert "is of Mali" in check(real, code=2, device="Mali")
    assert "no baseline" in check(real, code=2, time_us=None)
    assert "--update is for checking a table" in check(real, "--update", code=2)
    assert "nothing to check against" in tuner("check", "net.onnx", real, code=2).err
    net.constants["constant_1"][3] += 0.02
    net.save(tmp_path, y, pooled, open_axes=(2, 3))
    found = json.loads(check(real, lenient, "--format=json", code=1))
    assert not found["passed"]
    assert 1e-3 < found["answers"][y]["change"] < 3e-2
    net.save(tmp_path, y, open_axes=(2, 3))
    assert f"{pooled} has another name or shape" in check(real, lenient, code=1)
