"""Any layer written in a text format reads back, and any mangling of it gives layers or a clear error."""

import io
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuner import InputError, Layer, read_layers
from tuner.sources.text.layer_csv import write_table

pytestmark = pytest.mark.filterwarnings("ignore")
seeded = settings(derandomize=True, deadline=None, max_examples=120, database=None)


@st.composite
def layers(draw):
    def pair(low, high):
        return draw(st.integers(low, high)), draw(st.integers(low, high))

    groups, batch = pair(1, 4)
    rows, columns = pair(0, 3)
    channels = (groups * each for each in pair(1, 40))
    padding = rows, rows, columns, columns
    return Layer(*pair(13, 300), *channels, pair(1, 5), batch, pair(1, 3), padding, pair(1, 3), groups)


def as_table(layer):
    text = io.StringIO()
    write_table([replace(layer, name='-a, "b"')], text)
    return text.getvalue()


def as_benchdnn(layer):
    return (
        "--dir=FWD_I g{groups}mb{batch}ic{in_channels}oc{out_channels}"
        "_ih{height}oh{oh}kh{kernel_h}sh{stride_h}ph{pad_top}dh{dh}"
        '_iw{width}ow{ow}kw{kernel_w}sw{stride_w}pw{pad_left}dw{dw}n"a*2"\n'
    ).format(
        **layer.to_columns(),
        oh=layer.out_height,
        ow=layer.out_width,
        dh=layer.dilation[0] - 1,
        dw=layer.dilation[1] - 1,
    )


def as_miopen(layer):
    return (
        "Command [LogCmdConvolution] MIOpenDriver conv -n {batch} -c {in_channels} -k {out_channels} "
        "-H {height} -W {width} -y {kernel_h} -x {kernel_w} -p {pad_top} -q {pad_left} -u {stride_h} "
        "-v {stride_w} -l {dilation_h} -j {dilation_w} -g {groups} --in_layout NHWC -F 1\n"
    ).format(**layer.to_columns())


WRITERS = [as_table, as_benchdnn, as_miopen]
JUNK = st.sampled_from([*"0-,;.x\"'#*=\n\r\t\0 ²", "9" * 5000, "1e99", "--", "same", "()"]).map(str.encode)
EDITS = st.lists(st.tuples(st.integers(0, 400), st.integers(0, 6), JUNK | st.binary(max_size=3)), max_size=3)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("text") / "source"


@pytest.mark.parametrize("write", WRITERS)
@seeded
@given(layer=layers())
def test_valid_text_reads_back(path, write, layer):
    path.write_text(write(layer))
    assert read_layers(path) == [layer]


@pytest.mark.parametrize("write", WRITERS)
@seeded
@given(layer=layers(), edits=EDITS)
def test_mangled_text_gives_layers_or_one_line(path, write, layer, edits):
    data = bytearray(write(layer).encode())
    for back, length, junk in edits:
        start = len(data) - 1 - back % len(data)
        data[start : start + length] = junk
    path.write_bytes(data)
    try:
        assert read_layers(path)
    except InputError as error:
        assert str(error).startswith(f"{path}: ") and str(error).isprintable() and len(str(error)) < 2500
