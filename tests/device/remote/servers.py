"""A real sshd and a real adbd on loopback, each with a device folder of its own."""

import getpass
import os
import shlex
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.runtime.native import needed


def wait_until(condition, seconds=30):
    until = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < until
        time.sleep(0.02)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def end_tree(process):
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
    process.kill()
    process.wait()


class Cable:
    """Carries TCP to a port, counts what goes there, and can be cut or go dead."""

    def __init__(self, port):
        self._to, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.sent_bytes, self.plugged = 0, True
        self._ends, self._dead = [], set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        for end in list(self._ends):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def go_dead(self):
        """Neither end of the present connections hears any more of the other, not even that it has gone."""
        self._dead.update(self._ends)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self.cut()
        for end in (self._listener, *self._ends):
            end.close()

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                if not self.plugged:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self._to))
                self._ends += [near, far]
                for ends in ((near, far, 1), (far, near, 0)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink, counted):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.sent_bytes += counted * len(data)
                if source not in self._dead:
                    sink.sendall(data)
        if source not in self._dead:
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)


class Board:
    """`ssh` in `self.bin` is the real one, with a configuration in which every host is this sshd."""

    def __init__(self, folder, environment):
        sshd, ssh = needed("sshd", "openssh-server"), needed("ssh", "openssh-client")
        self.folder, self.home, self.bin, self.port = folder, folder / "device", folder / "bin", free_port()
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-ted25519", "-N", "", "-f", folder / key], check=True)
        (folder / "known").write_text("board " + (folder / "host.pub").read_text())
        values = environment | {"TUNER_CACHE": self.home, "HOME": folder}
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host\n"
            f"AuthorizedKeysFile {folder}/user.pub\n"
            "StrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nPidFile none\n"
            "SetEnv " + " ".join(f'"{name}={value}"' for name, value in values.items()) + "\n"
        )
        (folder / ".bashrc").write_text("printf 'Welcome to the board\\nno new line'\n")
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        self._sshd = subprocess.Popen([sshd, "-D", "-f", folder / "sshd_config", "-E", folder / "sshd.log"])
        wait_until(
            lambda: (folder / "sshd.log").exists() and "listening" in (folder / "sshd.log").read_text()
        )
        self.cable = Cable(self.port)
        (folder / "config").write_text(
            f"Host stranger\n HostKeyAlias stranger\nHost keyless\n PubkeyAuthentication no\n"
            f"Host *\n HostName 127.0.0.1\n Port {self.cable.port}\n User {getpass.getuser()}\n"
            f" IdentityFile {folder}/user\n IdentitiesOnly yes\n UserKnownHostsFile {folder}/known\n"
            " HostKeyAlias board\n KexAlgorithms curve25519-sha256\n"
        )
        script(self.bin / "ssh", f'exec {ssh} -F {shlex.quote(str(folder / "config"))} "$@"')

    def runners(self):
        """Their workers too."""
        found = psutil.process_iter(["cmdline"])
        return [one for one in found if (one.info["cmdline"] or [""])[0] == str(self.home / "runner")]

    def close(self):
        self.cable.close()
        end_tree(self._sshd)


class Phone:
    """Debian's adbd lets anyone in, so it and adb's server get a network of their own, with only loopback.

    It has `getprop` and no compiler, as a phone does.
    """

    serial = "127.0.0.1:5599"

    def __init__(self, folder, environment):
        adbd, adb, _ = needed("adbd", "adbd"), needed("adb", "adb"), needed("ip", "iproute2")
        if os.geteuid() or subprocess.run(["unshare", "-n", "true"], check=False).returncode:
            pytest.skip("adbd needs root, and a network namespace to be run safely")
        self.home, tools = folder / "device", folder / "tools"
        script(tools / "getprop", "echo arm64-v8a")
        for tool in ("sh", "cat", "chmod", "mkdir", "mv", "rm", "ld"):
            (tools / tool).symlink_to(needed(tool, tool))
        self.environment = {"ADB_SERVER_SOCKET": f"localfilesystem:{folder}/adb", "ADB_MDNS": "0"}
        device = environment | {"TUNER_CACHE": self.home, "PATH": tools, "ADBD_PORT": 5599}
        daemon = shlex.join(["env", "-i", *(f"{name}={value}" for name, value in device.items()), adbd])
        self._servers = subprocess.Popen(
            ["unshare", "-n", "sh", "-c", f"ip link set lo up; {daemon} & {adb} server nodaemon"],
            env=os.environ | self.environment | {"HOME": str(folder), "ADB_USB": "0", "ADB_EMU": "0"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_until((folder / "adb").exists)
        wait_until(lambda: "connected to" in self.adb("connect", self.serial))

    def adb(self, *args):
        environment = os.environ | self.environment
        return subprocess.run(
            ["adb", *args], env=environment, capture_output=True, text=True, check=False
        ).stdout

    def beside(self, *command):
        """Starts a program in the same network."""
        return subprocess.Popen(["nsenter", "-n", f"-t{self._servers.pid}", *command])

    def close(self):
        end_tree(self._servers)
