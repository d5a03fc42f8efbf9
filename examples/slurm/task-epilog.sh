#!/bin/sh
# Adds trimtab's account of a batch job to the end of its output. In slurm.conf:
#   TaskEpilog=/etc/trimtab/task-epilog.sh
# Slurm runs this as the job's user after each task, so it needs no right that the user lacks.

# The tasks of srun's steps have a step id. The batch script has none.
[ -z "${SLURM_STEP_ID:-}" ] || exit 0
# By this name the agent knows that the job is over, and does not measure what follows.
printf trimtab-epilog > /proc/$$/comm
unset LD_PRELOAD TRIMTAB_PROBE
PATH=$PATH:/usr/local/bin

# An array's last task has the array's own id, which would list them all.
job=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
# Before Slurm 26.05, scontrol leaves patterns such as %N and %4j in the name.
output=$(timeout 5 scontrol show job "${job:-$SLURM_JOB_ID}" | awk '
    sub(/^ *StdOut=/, "") {
        is["j"] = is["J"] = is["A"] = ENVIRON["SLURM_JOB_ID"]; is["a"] = "4294967294"; is["n"] = is["t"] = "0"
        if ("SLURM_ARRAY_JOB_ID" in ENVIRON) {
            is["A"] = ENVIRON["SLURM_ARRAY_JOB_ID"]; is["a"] = ENVIRON["SLURM_ARRAY_TASK_ID"]
        }
        is["N"] = ENVIRON["SLURMD_NODENAME"]; is["u"] = ENVIRON["SLURM_JOB_USER"]
        is["x"] = ENVIRON["SLURM_JOB_NAME"]; is["s"] = "batch"; is["%"] = "%"
        while (match($0, /%[0-9]*[AaJjNnstux%]/)) {
            letter = substr($0, RSTART + RLENGTH - 1, 1); width = substr($0, RSTART + 1, RLENGTH - 2) + 0
            value = is[letter]
            while (letter ~ /[AaJjnt]/ && length(value) < width && length(value) < 10) value = "0" value
            name = name substr($0, 1, RSTART - 1) value; $0 = substr($0, RSTART + RLENGTH)
        }
        print name $0; exit
    }')
[ -f "$output" ] || exit 0
# The agent may not yet have stored the job's end.
timeout 20 trimtab report --brief "$SLURM_JOB_ID" 2> /dev/null | sed '1s/ is still running//' >> "$output"
exit 0
