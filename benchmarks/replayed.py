"""A network of benchmarks.networks in PyTorch, as a CUDA graph, whose replay costs the host little."""

import os
from pathlib import Path

import numpy as np
import torch
import torch._inductor.config

from benchmarks.networks import inputs_of, network

# Inductor's workers assemble with this ptxas, and its main process with Triton's. Unless they agree, the main
# process finds none of their kernels in the cache, and compiles them all again, one by one.
if (_ptxas := Path(torch.__file__).with_name("bin") / "ptxas").exists():
    os.environ.setdefault("TRITON_PTXAS_PATH", str(_ptxas))


class Replayed:
    """Float32 is strict. A compiled network has its weights frozen, and every kernel chosen by timing."""

    def __init__(self, name: str, dtype: str, *, channels_last: bool, compiled: bool = False) -> None:
        torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
        torch._inductor.config.freezing = True
        kind = torch.float16 if dtype == "f16" else torch.float32
        memory = torch.channels_last if channels_last else torch.contiguous_format
        model = network(name).to("cuda", kind, memory_format=memory)
        self._model = torch.compile(model, mode="max-autotune-no-cudagraphs") if compiled else model
        given, self._graph = inputs_of(name), torch.cuda.CUDAGraph()
        self.feed = {key: x.numpy() for key, x in given.items()}
        self._inputs = [
            x.to("cuda", kind, memory_format=memory) if x.is_floating_point() else x.to("cuda")
            for x in given.values()
        ]

    def record(self) -> None:
        """Here cuDNN chooses its kernels, for the rest of the process, and a compiled network is compiled."""
        with torch.no_grad():
            for _ in range(3):
                self._model(*self._inputs)
            with torch.cuda.graph(self._graph):
                self._output = self._model(*self._inputs)

    def run(self, count: int) -> None:
        for _ in range(count):
            self._graph.replay()
        torch.cuda.synchronize()

    def call(self) -> np.ndarray:
        """Takes and gives the arrays that our `Model` does, and converts them on the device."""
        for own, x in zip(self._inputs, self.feed.values(), strict=True):
            own.copy_(torch.from_numpy(x).to("cuda", non_blocking=True))
        self._graph.replay()
        return self._output.float().cpu().numpy()
