#!/bin/sh
# Adds trimtab's account of a batch job to the end of its output. In slurm.conf:
#   TaskEpilog=/etc/trimtab/task-epilog.sh
# Slurm runs this as the job's user after each task, so it needs no right that the user lacks.

# The tasks of srun's steps have a step id. The batch script has none.
[ -z "${SLURM_STEP_ID:-}" ] || exit 0
PATH=$PATH:/usr/local/bin
output=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's/^ *StdOut=//p')
[ -f "$output" ] || exit 0
# To trimtab, the job runs until this script has ended.
timeout 20 trimtab report --brief "$SLURM_JOB_ID" 2> /dev/null | sed '1s/ is still running//' >> "$output"
exit 0
