import os
import socket
from pathlib import Path

import pytest
from support import ROOT, build, python, trimtab, trimtab_json

from trimtab.probe import page, preload


def test_both_languages_lay_the_page_out_alike():
    places = {f"offsetof(struct page, {name})": 8 * i for i, name in enumerate(page.Header._fields)}
    records = {"slot": page.SLOT, "variable": page.VARIABLE, "file": page.FILE, "access": page.ACCESS}
    for record, layout in (records | {"page": page.LAYOUT}).items():
        places[f"sizeof(struct {record})"] = layout.itemsize
        places |= {
            f"offsetof(struct {record}, {name})": at
            for name, (_, at) in layout.fields.items()
            if name != "header"
        }
    checks = "".join(f'_Static_assert({place} == {at}, "{place}");\n' for place, at in places.items())
    assert build(f'#include <stddef.h>\n#include "page.h"\n{checks}', "-c", f"-I{ROOT}/probe/src").exists()


def test_a_page_that_could_be_truncated_is_refused():
    pages, descriptor = page.PageListener(preload.listen(Path("p"))), os.memfd_create("unsealed")
    os.write(descriptor, page.VERSION.to_bytes(8, "little").ljust(page.LAYOUT.itemsize, b"\0"))
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:
        line.connect("p")
        assert list(pages.collect()) == []
        socket.send_fds(line, [bytes(8)], [descriptor])
    assert list(pages.collect()) == []
    with pytest.raises(ValueError, match="not a probe's page"):
        page.Page(descriptor)


def test_a_job_that_scribbles_in_its_page_does_not_harm_the_agent(crowd):
    code = """
import ctypes, random, time
from trimtab import probe
probe.progress()
line = next(line for line in open("/proc/self/maps") if "memfd:trimtab" in line)
start, end = (int(address, 16) for address in line.split()[0].split("-"))
time.sleep(1)
chance = random.Random(0)
for turn in range(60):
    words = [chance.choice([0, 1, 2, 3, 4, 5, 6, 2**64 - 1, chance.getrandbits(64)]) for _ in range(997)]
    ctypes.memmove(start, b"".join(word.to_bytes(8, "little") for word in words) * 999, end - start)
    until = time.time() + 0.05
    while time.time() < until: probe.progress()
"""
    crowd(3)
    assert "failed" not in trimtab("run", "--allow", "shrink", *python(code)).stderr
    assert trimtab_json("report", "last")["totals_exact"]
    assert trimtab("report", "last").stdout and trimtab("export", "last").stdout


def test_the_users_own_preload_is_kept():
    library = build("int getuid(void) { return 4242; }\n", "-shared", "-fPIC")
    done = trimtab(
        "run", *python("import os; print(os.getuid())"), env=os.environ | {"LD_PRELOAD": str(library)}
    )
    assert done.stdout == "4242\n"


@pytest.mark.alone
def test_a_static_program_is_told_what_it_lacks():
    program = build("#include <unistd.h>\nint main(void) { sleep(2); }", "-static")
    assert "statically linked" in trimtab("run", program).stderr
