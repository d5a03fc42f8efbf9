"""InfiniBand's and Omni-Path's ports (the kernel's Documentation/ABI/stable/sysfs-class-infiniband)."""

from math import isnan

from ...core.metric import GIB, describe
from ...core.scopes import Scope
from ..base import NodeSensor, Reading
from .sysfs import read_number

# The data counters count words of this size, at any link width.
WORD_BYTES = 4
_PORTS = "sys/class/infiniband/*/ports/*"
_COUNTERS = {
    "port_rcv_data": WORD_BYTES, "port_xmit_data": WORD_BYTES, "port_rcv_packets": 1, "port_xmit_packets": 1,
    "port_xmit_wait": 1, "port_rcv_errors": 1, "port_xmit_discards": 1,
}  # fmt: skip
PORT = Scope("port", of_job=False, prometheus_label="port", for_rules="max")


class Infiniband(NodeSensor):
    """RDMA does not show in /proc/net/dev. A read may be a command to the adapter's firmware."""

    spec = describe("infiniband", PORT, "steady",
        ("infiniband_received", "counter", "bytes", 16 * GIB, "Data received, by the whole node"),
        ("infiniband_sent", "counter", "bytes", 16 * GIB, "Data sent, by the whole node"),
        ("infiniband_received_packets", "counter", "", 1e7, "Packets received"),
        ("infiniband_sent_packets", "counter", "", 1e7, "Packets sent"),
        ("infiniband_send_waits", "counter", "", 1e6, "Ticks in which it had data but could not send"),
        ("infiniband_errors", "counter", "", 100, "Packets received with an error"),
        ("infiniband_discards", "counter", "", 100, "Packets dropped because the port was down or congested"),
        may_block=True,
    )  # fmt: skip

    def present(self) -> bool:
        return any(self.node.root.glob(_PORTS))

    def read(self) -> Reading:
        rows: Reading = {}
        for port in sorted(self.node.root.glob(_PORTS)):
            row = [read_number(port / "counters" / name) * unit for name, unit in _COUNTERS.items()]
            if not all(map(isnan, row)):
                rows[f"port:{port.parent.parent.name}/{port.name}"] = row
        return rows
