"""Programs that a preloaded library could break. Each must behave as it does alone."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import sklearn
from support import build, need, packaging_script, python, require, trimtab, until

from trimtab.probe import preload

HELLO = '#include <stdio.h>\nint main(void) { puts("hello"); }\n'
SHOW_PRELOAD = """
#include <stdio.h>
#include <stdlib.h>
int main(void) { puts(getenv("LD_PRELOAD") ? getenv("LD_PRELOAD") : "none"); }
"""
WHEELS_LIBGOMP = next(Path(sklearn.__file__).parent.with_name("scikit_learn.libs").glob("libgomp*"))


def test_it_imports_nothing_newer_than_glibc_2_17():
    need("readelf")
    text = subprocess.check_output(["readelf", "-dVW", preload.library()], text=True)
    needed = re.findall(r"Name: (\S+)\s+Flags", text.partition("Version needs")[2])
    assert re.findall(r"Shared library: \[(.*)\]", text) == ["libc.so.6"]
    assert max(int(name.split(".")[1]) for name in needed) == 17


def test_each_wrapper_has_the_version_that_glibc_gives_its_function():
    need("nm", "gcc")

    def versions(path):
        text = subprocess.check_output(["nm", "-D", "--defined-only", path], text=True)
        return set(re.findall(r"(\w+)@@?(GLIBC_\S+)", text))

    libc = subprocess.check_output(["gcc", "-print-file-name=libc.so.6"], text=True).strip()
    own = versions(preload.library())
    assert len(own) > 50
    assert own - versions(libc) == set()


@pytest.mark.parametrize("release", ["glibc217", "glibc228"])
def test_it_works_on_an_older_glibc(plain, library, release):
    root = library(f"{release}/*/sysroot")
    source = """
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>
static void *work(void *file) {
    for (int i = 0; i < 20; i++) fprintf(file, "%d\\n", i), fflush(file);
    return 0;
}
int main(void) {
    pthread_t thread;
    pthread_create(&thread, 0, work, fopen("data", "w"));
    pthread_join(thread, 0);
    puts("hello");
}
"""
    old = [f"--sysroot={root}", f"-B{root}/usr/lib64", f"-L{root}/usr/lib64", f"-L{root}/lib64"]
    loader = [f"-Wl,--dynamic-linker={root}/lib64/ld-linux-x86-64.so.2", f"-Wl,-rpath={root}/lib64"]
    assert plain.run(build(source, "-pthread", *old, *loader)) == "hello\n"
    assert plain.pages()[0].header().files_used == 1
    assert plain.run(build(HELLO, *old, *loader)) == "hello\n", "with no libpthread"


def test_the_wheel_for_aarch64_has_a_probe_that_works_in_an_emulator(plain):
    need("aarch64-linux-gnu-gcc", "qemu-aarch64")
    packaging_script("$packages/wheel.sh ./source aarch64 .; python -m zipfile -e *aarch64.whl wheel")
    program = build("sums.c", "-fopenmp", compiler="aarch64-linux-gnu-gcc")
    probe = Path("wheel/trimtab/probe/_preload.so").absolute()
    emulated = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-E", f"LD_PRELOAD={probe}", program, "5"]
    assert plain.run(*emulated, LD_PRELOAD="") == subprocess.check_output([build("sums.c"), "5"], text=True)
    assert plain.pages()[0].slots["count"].sum() == 5


def test_it_stays_out_of_musl(plain):
    source = """
#include <stdio.h>
int main(void) {
    FILE *file = fopen("data", "w");
    for (int i = 0; i < 20000; i++) fprintf(file, "%d\\n", i), fflush(file);
    return fclose(file) || puts("hello") < 0;
}
"""
    assert (plain.run(build(source, compiler="musl-gcc")), plain.pages()) == ("hello\n", [])


LAUNCHES = {
    "execl": "execl(path, path, (char *)0)",
    "execlp": 'execlp("shown", "shown", (char *)0)',
    "execle": "execle(path, path, (char *)0, environ)",
    "execv": "execv(path, words)",
    "execve": "execve(path, words, environ)",
    "execvp": 'execvp("shown", words)',
    "execvpe": 'execvpe("shown", words, environ)',
    "posix_spawn": "posix_spawn(&child, path, 0, 0, words, environ)",
    "posix_spawnp": 'posix_spawnp(&child, "shown", 0, 0, words, environ)',
}


def test_each_way_to_start_a_program_drops_the_probe_only_where_its_file_has_gone(plain):
    build(SHOW_PRELOAD, name="shown")
    own = build("int own;\n", "-shared", "-fPIC", name="own.so")
    cases = "".join(f"if (!fork()) {{ {call}; wait(0); _exit(0); }} wait(0);\n" for call in LAUNCHES.values())
    source = f"""
#define _GNU_SOURCE
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int count, char **arguments) {{
    char *path = "./shown", *words[] = {{path, 0}};
    pid_t child;
    if (count > 1) unlink(arguments[1]);
    {cases}
}}
"""
    probe, program = shutil.copy(preload.library(), Path("probe.so").absolute()), build(source)
    path = f"/no/such:{Path.cwd()}"
    for given, kept in ((f"{own}:{probe}", own), (f"{probe} {own}", own), (f"{probe}", "none")):
        shutil.copy(preload.library(), probe)
        assert plain.run(program, LD_PRELOAD=given, PATH=path) == f"{given}\n" * len(LAUNCHES)
        assert plain.run(program, probe, LD_PRELOAD=given, PATH=path) == f"{kept}\n" * len(LAUNCHES)


def test_no_warning_in_a_mount_namespace_that_hides_the_probe(plain):
    need("unshare")
    require(subprocess.run(["unshare", "-rm", "true"]).returncode == 0, "the right to make a mount namespace")
    script = f"mount -t tmpfs none {preload.library().parent} && /bin/echo hello"
    assert plain.run("unshare", "-rm", "sh", "-c", script) == "hello\n"


def test_a_container_keeps_the_probe_only_if_it_mounts_it(plain):
    build(SHOW_PRELOAD, name="apptainer")
    home = str(preload.library().parents[1])
    assert plain.run("env", "./apptainer", "exec", HOME=home) == f"{preload.library()}\n"
    assert plain.run("env", "./apptainer", "exec", "--containall", HOME=home) == "none\n"
    assert plain.run("env", "./apptainer", "exec", HOME="/home/other") == "none\n"


def test_a_program_of_another_word_size_is_not_served():
    program = build(HELLO)
    assert preload.serves(preload.library(), [str(program)])
    with program.open("r+b") as file:
        file.write(b"\x7fELF\x01")
    Path("script").write_text(f"#! {program} -x\n")
    assert not preload.serves(preload.library(), [str(program)])
    assert not preload.serves(preload.library(), ["./script"])


@pytest.mark.parametrize("prefix", [[], ["env", "ASAN_OPTIONS=abort_on_error=1"]], ids=["first", "later"])
def test_a_program_built_with_asan_keeps_its_own_options(prefix):
    source = """
#include <stdio.h>
#include <stdlib.h>
const char *__asan_default_options(void) { return "detect_leaks=0"; }
int main(void) { void *volatile leak = malloc(9); leak = 0; puts("hello"); }
"""
    assert trimtab("run", "--", *prefix, build(source, "-fsanitize=address")).stdout == "hello\n"


def test_a_librarys_own_functions_stay_its_own(bench):
    names = ["getline", "read", "write", "close", "rewind", "fseek", "execv", "dup2", "sigaltstack"]
    definitions = "".join(f"int {name}(int a, int b) {{ return a + b; }}\n" for name in names)
    calls = " + ".join(f"{name}(1, 2)" for name in names)
    flags = ["-std=c99", "-fno-builtin", "-w"]
    own = build(
        f"{definitions}int sum(void) {{ return {calls}; }}", "-shared", "-fPIC", *flags, name="own.so"
    )
    main = f"int main(void) {{ return sum() + {calls} != {6 * len(names)}; }}\n"
    if ":" not in bench.environment["LD_PRELOAD"]:  # AddressSanitizer takes them over itself
        bench.run(build(main, own, *flags))
    hidden = """
#include <dlfcn.h>
int main(void) { return dlsym(0, "MPI_Barrier") || dlsym(0, "GOMP_parallel"); }
"""
    bench.run(build(hidden))


def test_a_handler_needs_hardly_more_of_its_signal_stack(plain):
    source = """
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
static char stack[65536];
static int file;
static void handle(int number) { for (int i = 0; i < 20; i++) number = write(file, "x\\n", 2); }
int main(void) {
    file = open("log", O_WRONLY | O_CREAT, 0600);
    memset(stack, 1, sizeof stack);
    sigaltstack(&(stack_t){stack, 0, sizeof stack}, 0);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle, .sa_flags = SA_ONSTACK}, 0);
    raise(SIGUSR1);
    printf("%zu", sizeof stack - strspn(stack, "\\1"));
}
"""
    program = build(source, "-Wl,-z,now")
    assert int(plain.run(program)) - int(subprocess.check_output([program])) <= 128


CONFINED = """
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
static long sum(void) {
    long sum = 0;
#pragma omp parallel for reduction(+ : sum) num_threads(2)
    for (int i = 0; i < 1000; i++) sum += i;
    return sum;
}
int main(int count, char **words) {
    char how = count > 1 ? words[1][0] : 0;
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, how == 'l' ? SYS_openat : SYS_socket, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
    struct sock_fprog filter = {4, rules};
    if (how == 'l') sum();
    if (how == 'r' ? syscall(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
                         syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter)
                   : how && (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
                             prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)))
        return 2;
    if (how == 'e') return execl(words[0], words[0], NULL);
    usleep(50000);
    printf("%ld\\n", sum());
}
"""


@pytest.mark.parametrize("how", ["prctl", "raw", "exec", "late"])
def test_a_seccomp_filter_is_never_tripped(plain, how):
    assert plain.run(build(CONFINED, "-fopenmp"), how, TRIMTAB_REFLEX="20") == "499500\n"
    assert len(plain.pages()) == (how == "late")


TABLE = """
double a[1000], b[1000];
void fill(void) {
#pragma omp parallel num_threads(2)
    {
#pragma omp for
        for (int i = 0; i < 1000; i++) a[i] = i;
#pragma omp for
        for (int i = 0; i < 1000; i++) b[i] = a[999 - i];
        a[0] = 0;
    }
}
"""


@pytest.mark.parametrize("binding", ["RTLD_NOW", "RTLD_LAZY"])
def test_a_constructors_workers_never_wait_for_the_loaders_lock(plain, binding):
    source = TABLE + "__attribute__((constructor)) static void early(void) { fill(); }"
    if binding == "RTLD_LAZY":  # a worker that binds a call lazily waits for that lock by itself
        source = source.replace("#pragma omp for", "#pragma omp barrier\n#pragma omp critical")
        source = re.sub(r"#pragma omp critical\n.*\n", "", source)
    build(source, "-fopenmp", "-shared", "-fPIC", name="table.so")
    main = f"""
#include <dlfcn.h>
int main(void) {{ return !dlopen("{WHEELS_LIBGOMP}", RTLD_NOW) || !dlopen("./table.so", {binding}); }}
"""
    plain.run(build(main))
    assert plain.pages()[0].header().barriers > 0


def test_the_programs_dlerror_is_kept(plain):
    build(TABLE, "-fopenmp", "-shared", "-fPIC", name="table.so")
    main = f"""
#include <dlfcn.h>
#include <stdio.h>
int main(void) {{
    dlopen("{WHEELS_LIBGOMP}", RTLD_NOW);
    void (*fill)(void) = dlsym(dlopen("./table.so", RTLD_NOW), "fill");
    dlopen("no-such.so", RTLD_NOW);
    fill();
    puts(dlerror());
}}
"""
    assert plain.run(build(main)).startswith("no-such.so")
    assert plain.pages()[0].header().regions == 1


def test_no_python_runs_in_the_job(plain):
    code = """
import numpy, os, sys
events, matrix = [], numpy.ones((150, 150))
sys.addaudithook(lambda event, _: events.append(event))
while not os.path.exists("stop"):
    matrix @ matrix
print(events)
"""
    process, page = plain.start(*python(code), OPENBLAS_NUM_THREADS="2")
    page.lease(60)
    page.command("blas_threads", 1)
    until(lambda: page.header().limited)
    Path("stop").touch()
    assert process.communicate(timeout=20)[0] == "[]\n"
