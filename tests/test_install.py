"""Trimtab as users get it: installed outside the checkout, and run by an ordinary user."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import zipfile
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from support import CPUS, EXAMPLES, MPIRUN, ROOT, TRIMTAB, UNTRACKED, need, need_two_cpus, require, write_tree

NOBODY = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def wheel(folder):
    source = shutil.copytree(ROOT, folder / "source", ignore=shutil.ignore_patterns(*UNTRACKED))
    run(sys.executable, "-m", "build", "--outdir", folder, source)  # by way of the sdist
    (built,) = folder.glob("*.whl")
    assert {name.partition("/")[0].partition("-")[0] for name in zipfile.ZipFile(built).namelist()} == {
        "trimtab"
    }
    return built


def git_url(_):
    need("git")
    require((ROOT / ".git").exists(), "a git checkout")
    return f"git+{ROOT.as_uri()}"


def install(interpreter, venv, what, *, with_libraries, **options):
    """Without `with_libraries` it borrows those of the tests, which saves a minute."""
    run(interpreter, "-m", "venv", "--without-pip", venv)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python", "install"]
    run(*pip, "--no-compile" if with_libraries else "--no-deps", what, **options)
    if not with_libraries:
        (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))


@pytest.fixture(scope="module")
def installs():
    """By their source, folders that any user can use. Both are made at once."""
    # Debian's Python: the one that runs the tests may be in a home folder that nobody else can read.
    interpreter = "/usr/bin/python3" if NOBODY else sys.executable
    libraries = Path(sysconfig.get_path("purelib"))
    readable = all(path.stat().st_mode & 0o001 for path in libraries.parents)
    whole = not (readable and Path(interpreter).resolve().name == libraries.parent.name)

    def make(source):
        (folder := Path(top, source.__name__)).mkdir()
        folder.chmod(0o777)
        install(interpreter, folder / "venv", source(folder), with_libraries=whole)
        return folder

    with tempfile.TemporaryDirectory(dir="/tmp") as top, ThreadPoolExecutor() as pool:
        Path(top).chmod(0o755)
        made = {source: pool.submit(make, source) for source in (wheel, git_url)}
        wait(made.values())
        yield made


@pytest.fixture(params=[wheel, git_url])
def installed(request, installs):
    return installs[request.param].result()


def test_the_main_job(installed):
    need("mpirun", "lmp")
    need_two_cpus()
    shutil.copy(EXAMPLES / "in.lj", installed)
    user = {
        "cwd": installed,
        "env": {"PATH": f"{installed}/venv/bin:/usr/bin:/bin", "HOME": str(installed)},
        **NOBODY,
    }
    job = ["taskset", "-c", CPUS[0], *MPIRUN, "--bind-to", "none", "-np", "2", "lmp", "-in", "in.lj"]
    assert "Moved " in run("trimtab", "run", "--", *job, "-var", "steps", "3000", **user).stderr
    report = run("trimtab", "report", "last", **user).stdout
    assert "Next time: mpirun --bind-to core" in report
    assert "MPI_Send" in report  # so the probe was built
    run("trimtab", "report", "last", "--html", "run.html", **user)  # so its template was installed
    assert len(list(installed.glob(".local/state/trimtab/runs/*.trimtab"))) == 1


def test_with_no_compiler_it_installs_pins_and_says_what_it_lacks(stacked, tmp_path):
    source = shutil.copytree(ROOT, "source", ignore=shutil.ignore_patterns(*UNTRACKED))
    without = os.environ | {"CC": "/no/such/compiler"}
    install(sys.executable, tmp_path / "venv", Path(source).absolute(), with_libraries=False, env=without)
    assert "no C compiler" in stacked.start(tmp_path / "venv/bin/trimtab", "run").wait_for_repair().stop()


def test_the_module_file_adds_the_command_and_no_python(tmp_path):
    need("modulecmd")
    (tmp_path / "command").mkdir()
    (tmp_path / "command/trimtab").symlink_to(TRIMTAB)
    module = (ROOT / "packages/modulefile").read_text().replace("/apps/trimtab", str(tmp_path))
    write_tree(tmp_path, {"modules/trimtab/0.1.0": module})
    script = 'eval "$(modulecmd bash load trimtab)"; trimtab --version; command -v python3'
    said = run("bash", "-ec", script, env={"PATH": "/usr/bin:/bin", "MODULEPATH": f"{tmp_path}/modules"})
    assert said.stdout.split()[-2:] == [importlib.metadata.version("trimtab"), "/usr/bin/python3"]


def test_the_spack_recipe_has_the_projects_version_and_libraries():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    recipe = (ROOT / "packages/spack_repo/trimtab/packages/trimtab/package.py").read_text()
    wanted = {"py-" + re.sub(">=(.*)", r"@\1:", text.lower()) for text in project["dependencies"]}
    assert set(re.findall(r'depends_on\("(py-.*)", type="run"', recipe)) == wanted
    assert f'version("{project["version"]}")' in recipe


def test_the_demo():
    need_two_cpus()
    done = run(sys.executable, EXAMPLES / "demo.py")
    assert done.stdout.count("The same answer") == 2
    assert "Moved thread" in done.stderr
    assert "Next time: OMP_PLACES=" in done.stderr
    assert "holding the GIL" in done.stderr
    assert "trimtab: tuned" in done.stderr, done.stdout


def test_every_library_that_the_source_imports_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    declared = {
        Requirement(text).name.lower().replace("_", "-") for text in project["project"]["dependencies"]
    }
    sources = (
        path.read_text()
        for folder in project["tool"]["pyright"]["include"]
        for path in (ROOT / folder).rglob("*.py")
    )
    imported = {
        name
        for text in sources
        for name in re.findall(r"^ *(?:from|import) (\w+)[\w.]*(?: import | as |$)", text, re.M)
    }
    homes = importlib.metadata.packages_distributions()
    used = {
        homes[name][0].lower().replace("_", "-") for name in imported - sys.stdlib_module_names - {"trimtab"}
    }
    assert used - declared == {"markupsafe"}  # which comes with Jinja2
