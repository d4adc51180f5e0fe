import pytest

from tuner import InputError, Layer, read_layers
from tuner.sources.text.layer_csv import read_rows

CLEAN = "name,height,width,in_channels,out_channels,kernel,stride\nstem,224,1080,3,64,7,2\n"
STEM = Layer(224, 1080, 3, 64, (7, 7), stride=(2, 2))
SHAPE = "height,width,in_channels,out_channels"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("64", "64,0").replace("1080", "1.080"),
        CLEAN.replace(",", " ,\xa0").replace("64", "64.0"),
        CLEAN.replace("1080", '"1,080"').replace("64", "6.4E+01"),
        'My "net, width and all,,\n\n' + CLEAN.replace("\n", "\n,,,,,,\n\n") + "# checked, twice\n",
        CLEAN.replace("\n", ",,\n") + CLEAN.splitlines()[0] + ",,",
        "```csv\n" + CLEAN + "```\n",
        'Stride,Kernel Size,Out-Channels,IN_CHANNELS,Width,Height,Layer\n"(2, 2)",7 x 7,64,3,1080,224,stem',
    ],
)
def test_saved_forms_read_as_the_clean_one(save, text):
    (layer,) = read_layers(save(text))
    assert (layer, layer.name) == (STEM, "stem")


@pytest.mark.parametrize(
    ("columns", "cells", "fields"),
    [
        ("kernel,pad", "1x7,same", {"kernel": (1, 7), "padding": (0, 0, 3, 3)}),
        ("kernel,pad,stride", "3,SAME,2", {"kernel": 3, "stride": 2, "padding": (0, 1, 1, 1)}),
        ("kernel,pad,dilation", "2,same,3", {"kernel": 2, "dilation": 3, "padding": (1, 2, 1, 2)}),
        (
            "kernel_size,dilation_rate,padding,use_bias,data_format",
            '3,"(2, 1)",same,True,channels_first',
            {"kernel": 3, "dilation": (2, 1), "padding": (2, 2, 1, 1), "bias": True, "layout": "nchw"},
        ),
        (
            "kernel_shape,dilations,pads,group",
            '"[3, 3]","[2, 2]","[1, 1, 1, 1]",2',
            {"kernel": 3, "dilation": 2, "padding": 1, "groups": 2},
        ),
        (
            "filter_height,filter_width,dilation_w_factor,fused_activation_function",
            "1,3,2,RELU6",
            {"kernel": (1, 3), "dilation": (1, 2), "activation": "relu6"},
        ),
        ("kernel,pad", "3,1x2", {"kernel": 3, "padding": (1, 1, 2, 2)}),
        ("kernel_h,kernel_w,pad_left,stride", "3,5,2,", {"kernel": (3, 5), "padding": (0, 0, 2, 0)}),
        ("kernel,pad,out_height,out_width", "3,valid,6,7", {"kernel": 3}),
        (
            "kernel,bias,activation",
            "1,TRUE,Leaky ReLU",
            {"kernel": 1, "bias": True, "activation": "leaky_relu"},
        ),
        (
            "kernel,dtype,layout,activation",
            "1,FP16,NCHW,None",
            {"kernel": 1, "dtype": "f16", "layout": "nchw"},
        ),
    ],
)
def test_columns(save, columns, cells, fields):
    assert read_layers(save(f"{SHAPE},{columns}\n8,9,4,6,{cells}")) == [Layer(8, 9, 4, 6, **fields)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("n,c,h,w,k\n1,3,8,8,4", r"line 1: single-letter headers \(n, c, h, w, k\).*in_channels"),
        (f'{SHAPE},kernel,pads\n8,8,3,4,3,"[0, 0, 1, 1]"', "order the sides.*use pad_top"),
        ("1,2,3\n", "no header row"),
        (f"{SHAPE}\n8,8,3,4", "lacks kernel"),
        (f"{SHAPE},kernel,Kernel\n8,8,3,4,3,5", "two columns give kernel"),
        (f"{SHAPE},kernel,kernel_h\n8,8,3,4,3,5", "kernel_h is 5, but kernel makes it 3"),
        (f"{SHAPE},kernel,out_width\n8,8,3,4,3,8", "out_width is stated as 8, but the shape gives 6"),
        (f'{SHAPE},kernel,name\n8,8,3,4,3,"a\n8,8,3,5,3,b\n', "line 2: a quote is not closed"),
        (f"{SHAPE},kernel,pad,stride\n8,8,3,4,3,same,0", "stride must be at least 1"),
        ("title\n" + CLEAN + "\nb,8,8,3,4.5,3,1", "line 5: out_channels must be a whole number, not '4.5'"),
        (CLEAN + "b,8,8,3,1.000,3,1", "could be 1 or 1000"),
        (CLEAN + "b,8,8,3,4,3", "line 3: the row has 6 cells where the header has 7"),
        (CLEAN + "b,8,1,080,3,4,3,1", "8 cells"),
        (CLEAN + "b,,8,3,4,3,1", "height is blank"),
        (CLEAN + "b,2,2,3,4,3,1", "the kernel spans 3x3"),
        (CLEAN + "b,9999999,9999999,3,4,3,1", "past the limit"),
        (CLEAN.splitlines()[0], "no convolution to tune"),
    ],
)
def test_refusals(save, text, cause):
    with pytest.raises(InputError, match=f"layers.csv: .*{cause}"):
        read_layers(save(text))


def test_unknown_column_is_named(save):
    with pytest.warns(UserWarning, match="'stirde' is unknown.*did you mean stride"):
        assert read_layers(save(CLEAN.replace("stride", "stirde")))[0].stride == (1, 1)


def test_row_of_totals_is_no_layer(save):
    with pytest.warns(UserWarning, match="line 3 is taken as a row of totals"):
        assert read_layers(save(CLEAN + "Total,224,1080,3,64,7,2")) == [STEM]


def test_extra_columns(save):
    path = save(f"Timings\n{SHAPE},kernel,Time (us)\n\n8,8,3,4,3, 1.5\n")
    assert list(read_rows(path, extra=["time_us"])) == [(4, Layer(8, 8, 3, 4, 3), {"time_us": "1.5"})]
    with pytest.raises(InputError, match="lacks method"):
        list(read_rows(path, extra=["time_us", "method"]))
