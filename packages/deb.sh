#!/usr/bin/env bash
# deb.sh STAGED VERSION-RELEASE FOLDER: the two .deb files, from what stage.sh has laid out.
set -euo pipefail
staged=$1 version=$2 folder=$3
python=$(basename "$staged"/trimtab-node/opt/trimtab/lib/python*)
umask 022

# build PACKAGE UNIT DEPENDS DESCRIPTION
build() {
    local control=$staged/$1/DEBIAN
    mkdir -p "$control"
    cat > "$control/control" << END
Package: $1
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: Trimtab's developers
Section: admin
Priority: optional
Installed-Size: $(du -sk "$staged/$1" | cut -f1)
Depends: $3
Description: $4
END
    [[ ! -d $staged/$1/etc ]] || (cd "$staged/$1" && find etc -type f -printf '/%p\n') > "$control/conffiles"
    install /dev/stdin "$control/postinst" << END
#!/bin/sh -e
[ "\$1" = configure ] || exit 0
$(sed "s/UNIT/$2/" "$(dirname "$0")/installed.sh")
END
    install /dev/stdin "$control/prerm" << END
#!/bin/sh -e
[ "\$1" = remove ] || exit 0
$(sed "s/UNIT/$2/" "$(dirname "$0")/removing.sh")
END
    dpkg-deb --root-owner-group -Zzstd -z3 --build "$staged/$1" "$folder"
    rm -r "$control"
}

build trimtab-node trimtab-agent "$python, libc6 (>= 2.28), libstdc++6, zlib1g, systemd" \
    "repairs compute jobs while they run: the agent and trimtab run"
build trimtab trimtab-aggregator "trimtab-node (= $version)" \
    "repairs compute jobs while they run: the aggregator, views and analysis"
