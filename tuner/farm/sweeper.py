"""A station's work: stint after stint, each an ordinary sweep of its device."""

import math
import time
from dataclasses import replace

from tuner.device.lock import exclusive
from tuner.device.measure.processes import DeviceProcesses, default_jobs
from tuner.farm.messages import Outlook, Post, Reply, Stint
from tuner.farm.pace import measure_pace
from tuner.kernels.core.layer import Layer
from tuner.sweep.farm.link import FarLedger, Link
from tuner.sweep.loop import Sweep
from tuner.sweep.trials import Trials

_PACE_EVERY_S = 60.0


class Shift:
    def __init__(self, link: Link, post: Post) -> None:
        self._link, self._post, self._ledger = link, post, FarLedger(link)
        self._sweep: Sweep | None = None
        self._paced_at = -math.inf
        self._recalled = False
        link.on_reply = self._hear

    def work(self) -> None:
        device, settings, sharers = self._post.device, self._post.settings, self._post.sharers
        # Each other station keeps a core for its search and one for its measuring.
        jobs = settings.jobs or max(1, (default_jobs(device) - 2 * (sharers - 1)) // sharers)
        with DeviceProcesses(device, jobs, settings.deadline_s) as self._processes:
            self._went_down = Trials(self._processes, self._ledger, settings, self._post.host).recover()
            unfinished: list[Layer] = []
            while True:
                unfinished = self._serve(self._link.ask("next_stint", unfinished))

    def _serve(self, stint: Stint) -> list[Layer]:
        deadline = time.monotonic() + stint.seconds
        self._ledger.careful = stint.careful or self._went_down
        with exclusive(self._post.device.unit):
            self._pace()
            settings = replace(
                self._post.settings, time_s=self._post.settings.time_s and max(stint.seconds, 0.01)
            )
            self._sweep = sweep = Sweep(
                stint.layers, self._processes, self._ledger, settings, self._post.host
            )
            for progress in sweep.run(deadline, inherited=stint.inherited):
                self._link.outlook = Outlook(len(sweep.unfinished()), progress.to_do, progress.finals_s)
                self._link.poll()
                if self._recalled:
                    sweep.hand_over()
                if progress.doing != "searching":  # the builders are idle
                    self._pace()
        self._sweep = None
        return sweep.handed_over

    def _pace(self) -> None:
        if self._post.paced and time.monotonic() > self._paced_at + _PACE_EVERY_S:
            if pace_us := measure_pace(self._processes):
                self._link.tell("pace", pace_us)
            self._paced_at = time.monotonic()

    def _hear(self, reply: Reply) -> None:
        winners, self._recalled = self._ledger.hear(reply), reply.recall
        if self._sweep:
            self._sweep.lend(winners)
