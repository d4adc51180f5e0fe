"""The `acl-test-*` rows of rule-cases.csv are from Arm Compute Library's own tests (MIT licence).

Its other rows, and the cases in this file, are model-labelled: worked out from ACL's source, not run.
"""

import csv
from dataclasses import replace
from pathlib import Path

import pytest

from tuner import InputError, Layer, reference_method
from tuner.selection.acl import RULES, acl_target

CASES = list(csv.DictReader(Path(__file__).with_name("rule-cases.csv").read_text().splitlines()))


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_each_rule_gives_the_listed_method(case):
    numbers = {name: int(value) if value.isdigit() else value for name, value in case.items()}
    layer = Layer.from_columns(numbers | {"bias": False, "activation": None})
    picks = [reference_method(layer, rule, case["target"], bool(numbers["fast_math"])) for rule in RULES]
    assert picks == [case[rule] for rule in RULES]


NINE = Layer(64, 64, 32, 16, (9, 9), padding=4)
THREE = Layer(56, 56, 64, 64, (3, 3), padding=1)


@pytest.mark.parametrize(
    ("layer", "target", "expected"),
    [
        (NINE, "G71", "fft direct direct"),
        (NINE, "Mali-G710 r0p0", "direct direct gemm"),
        (replace(NINE, layout="nchw"), "G77", "fft fft fft"),
        (replace(NINE, layout="nchw", dtype="f16"), "G77", "gemm gemm gemm"),
        (Layer(1088, 1928, 64, 3, (9, 9), layout="nchw"), "G77", "gemm gemm gemm"),
        (replace(NINE, stride=(1, 3)), "G72", "gemm gemm direct"),
        (replace(NINE, stride=(3, 1)), "G72", "direct direct direct"),
        (replace(NINE, kernel=(9, 7)), "G72", "gemm gemm direct"),
        (replace(NINE, kernel=(5, 5), padding=2), "T860", "direct direct direct"),
        (replace(NINE, kernel=(5, 5), padding=2), "NVIDIA H100", "direct direct gemm"),
        (replace(THREE, padding=(2, 1, 1, 1)), "G77", "gemm gemm gemm"),
        (replace(THREE, padding=(0, 1, 0, 1)), "G77", "winograd winograd winograd"),
        (replace(THREE, groups=64), "G77", "gemm gemm gemm"),
        (replace(THREE, dilation=2), "G77", "gemm gemm gemm"),
        (replace(THREE, kernel=(1, 7), padding=(0, 0, 3, 3)), "G77", "winograd winograd winograd"),
        (replace(THREE, kernel=(1, 7), padding=(1, 0, 3, 3)), "G77", "gemm gemm gemm"),
        (replace(THREE, kernel=(1, 7), padding=(0, 0, 3, 3), layout="nchw"), "G77", "gemm gemm gemm"),
        (replace(THREE, out_channels=8), "G52", "winograd winograd direct"),
        (replace(THREE, out_channels=8), "G76", "winograd winograd direct"),
        (replace(THREE, out_channels=8), "G72", "winograd winograd winograd"),
        (Layer(56, 56, 64, 8, (1, 1)), "G77", "gemm gemm direct"),
        (Layer(224, 224, 3, 32, (3, 3), stride=2, padding=(0, 1, 0, 1)), "G77", "gemm gemm gemm"),
        (Layer(224, 224, 3, 32, (3, 3), stride=2, padding=1), "G77", "gemm gemm indirect"),
    ],
)
def test_picks_follow_what_acl_itself_accepts(layer, target, expected):
    assert [reference_method(layer, rule, target) for rule in RULES] == expected.split()


def test_targets_are_matched_by_whole_model_number():
    names = [
        "g77",
        "Mali-G725",
        "Mali-G610 MC6 r0p0",
        "Mali-G1-Ultra MC12",
        "Mali-LODX r0p0",
        "bifrost",
        "Tesla T4",
    ]
    assert list(map(acl_target, names)) == ["G77", "G725", "G610", "G1", "LODX", "BIFROST", "MIDGARD"]


def test_an_unknown_rule_is_refused_with_the_choices():
    with pytest.raises(InputError, match=r"acl-24\.11"):
        reference_method(THREE, rule="acl-2030")
