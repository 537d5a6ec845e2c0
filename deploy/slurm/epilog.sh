#!/bin/sh
# Stores each run of a job as it ends. In slurm.conf: EpilogSlurmctld=/etc/slurm/ddptrace-epilog.sh
# It also works as an Epilog. docs/slurm.md says which to choose.
#
# An Epilog that fails drains its node, and one that waits holds it. So the work goes to the background, under a
# time limit, and the status is always 0.
PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
# Its settings stand beside it. DDPTRACE_CLUSTER gives --cluster.
set -a
DDPTRACE_COMMAND=${DDPTRACE_COMMAND:-ddptrace}
DDPTRACE_STORE=${DDPTRACE_STORE:-/shared/ddptrace}
[ ! -r "${0%.sh}.conf" ] || . "${0%.sh}.conf"
set +a
exec </dev/null >/dev/null 2>&1
cd / || exit 0

# The plain id of an array's last task would stand for the whole array.
job=${1:-${SLURM_ARRAY_TASK_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}}
job=${job:-$SLURM_JOB_ID}
case $job in '' | *[!0-9_]*) exit 0 ;; esac

# Only root can read every user's log. The controller runs this as SlurmUser.
if [ "$(id -u)" != 0 ]; then
    timeout 5 sudo --non-interactive "$0" "$job"
    exit 0
fi

# Every node of the job runs an Epilog, and one is enough. Only the first node's name begins the list.
if [ -n "$SLURMD_NODENAME" ]; then
    nodes=${SLURM_JOB_NODELIST:-${SLURM_NODELIST:-$SLURMD_NODENAME}}
    [ "$(printf %s "$nodes" | sed -E 's/\[([0-9]+)[^]]*\]/\1/g; s/,.*//')" = "$SLURMD_NODENAME" ] || exit 0
fi

# Slurm kills this process group as the script exits, so it waits until the work has a session of its own.
setsid --wait sh -c '
    timeout --kill-after=10 900 nice "$DDPTRACE_COMMAND" ingest --slurm "$1" --threads=2 \
        ${DDPTRACE_CLUSTER:+--cluster="$DDPTRACE_CLUSTER"} 2>&1 >/dev/null | logger --tag ddptrace &
' sh "$job"
exit 0
