"""How a kernel slides over an image."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuner.compiler.graph.builder import Graph, Value, as_view
from tuner.errors import InputError
from tuner.kernels.core.layer import Layer, same_padding
from tuner.kernels.core.tensor import ceil_div
from tuner.kernels.steps.view import View


@dataclass(frozen=True)
class Window:
    """Each field has an entry for each axis of space. `padding` is (before, after)."""

    stride: Sequence[int]
    dilation: Sequence[int]
    padding: Sequence[tuple[int, int]]

    def __post_init__(self) -> None:
        if min(*self.stride, *self.dilation) < 1:
            raise InputError("a stride or a dilation is under 1")

    @classmethod
    def same(
        cls,
        size: Sequence[int],
        kernel: Sequence[int],
        stride: Sequence[int],
        dilation: Sequence[int],
        *,
        odd_first: bool = False,
    ) -> "Window":
        """Pads so that the output is the input's size over the stride."""
        pads = same_padding(size, kernel, stride, dilation, odd_first=odd_first)
        return cls(stride, dilation, list(zip(pads[::2], pads[1::2], strict=True)))

    def layer(
        self, name: str, data: Sequence[int], weights: Sequence[int], groups: int, layout: str, *, bias: bool
    ) -> Layer:
        """`data` is (batch, channels, *space) and `weights` (out, in / groups, *space)."""
        axes = len(weights) - 2
        if axes not in (1, 2) or len(data) != len(weights):
            raise InputError(f"an input of rank {len(data)} does not go with weights of rank {len(weights)}")
        if not len(self.stride) == len(self.dilation) == len(self.padding) == axes:
            raise InputError(f"its strides, dilations or pads are not for {axes} axes")
        if data[1] != weights[1] * groups:
            raise InputError(
                f"its input has {data[1]} channels, but its weights take {weights[1] * groups} "
                f"(sizes are in {layout.upper()} order)"
            )

        def pair(values: Sequence[int]) -> tuple[int, int]:
            return values[0] if axes == 2 else 1, values[-1]

        return Layer(
            *pair(data[2:]),
            in_channels=data[1],
            out_channels=weights[0],
            kernel=pair(weights[2:]),
            batch=data[0],
            stride=pair(self.stride),
            padding=(*(self.padding[0] if axes == 2 else (0, 0)), *self.padding[-1]),
            dilation=pair(self.dilation),
            groups=groups,
            layout=layout,
            bias=bias,
            name=name,
        )

    def trimmed(self, space: Sequence[int], kernel: Sequence[int]) -> tuple["Window", list[slice]]:
        """Drops the taps that lie in the padding at every position. Also returns those that are left."""
        kept, dilation, padding = [], [], []
        for size, taps, stride, gap, (before, after) in zip(
            space, kernel, self.stride, self.dilation, self.padding, strict=True
        ):
            reach = (taps - 1) * gap + 1
            last_start = (before + size + after - reach) // stride * stride
            if last_start < 0:
                raise InputError(
                    f"a window of {reach} does not fit the padded input's {before + size + after}"
                )
            idle = ((before - last_start, before), (reach - before - size, after))
            early, late = (max(0, min(ceil_div(places, gap), padded // gap)) for places, padded in idle)
            early, late = (early, late) if early + late < taps else (0, 0)
            kept.append(slice(early, taps - late))
            dilation.append(gap if early + late < taps - 1 else 1)
            padding.append((before - early * gap, after - late * gap))
        return Window(self.stride, dilation, padding), kept

    def slide(self, graph: Graph, x: Value, kernel: Sequence[int], fill: float = 0.0) -> View:
        """Each axis of space, which are the last, becomes two: the output's positions and the taps."""
        first = x.ndim - len(kernel)
        view = as_view(graph.pad(x, [*[(0, 0)] * first, *self.padding], fill))
        for axis, sizes in enumerate(
            zip(view.shape[first:], kernel, self.stride, self.dilation, strict=True)
        ):
            size, taps, stride, dilation = sizes
            positions = (size - (taps - 1) * dilation - 1) // stride + 1
            if positions < 1:
                raise InputError(f"a kernel of {taps} does not fit the padded input's {size}")
            view = view.walked(first + 2 * axis, 0, (positions, stride), (taps, dilation))
        return view
