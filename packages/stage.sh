#!/usr/bin/env bash
# stage.sh WHEEL FOLDER: lays out the files of the packages trimtab-node and trimtab, each in a folder of that name.
# Together they are one virtual environment in /opt/trimtab, on the system's Python of the version that runs here.
set -euo pipefail
wheel=$(realpath "$1") node=$(realpath -m "$2/trimtab-node") rest=$(realpath -m "$2/trimtab")
cd "$(dirname "$0")/.."
umask 022
python=$(python -c 'import sys; print("python%d.%d" % sys.version_info[:2])')
libraries=opt/trimtab/lib/$python/site-packages

# RHEL 8 has glibc 2.28.
platforms=("--platform=manylinux2014_$(uname -m)")
for minor in {17..28}; do platforms+=("--platform=manylinux_2_${minor}_$(uname -m)"); done
fetch() { python -m pip install --quiet --no-compile --no-warn-conflicts --only-binary :all: "${platforms[@]}" --target "$@"; }
fetch "$rest/$libraries" "$wheel"
fetch "$node/$libraries" --no-deps "$wheel" --requirement packages/node.txt \
    --constraint <(python -m pip freeze --exclude trimtab --path "$rest/$libraries")

install -D -t "$node/opt/trimtab/bin" bin/trimtab "$node/$libraries/bin/py-spy"
for entry in "$node/$libraries"/*; do rm -rf "${rest:?}/$libraries/${entry##*/}"; done
rm -r "${node:?}/$libraries/bin" "$node/$libraries"/trimtab-*/direct_url.json
# What trimtab never loads: tests, and a backend for PyPy.
find "$node/$libraries/numpy" "$rest/$libraries"/{matplotlib,pandas,scipy,sklearn} -name tests -prune -exec rm -r {} +
rm "$node/$libraries"/zstandard/_cffi*.so
# Users cannot write here, and would otherwise compile at every start.
for tree in "$node" "$rest"; do
    python -W ignore -m compileall -q -j0 -s "$tree" -p / --invalidation-mode unchecked-hash "$tree/$libraries"
done

echo "home = /usr/bin" > "$node/opt/trimtab/pyvenv.cfg"
ln -s "/usr/bin/$python" "$node/opt/trimtab/bin/python"
printf '%s\n' '#!/opt/trimtab/bin/python' 'from trimtab.clients.cli import main' 'main()' |
    install /dev/stdin "$node/opt/trimtab/bin/trimtab-python"
install -d "$node/usr/bin"
ln -s /opt/trimtab/bin/trimtab "$node/usr/bin/"

install -D -m 644 -t "$node/etc/trimtab" systemd/trimtab.yaml
install -D -m 644 systemd/trimtab.sysusers "$node/usr/lib/sysusers.d/trimtab.conf"
install -D -m 644 -t "$node/usr/lib/systemd/system" systemd/trimtab-agent.service
install -D -m 644 -t "$rest/usr/lib/systemd/system" systemd/trimtab-aggregator.service
install -D -m 644 -t "$node/usr/share/trimtab/drop-ins" systemd/drop-ins/*
install -D -t "$node/usr/share/trimtab/slurm" examples/slurm/*
install -D -m 644 LICENSE "$node/usr/share/doc/trimtab-node/copyright"
install -D -m 644 -t "$rest/usr/share/trimtab/prometheus" examples/prometheus/*
install -D -m 644 -t "$rest/usr/share/doc/trimtab" docs/*
