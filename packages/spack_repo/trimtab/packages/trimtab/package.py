"""For Spack 1.0 and later. docs/install.md says how to use it."""

from spack.package import depends_on, license, version
from spack_repo.builtin.build_systems.python import PythonPackage


class Trimtab(PythonPackage):
    """Watches compute jobs, repairs their placement and threads while they run, and says what to set next."""

    # There is no archive to fetch: `spack dev-build` builds the clone.
    has_code = False

    license("MIT")
    version("0.1.0")

    depends_on("c", type="build")
    depends_on("py-setuptools@77:", type="build")
    depends_on("bash", type="run")
    depends_on("python@3.11:", type=("build", "run"))

    depends_on("py-click@8.2:", type="run")
    depends_on("py-hmmlearn@0.3.3:", type="run")
    depends_on("py-jinja2@3.1:", type="run")
    depends_on("py-lark@1.2:", type="run")
    depends_on("py-matplotlib@3.8:", type="run")
    depends_on("py-msgspec@0.19:", type="run")
    depends_on("py-numpy@2.0:", type="run")
    depends_on("py-nvidia-ml-py@12.535:", type="run")
    depends_on("py-openpyxl@3.1:", type="run")
    depends_on("py-pandas@2.2:", type="run")
    depends_on("py-prometheus-client@0.20:", type="run")
    depends_on("py-psutil@6.0:", type="run")
    depends_on("py-py-spy@0.4:", type="run")
    depends_on("py-pyelftools@0.31:", type="run")
    depends_on("py-pyyaml@6.0:", type="run")
    depends_on("py-pyzmq@26:", type="run")
    depends_on("py-rich@13:", type="run")
    depends_on("py-scikit-fuzzy@0.5:", type="run")
    depends_on("py-packaging", type="run")
    depends_on("py-scikit-learn@1.5:", type="run")
    depends_on("py-scipy@1.11:", type="run")
    depends_on("py-textual@6:", type="run")
    depends_on("py-zstandard@0.22:", type="run")
