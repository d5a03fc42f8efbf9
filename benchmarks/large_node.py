"""Boots Debian's kernel in QEMU, with two sockets, SMT, NUMA and cgroup v2, for large_node_scenes.py.

It needs root on Debian for x86-64, and no KVM. The guest has no network, and may only read this host's files.
Arguments choose scenes by part of their name.
"""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from diagnosis_jobs import JOBS
from harness import scratch
from programs import install_packages

PATIENCE_SECONDS = 1800
MODULES = ("virtio_pci", "9pnet_virtio", "9p")
INIT = """#!/busybox sh
for module in /modules/*; do /busybox insmod $module; done
options=trans=virtio,version=9p2000.L,msize=512000
/busybox mount -t 9p -o $options,cache=loose,ro host /host
for pair in proc:proc sysfs:sys devtmpfs:dev cgroup2:sys/fs/cgroup tmpfs:tmp tmpfs:run; do
    /busybox mount -t ${{pair%:*}} none /host/${{pair#*:}}
done
/busybox cp /held /host/tmp
/busybox chroot /host /usr/bin/env -C /tmp PATH=/usr/bin TRIMTAB_HOME=/tmp/home {command}
/busybox poweroff -f
"""
MACHINE = """
qemu-system-x86_64 -machine q35 -accel tcg,thread=multi -cpu Nehalem -smp 16,sockets=2,cores=4,threads=2 -m 4G
-object memory-backend-ram,id=m0,size=2G -numa node,nodeid=0,cpus=0-7,memdev=m0
-object memory-backend-ram,id=m1,size=2G -numa node,nodeid=1,cpus=8-15,memdev=m1
-nodefaults -nic none -display none -no-reboot -serial stdio
-virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap -initrd initrd
-append 'console=ttyS0 quiet panic=-1 mitigations=off nowatchdog tsc=reliable numa_balancing=disable'
"""


def unpack_kernel() -> Path:
    """Gives its image. It is not installed, since that would change how this host boots."""
    needs = subprocess.check_output(["apt-cache", "depends", "linux-image-amd64"], text=True)
    package = re.findall(r"Depends: (linux-image-\S+)", needs)[0]
    subprocess.run(["apt-get", "download", "-qq", package], check=True, stderr=subprocess.DEVNULL)
    subprocess.run(["dpkg", "-x", next(Path().glob("*.deb")), "kernel"], check=True)
    return next(Path("kernel/boot").glob("vmlinuz-*"))


def make_initrd(version: str) -> None:
    for folder in ("root/modules", "root/host"):
        Path(folder).mkdir(parents=True)
    subprocess.run(["depmod", "-b", "kernel", version], check=True)
    asked = ["modprobe", "-d", "kernel", "-S", version, "--show-depends", "--all", *MODULES]
    modules = dict.fromkeys(re.findall(r"insmod (\S+)", subprocess.check_output(asked, text=True)))
    for order, module in enumerate(modules):
        shutil.copy(module, f"root/modules/{order:02}{Path(module).name}")
    shutil.copy("/bin/busybox", "root")
    subprocess.run(["cc", "-O2", "-fopenmp", JOBS / "held.c", "-o", "root/held"], check=True)
    scenes = JOBS.with_name("large_node_scenes.py")
    Path("root/init").write_text(
        INIT.format(command=shlex.join([sys.executable, str(scenes), *sys.argv[1:]]))
    )
    Path("root/init").chmod(0o755)
    subprocess.run("find . | cpio --quiet -o -H newc > ../initrd", shell=True, cwd="root", check=True)


def main() -> int:
    if JOBS.is_relative_to("/tmp"):
        sys.exit("The guest has a /tmp of its own, so move this checkout elsewhere.")
    install_packages({"busybox-static", "cpio", "kmod", "numactl", "qemu-system-x86"})
    with scratch():
        image = unpack_kernel()
        make_initrd(image.name.removeprefix("vmlinuz-"))
        command = ["timeout", str(PATIENCE_SECONDS), *shlex.split(MACHINE), "-kernel", image]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as guest:
            assert guest.stdout
            passed = False
            for line in guest.stdout:
                print(line, end="", flush=True)
                passed |= line.startswith("Every scene was right")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
