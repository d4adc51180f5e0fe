"""Builds, checks and times ACL's functions, in a child process that has the driver as its own child."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from tuner.device.cache import ProgramCache
from tuner.device.children.child import SCRATCH, LocalChild
from tuner.device.listing import Device
from tuner.device.measure.answers import Answers
from tuner.device.measure.measurer import START_DEADLINE, Measurer
from tuner.device.measure.stopwatch import Burst, Timed
from tuner.errors import Status
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import Launch, Plan, Program
from tuner.kernels.core.tensor import ELEMENTS
from tuner.kernels.reference.random_operands import RandomOperands
from tuner.libraries.acl.driver import Driver
from tuner.libraries.acl.install import built_driver
from tuner.libraries.acl.kernels import IMAGES, TARGET, stage_of
from tuner.libraries.acl.methods import FunctionRequest


def attach(device: Device, path: Path | None) -> Device:
    """Returns the device under a name that has ACL's version. Raises Fault if ACL cannot open it."""
    target = device.target
    command = (str(built_driver(path)), target.platform, target.name, target.driver)
    device = replace(device, target=replace(target, library="acl"), command=command)
    with LocalChild(library="acl") as child:
        gpu, images, about = child.call(START_DEADLINE, AclMeasurer.greeting, device).split(" ", 2)  # type: ignore[arg-type]
    version = re.search(r"arm_compute_version=v?(\S+)", about)
    name = f"{target.name} with ACL {version[1] if version else 'of an unknown version'}"
    features = (TARGET + gpu, *[IMAGES] * int(images))
    return replace(device, target=replace(device.target, name=name, features=features))


class AclMeasurer(Measurer):
    def __init__(self) -> None:
        super().__init__()
        self._folder = Path(os.environ[SCRATCH])
        self._held: tuple[Layer, int] | None = None

    def devices(self) -> list[Device]:
        return [self._device]

    def open(self, device: Device) -> None:
        self._device, self._target, self._cache = device, device.target, ProgramCache(device.target)
        self._driver = Driver(device.command, self._folder, self._cache)

    def greeting(self, device: Device) -> str:
        self.open(device)
        return self._driver.greeting

    def build(self, program: Program) -> None:
        """ACL builds its kernels as a function is configured."""
        self._driver.ask("layer", FunctionRequest.of(program).layer, 0)
        self._add(program, ())
        self._cache.put(program, b"built")

    def _add(self, program: Program, launches: Sequence[Launch]) -> None:
        request = FunctionRequest.of(program)
        (self._folder / "mlgo").write_text(request.mlgo, encoding="ascii")
        sizes = (word for one in launches if any(one.args[1:]) for word in (one.kernel, *one.args[1:]))
        self._driver.ask("add", request.function, int(bool(request.mlgo)), *sizes, failure=Status.BUILD_ERROR)

    @contextmanager
    def _load(self, answers: Answers, plans: Sequence[Plan]) -> Iterator[None]:
        self._answers, self._plans, request = answers, plans, FunctionRequest.of(plans[0].run[0].program)
        assert isinstance(answers.problem, Layer), "a library runs no step of a model"
        self._layer = answers.problem
        if self._held != (self._layer, answers.seed):
            self._held = None
            self._slopes = self._write_operands(RandomOperands(self._layer, answers.seed), request.function)
            self._held = self._layer, answers.seed
        self._driver.ask("layer", request.layer, 0 if self._slopes is None else self._slopes[0])
        for plan in plans:
            self._add(plan.run[0].program, plan.run)
        self._driver.ask("prepare")
        yield

    def _write_operands(self, randoms: RandomOperands, function: str) -> Array | None:
        """Returns the slopes."""
        layer, operands = randoms.layer, randoms.operands
        with (self._folder / "input").open("wb") as file:
            file.writelines(np.ascontiguousarray(piece).data for piece in randoms.input_pieces())
        weights = operands.weights.swapaxes(0, 1) if function == "depthwise" else operands.weights
        (weights if layer.layout == "nchw" else np.moveaxis(weights, 1, 3)).tofile(self._folder / "weights")
        operands.epilogue(layer)[0].astype(weights.dtype).tofile(self._folder / "bias")
        return operands.slopes

    def _poison(self) -> None:
        self._driver.ask("poison", self._answers.poison)

    def _errors(self) -> tuple[float, float]:
        layer = self._layer
        self._driver.ask("save")
        output = np.memmap(self._folder / "output", ELEMENTS[layer.dtype], "r+", shape=layer.output_shape)
        if self._slopes is not None:
            # ACL fuses one slope for all channels, and leaves PReLU to another function. We do the rest.
            rest = self._slopes / (self._slopes[0] if layer.activation == "leaky_relu" else 1)
            for image in output if layer.layout == "nhwc" else np.moveaxis(output, 1, 3):
                np.multiply(image, rest, out=image, where=image < 0, casting="unsafe")
        flat = output.reshape(-1)
        return self._answers.errors(None, *self._answers.differences(lambda one: one.view(flat[one.first :])))

    def _time(self, bursts: Sequence[Burst]) -> list[Timed]:
        """Times by the clock alone: ACL's runs are not queued behind a busy kernel."""
        replies = (
            "0 0" if one.busy_rounds else self._driver.ask("time", one.plan, one.runs) for one in bursts
        )
        return [Timed(*map(float, reply.split())) for reply in replies]

    def _profile(self, plan: int) -> Iterator[tuple[str, float]]:
        """Each kernel's ID follows its stage. The exports read the IDs from here."""
        words = self._driver.ask("profile", plan).split()
        for kernel, time_us in zip(words[::2], words[1::2], strict=True):
            yield f"{stage_of(kernel)}.{kernel}", float(time_us)
