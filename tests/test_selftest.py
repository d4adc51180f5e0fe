"""`tuner selftest` on a few of its checks. tests/mobile runs all of them."""

import getpass
import json
import socket
from dataclasses import replace
from functools import partial

import pytest

from tuner import Layer
from tuner.kernels import matmul
from tuner.kernels.core.target import Target
from tuner.kernels.matmul.feature import Claims
from tuner.kernels.methods.registry import METHOD_NAMES
from tuner.kernels.probes.features import claimed
from tuner.selftest import forms, operators
from tuner.sweep.settings import Settings
from tuner.table.table import shipped_table


def test_every_form_of_every_device_has_a_case():
    extensions = ["cl_arm_integer_dot_product_accumulate_int8", "cl_qcom_dot_product8"]
    targets = (
        Target(vendor="NVIDIA", features=claimed(Claims(nvidia=90))),
        Target(vendor="Intel", features=("subgroups", "xmx16_f16")),
        Target(name="Mali-G610", max_image_size=(8192, 8192), features=claimed(Claims(extensions))),
    )
    cases = [case for target in targets for case in forms.form_cases(target)]
    assert {case.name for case in cases} >= {*matmul.FORMS, "plain", "halo"}
    assert {case.method for case in cases} == set(METHOD_NAMES)


@pytest.mark.slow
def test_a_wrong_kernel_is_named_and_the_file_holds_nothing_personal(tuner, cpu, tmp_path, monkeypatch):
    sound = forms.form_cases(cpu.target)[0]
    half = tuple(replace(one, groups=one.groups // 2) for one in sound.plan.run)
    cases = [sound, sound._replace(name="cut short", plan=replace(sound.plan, run=half))]
    monkeypatch.setattr(forms, "form_cases", lambda _: cases)
    monkeypatch.setattr(operators, "check_operators", partial(operators.check_operators, names=["softmax"]))
    layer = Layer(4, 4, 8, 8, 1)
    monkeypatch.setattr("tuner.selftest.table.read_layers", lambda name, dtype: [layer])
    monkeypatch.setattr("tuner.selftest.table.Settings", partial(Settings, trials=1, methods=("direct",)))
    said = tuner("selftest", "--device=cpu", "--time=1m", code=1).out
    assert all(part in said for part in ("cut short", "(5e-05)", "(0.002)", "3 of 4 checks passed."))
    text = (tmp_path / "tuner-selftest.json").read_text()
    checks = json.loads(text)["checks"]
    assert [one["status"] for one in checks] == ["ok", "wrong", "ok", "ok"]
    assert all(one["time_us"] > 0 for one in checks if one["status"] == "ok")
    assert not any(f'"{word}' in text for word in (socket.gethostname(), getpass.getuser(), "/"))
    (tmp_path / "shipped").mkdir()
    (tmp_path / "shipped/cpu.json").write_text(json.dumps(json.loads(text)["table"]))
    monkeypatch.setattr("tuner.table.table.SHIPPED", tmp_path / "shipped")
    assert shipped_table(cpu.target).lookup(layer).source == "measured"
