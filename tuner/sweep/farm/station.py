"""A station's process: it greets, and carries out one order."""

import socket
import traceback
import warnings
from contextlib import suppress
from pathlib import Path

import psutil

from tuner.cluster.lines import own_streams
from tuner.device.discovery.listing import usable_cores
from tuner.device.discovery.places import on_a_worker
from tuner.errors import TunerError
from tuner.farm.messages import Machine, Post, Survey
from tuner.sweep.farm.link import Link


def this_machine() -> Machine:
    try:
        identity = Path("/proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        identity = f"{socket.gethostname()} {psutil.boot_time():.0f}"
    return Machine(identity, frozenset(usable_cores()))


def main() -> None:
    with suppress(KeyboardInterrupt, BrokenPipeError):  # the line has ended
        link = Link(*own_streams())
        warnings.showwarning = lambda message, *_, **__: link.tell("warn", str(message))
        try:
            order = link.order()
            if isinstance(order, Survey):
                link.tell("found", this_machine(), socket.gethostname(), on_a_worker(order.texts))
            elif isinstance(order, Post):
                from tuner.farm.sweeper import (
                    Shift,
                )  # and with it the search, which a survey does without

                Shift(link, order).work()
        except (TunerError, OSError, MemoryError) as error:
            link.tell("give_up", str(error) or "it ran out of memory")
        except Exception:
            link.tell("crash", traceback.format_exc())


if __name__ == "__main__":
    main()
