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


@pytest.mark.filterwarnings("error")
def test_search_is_no_run_whatever_solver_each_names(save):
    log = logged(FLAGS + " -S 0", "LogCmdFindConvolution") + logged(FLAGS + " -S 37") + logged(FLAGS)
    assert [(layer, layer.count) for layer in read_layers(save(log, "log"))] == [(LAYER, 2)]


def test_layer_that_is_only_searched_for_counts_once(save):
    log = "".join(logged(FLAGS + solver, "LogCmdFindConvolution") for solver in ("", " -S 0"))
    with pytest.warns(UserWarning, match="never run counts once: line 1"):
        assert [layer.count for layer in read_layers(save(log, "log"))] == [1]


def test_depth_of_one_is_two_dimensional(save):
    depth = " --in_d 1 --fil_d 1 --pad_d 0 --conv_stride_d 1 --spatial_dim 3 --in_layout NCDHW"
    assert read_layers(save(logged(FLAGS + depth), "log")) == [LAYER]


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
    ("line", "cause"),
    [
        (logged("-n 1 -c 3 -H 22"), "cut short"),
        (logged(FLAGS)[:52] + "\n", "cut short"),
        (logged(FLAGS.replace("-u 2 -v 1 ", "")), "lacks -u"),
        (logged("-n 1 -c 3 " + FLAGS), "repeats -n"),
        (logged(FLAGS.replace("-n 1", "-n")), "-n has no value"),
        (logged(FLAGS.replace("-c", "epoch -c")), "expected a flag"),
        (logged(FLAGS.replace("-H 20", "-H 2loss")), "must be a whole number"),
        (logged(FLAGS.replace("-F 1", "-F 9")), "from 0 to 7"),
        (logged(FLAGS.replace("-g 2", "-g 3")), "must divide"),
        (logged(FLAGS + " -I CHWN"), "unknown in_layout"),
        (logged("-n 1 -c" + logged(FLAGS).strip()), "two commands"),
    ],
)
def test_garbled_line_is_named_and_left_out(save, line, cause):
    with pytest.warns(UserWarning, match=f"left out as an unreadable command: line 2: .*{cause}"):
        (network,) = load_networks([save(logged(FLAGS) + line + logged(FLAGS), "log")])
    assert (network.layers, network.layers[0].count, len(network.skipped)) == ((LAYER,), 2, 1)


def test_log_with_no_readable_command_is_refused(save):
    with pytest.raises(InputError, match=r"log: no convolution to tune.*line 1: -H .*whole number"):
        read_layers(save("MIOpenDriver conv -H big", "log"))
