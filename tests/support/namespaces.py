"""Machines made of Linux namespaces. They have no route out and no DNS, so nothing in them can reach a real host."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

# /run is where a name service's socket would be.
_SET_UP = """
ip link set lo up
mount -t tmpfs none /run
echo 'hosts: files' > /run/nsswitch.conf && mount --bind /run/nsswitch.conf /etc/nsswitch.conf
echo '127.0.0.1 localhost' > /run/hosts && mount --bind /run/hosts /etc/hosts
echo ready
read _
"""


class Machine:
    """It lasts as long as its shell, which ends when the test does, however that is."""

    def __enter__(self):
        command = ["unshare", "--net", "--mount", "--propagation", "private", "sh", "-ec", _SET_UP]
        self._shell = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._shell.stdout.readline() == b"ready\n", "these tests need root, iproute2 and util-linux"
        self.prefix = ["nsenter", f"--target={self._shell.pid}", "--net", "--mount"]
        self.root = Path(f"/proc/{self._shell.pid}/root")
        return self

    def __exit__(self, *_):
        self._shell.communicate()

    def run(self, script):
        subprocess.run([*self.prefix, "sh", "-ec", script], check=True)

    def link(self, other, interface, network, bridge=False, ends=None):
        """`network` is three octets. This machine becomes its .1, on `interface`, and the other its .2, or `ends`."""
        near, far = ends or (f"{network}.1", f"{network}.2")
        end = "veth0" if bridge else interface
        self.run(f"ip link add {end} up type veth peer name eth0 netns {other._shell.pid}")
        if bridge:
            self.run(f"ip link add {interface} up type bridge; ip link set {end} master {interface}")
        self.run(f"ip address add {near}/24 dev {interface}")
        other.run(f"ip address add {far}/24 dev eth0; ip link set eth0 up")

    @contextmanager
    def entered(self):
        """Sockets that this thread makes meanwhile are on this machine's network."""
        with open("/proc/thread-self/ns/net") as before, open(f"/proc/{self._shell.pid}/ns/net") as inside:
            os.setns(inside)
            try:
                yield self
            finally:
                os.setns(before)
