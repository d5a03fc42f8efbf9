#!/bin/sh
# Loads trimtab's probe into every job, with no change to users' scripts. In slurm.conf:
#   TaskProlog=/etc/trimtab/task-prolog.sh
# Slurm runs this as the job's user before each task, and applies the lines that it prints. It starts no process.
# A user opts out with TRIMTAB_NO_PROBE=1, or for all their jobs with the file ~/.config/trimtab/no-probe.

# Where trimtab is installed, or else the clone that this script is in.
for probe in /opt/trimtab/lib*/python*/site-packages/trimtab/probe/_preload*.so "${0%/*/*/*}"/probe/_preload*.so; do
    [ -r "$probe" ] && break
done
socket=${TRIMTAB_SERVICE:-/run/trimtab}/probe.sock

# Under `trimtab run`, its choice stands.
case ${TRIMTAB_PROBE:-0:} in 0:*) ;; *) exit 0 ;; esac

# The user's own libraries, without the probe that srun has passed on from the batch script.
set -f
IFS=': '
own=
for library in ${LD_PRELOAD:-}; do
    case $library in */probe/_preload*.so) ;; *) own=${own:+$own:}$library ;; esac
done

if [ "${TRIMTAB_NO_PROBE:-0}" = 0 ] && [ ! -e "${XDG_CONFIG_HOME:-$HOME/.config}/trimtab/no-probe" ] &&
    [ -r "$probe" ] && [ -S "$socket" ]; then
    printf 'export %s\n' "LD_PRELOAD=${own:+$own:}$probe" "TRIMTAB_PROBE=0:$socket"
    # The probe stays out of the AddressSanitizer programs that a script starts, but Slurm starts a step's.
    [ -z "${SLURM_STEP_ID:-}" ] || printf 'export %s\n' "ASAN_OPTIONS=verify_asan_link_order=0:${ASAN_OPTIONS:-}"
elif [ -n "${TRIMTAB_PROBE:-}" ]; then
    echo "unset TRIMTAB_PROBE"
    if [ -n "$own" ]; then printf 'export %s\n' "LD_PRELOAD=$own"; else echo "unset LD_PRELOAD"; fi
fi
exit 0
