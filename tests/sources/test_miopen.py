import pytest

from tuner import InputError, Layer, read_layers
from tuner.sources import load_networks

FLAGS = "-n 1 -c 4 -H 20 -W 30 -k 8 -y 3 -x 5 -p 1 -q 2 -u 2 -v 1 -l 1 -j 3 -m conv -g 2 -F 1 -t 1"
LAYER = Layer(20, 30, 4, 8, (3, 5), 1, (2, 1), (1, 1, 2, 2), (1, 3), 2, layout="nchw")


def logged(flags, call="LogCmdConvolution"):
    return f"MIOpen(HIP): Command [{call}] ./bin/MIOpenDriver conv {flags}\n"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "log",
    [
        b"\xff\0 noise\nMIOpenDriver conv failed\nMIOpenDriver pool -n 3\n" + logged(FLAGS).encode(),
        f"\x1b[32mMIOpenDriver conv {FLAGS}\x1b[0m\r\n",
        logged(FLAGS).replace(" ", "\xa0"),
        f"$ MIOpenDriver conv {FLAGS} 2>&1 | tee out  # -n 5",
        f'{{"log": "MIOpenDriver conv {FLAGS}\\n", "stream": "stderr"}}',
        "MIOpenDriver conv " + FLAGS.replace(" -H", " \\\n  --in_h"),
    ],
)
def test_command_in_its_surroundings(save, log):
    assert read_layers(save(log, "log")) == [LAYER]


def test_defaults_and_width_never_inherits(save):
    (layer,) = read_layers(save("MIOpenDriver convfp16 -H 8 -y 5 -u 2 -z same -I NHWC -b 1 -F 1", "log"))
    assert layer == Layer(8, 32, 3, 32, (5, 3), 100, (2, 1), (1, 2, 1, 1), dtype="f16", bias=True)


def test_runs_are_counted_and_searches_are_not(save):
    (layer,) = read_layers(
        save("start\n" + logged(FLAGS, "LogCmdFindConvolution") + logged(FLAGS) * 3, "log")
    )
    assert (layer.name, layer.count) == ("line 2", 3)


def test_what_cannot_be_tuned_is_listed(save):
    commands = [
        "conv -n 1",
        "conv -F 4",
        "conv -m trans",
        "conv -_ 3 --in_d 4 -I NDHWC",
        "convbfp16 -F 1",
        "CBAInfer -F 4",
    ]
    path = save("".join(f"MIOpenDriver {command}\n" for command in commands), "log")
    with pytest.warns(UserWarning, match="left out"):
        (network,), (retyped,) = load_networks([path]), load_networks([path], dtypes=["f16"])
    assert [(entry.name, entry.reason.split(" (")[0], entry.count) for entry in network.skipped] == [
        ("line 1", "a gradient", 2),
        ("line 2", "a gradient", 1),
        ("line 3", "a transposed convolution", 1),
        ("line 4", "a 3-D convolution", 1),
        ("line 5", "a layer of type bfp16", 1),
        ("line 6", "a fused CBAInfer command", 1),
    ]
    assert [layer.name for layer in network.layers] == ["line 1"]
    assert [layer.name for layer in retyped.layers] == ["line 1", "line 5"]


def test_unknown_flag_is_named(save):
    with pytest.warns(UserWarning, match="ignored: --in_hh"):
        read_layers(save("MIOpenDriver conv --in_hh 9 -F 1", "log"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-n 1 -c 3 -H 22", "cut short"),
        ("-n -c 3 -F 1", "-n has no value"),
        ("-n 1 epoch -c 3 -F 1", "expected a flag"),
        ("-H big -F 1", "--in_h.*whole number"),
        ("-F 9", "from 0 to 7"),
        ("-I CHWN -F 1", "unknown in_layout"),
        ("-F 1 MIOpenDriver conv -F 2", "two commands"),
    ],
)
def test_refusals(save, flags, cause):
    with pytest.raises(InputError, match=f"log: line 2: .*{cause}"):
        read_layers(save(logged(FLAGS) + logged(flags), "log"))
