"""What sites do differently: a hidden /proc, IPv6 alone, and groups from a directory service."""

import grp
import os
import pwd

import pytest
from hosts import OWNER
from support import TRIMTAB, until

from trimtab.core.users import is_admin

pytestmark = pytest.mark.sharing


def test_doctor_under_hidepid(new_host):
    node = new_host("node1")
    node.serve("agent")
    for level in (1, 2):
        node.run("mount", "-t", "proc", "-o", f"hidepid={level}", "proc", "/proc")
        checks = {check["name"]: check for check in node.json("doctor", user=OWNER)}
        assert "hidepid" in checks["other users' processes"]["why"]
        assert "unknown" in checks["other users' pinning"]["why"]
        assert checks["agent"]["ok"]


@pytest.mark.parametrize(("address", "listen"), [("::1", "head"), ("::1", "*"), ("127.0.0.1", "*")])
def test_a_name_with_only_one_family_of_address(new_host, site, address, listen):
    node, keys = new_host("node1"), site / "keys"
    (site / "hosts").write_text(f"{address} head\n")
    node.run("mount", "--bind", site / "hosts", "/etc/hosts")
    node.run(TRIMTAB, "keys", "make", "--keys", keys, "node1")
    node.serve("aggregator", "--listen", f"tcp://{listen}:9776", "--keys", keys, "--metrics", "off")
    node.serve("agent", "--connect", "tcp://head:9776", "--key", keys / "node1.secret")
    node.run(TRIMTAB, "run", "true", user=OWNER)
    until(lambda: list(node.state.glob("runs/*.trimtab")))


def test_an_admin_group_that_lists_no_members(monkeypatch):
    uid = pwd.getpwnam(OWNER).pw_uid
    monkeypatch.setattr(grp, "getgrnam", lambda name: grp.struct_group((name, "*", 4242, [])))
    assert not is_admin(uid, ["@hpc"])
    monkeypatch.setattr(os, "getgrouplist", lambda name, gid: [gid, 4242] if name == OWNER else [gid])
    assert is_admin(uid, ["@hpc"])
