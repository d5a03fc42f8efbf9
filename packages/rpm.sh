#!/usr/bin/env bash
# rpm.sh STAGED VERSION-RELEASE FOLDER: the two .rpm files, from what stage.sh has laid out.
set -euo pipefail
staged=$(realpath "$1") version=$2 folder=$(realpath "$3") scripts=$(realpath "$(dirname "$0")")
rpmbuild --quiet -bb "$scripts/trimtab.spec" \
    --define "staged $staged" --define "scripts $scripts" \
    --define "trimtab_version ${version%-*}" --define "trimtab_release ${version##*-}" \
    --define "python $(basename "$staged"/trimtab-node/opt/trimtab/lib/python*)" \
    --define "_topdir $staged/rpm" --define "_rpmdir $folder" --define "_buildhost localhost" \
    --define "_build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm"
