"""What runs tasks: the interface, and the pool for devices of this machine. cluster.py has Dask's."""

from abc import abstractmethod
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue

from tuner.closing import Closing
from tuner.device.listing import Device, strongest_first
from tuner.farm.devices import Member, Offer, machine_of
from tuner.farm.messages import Letter, Setup, Task
from tuner.farm.sweep_process import SweepProcess, run_task
from tuner.kernels.core.target import Target


class Pool(Closing):
    open_ended = False  # whether more devices may come

    def __init__(self) -> None:
        self.offers: list[Offer] = []
        self.letters: SimpleQueue[Letter] = SimpleQueue()

    @property
    def targets(self) -> list[Target]:
        """Returns each device's target, the strongest first."""
        devices = {offer.place: offer.device for offer in self.offers}
        return [device.target for device in strongest_first(devices.values())]

    def refresh(self) -> bool:
        """Brings `offers` up to date. Returns whether some workers have yet to say what they offer."""
        return False

    @abstractmethod
    def add(self, member: Member, setup: Setup) -> None:
        """The device sends a letter once it is ready for tasks."""

    @abstractmethod
    def remove(self, member: Member) -> None: ...

    @abstractmethod
    def submit(self, task: Task) -> Future[None]:
        """The future, which may be Dask's, raises ConnectionError if the devices that tried it were lost."""

    @abstractmethod
    def answer(self, member: Member, content: bytes) -> None: ...


class LocalPool(Pool):
    """The devices' sweeps run on this machine, also for those that ssh or adb reaches."""

    def __init__(self, devices: Sequence[Device]) -> None:
        super().__init__()
        self.offers = [Offer(device, machine_of(device), device.host) for device in devices]
        self._processes: dict[Member, SweepProcess] = {}
        self._executors: dict[str, ThreadPoolExecutor] = {}  # by kind, with a thread for each device

    def add(self, member: Member, setup: Setup) -> None:
        self._processes[member] = SweepProcess(setup, self.letters.put)
        self.letters.put(Letter(setup.name, None))

    def remove(self, member: Member) -> None:
        self._processes.pop(member).close()

    def submit(self, task: Task) -> Future[None]:
        processes = [process for process in self._processes.values() if process.setup.kind == task.kind]
        if task.kind not in self._executors:
            self._executors[task.kind] = ThreadPoolExecutor(len(processes))
        return self._executors[task.kind].submit(run_task, processes, task)

    def answer(self, member: Member, content: bytes) -> None:
        self._processes[member].answers.put(content)

    def close(self) -> None:
        for process in self._processes.values():
            process.close()
        for executor in self._executors.values():
            executor.shutdown(cancel_futures=True)
