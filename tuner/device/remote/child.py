"""A `RemoteMeasurer`, called as a `Child` is. A lost link is made again, and the call is repeated."""

import subprocess
import threading
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Concatenate

from tuner.closing import Closing
from tuner.device.address import CONNECT_S, RemoteMachine
from tuner.device.listing import Device
from tuner.device.measure.measurer import SAME_BOOT_S, START_DEADLINE, Measurer
from tuner.device.remote.link import Link
from tuner.device.remote.measurer import RemoteMeasurer
from tuner.device.remote.runner import start_runner
from tuner.errors import DeviceError, DeviceGone, Fault, Status
from tuner.process.child import Deadline, P, T
from tuner.runtime.wire import LinkError

RECONNECT_S = 120.0  # long enough for a phone to restart
_ATTEMPTS = 6  # of one call
_LAUNCHING = [
    method.__name__
    for method in (
        Measurer.screen,
        Measurer.verify,
        Measurer.time_in_turn,
        Measurer.sample_model,
        Measurer.binary,
    )
]
_KEPT = "Every finished result is kept, and the same command goes on from there"


class RemoteChild(Closing):
    """The measurer works in this process, since what can crash is on the other machine."""

    def __init__(self, remote: RemoteMachine, environment: Mapping[str, str] | None = None) -> None:
        """`environment` is set for the driver there, over the machine's own."""
        self._remote, self._environment = remote, environment or {}
        self._device: Device | None = None
        self._link: Link | None = None
        self._bench: RemoteMeasurer | None = None
        self._session, self._fresh = "", False  # fresh: its worker has the device open, and has had no fault
        self._killed = threading.Event()
        self.booted = 0.0  # when the machine started, as of the last connection

    @property
    def alive(self) -> bool:
        return not self._killed.is_set()

    def call(
        self,
        deadline: Deadline,
        method: Callable[Concatenate[Measurer, P], T],
        *args: P.args,
        **keywords: P.kwargs,
    ) -> T:
        """Works as `Child.call` does. Raises DeviceError if the link cannot be made again."""
        restarts, lost = 0, None
        for _ in range(_ATTEMPTS):
            earlier = self.booted
            measurer = self._bench or self._connect(lost)
            restarts += lost is not None and abs(self.booted - earlier) > SAME_BOOT_S
            if restarts == 2 and method.__name__ in _LAUNCHING:  # once may be chance
                raise Fault(Status.MACHINE_DOWN, "the machine restarted both times that it ran")
            try:
                self._reopen(measurer)
                measurer.allow(deadline)
                reply: T = getattr(measurer, method.__name__)(*args, **keywords)
            except LinkError as error:
                lost = error
                self._disconnect()
            else:
                self._device, self._fresh = measurer.device or self._device, bool(measurer.device)
                return reply
        raise DeviceError(
            f"the link to {self._remote.address} failed {_ATTEMPTS} times in a row: {lost}. {_KEPT}"
        )

    def retire(self) -> None:
        """The next call gets a new worker. The link stays, and with it the tensors that were sent."""
        self._fresh = False

    def kill(self) -> None:
        """Any thread may call this."""
        self._killed.set()
        if link := self._link:
            link.kill()

    def close(self) -> None:
        self.kill()
        self._disconnect()

    def _reopen(self, measurer: RemoteMeasurer) -> None:
        if self._device and not self._fresh:
            measurer.restart()
            measurer.allow(START_DEADLINE)
            try:
                measurer.open(self._device)
            except Fault as fault:
                raise DeviceGone(self._device.target.name, fault) from None
            self._fresh = True

    def _connect(self, lost: LinkError | None) -> RemoteMeasurer:
        """A machine that has never answered is not waited for."""
        address, until = self._remote.address, time.monotonic() + RECONNECT_S
        if lost and not self._killed.is_set():
            warnings.warn(f"lost the link to {address} ({lost}); connecting again", stacklevel=1)
        while not self._killed.is_set():
            try:
                self._bench = RemoteMeasurer(
                    start_runner(self._remote, self._watch), self._remote, self._session, self._environment
                )
            except LinkError as error:
                self._disconnect()
                if not self._remote.host:
                    raise
                if time.monotonic() > until:
                    raise DeviceError(f"{error}. Gave up after {RECONNECT_S:.0f} s. {_KEPT}") from None
                if address.tool == "adb" and ":" in address.name:  # over a network, which adb gives up on
                    with suppress(subprocess.TimeoutExpired):
                        command = ["adb", "connect", address.name]
                        subprocess.run(command, capture_output=True, timeout=CONNECT_S, check=False)
                self._killed.wait(1)
            else:
                self._session, self.booted, self._fresh = self._bench.session, self._bench.booted, False
                self._remote = replace(self._remote, host=self._remote.host or address.name)
                return self._bench
        raise DeviceError("the sweep has stopped")

    def _watch(self, link: Link) -> Link:
        self._link = link
        if self._killed.is_set():
            link.kill()
        return link

    def _disconnect(self) -> None:
        link, self._link, self._bench = self._link, None, None
        if link:
            link.close()
