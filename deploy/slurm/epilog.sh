#!/bin/sh
# Stores a job's verdict as it ends. In slurm.conf: Epilog=/etc/slurm/epilog.sh
#
# An Epilog that fails drains its node, and one that waits holds it. So the work goes to the background, under a
# time limit, and the status is always 0. The job's owner chose the paths, so they are read as that user. The store
# is written as the account that owns it, and no user needs any access to it.
PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
ddptrace=${DDPTRACE_COMMAND:-ddptrace}
store=${DDPTRACE_STORE:-/shared/ddptrace}
cluster=${DDPTRACE_CLUSTER:-}

as_user() {
    user=$1 group=$2
    shift 2
    setsid timeout --kill-after=10 600 setpriv --reuid="$user" --regid="$group" --init-groups --reset-env nice "$@"
}

ingest() {
    # Every node of the job runs this, and one is enough. Only the first node's name begins the list.
    first=$(printf %s "${SLURM_JOB_NODELIST:-$SLURMD_NODENAME}" | sed -E 's/\[([0-9]+)[^]]*\]/\1/g; s/,.*//')
    [ "$first" = "${SLURMD_NODENAME:-$first}" ] || return
    set --
    for path in "$SLURM_JOB_STDOUT" "$SLURM_JOB_STDERR"; do
        case $path in /dev/* | "${1:-}") ;; /*) set -- "$@" "$path" ;; esac
    done
    [ $# -gt 0 ] || return
    cd / || return
    owner=$(stat -L -c %u "$store" 2>/dev/null) || owner=0
    as_user "$SLURM_JOB_UID" "$SLURM_JOB_GID" \
        tar --create --file=- --dereference --no-recursion --absolute-names --ignore-failed-read -- "$@" |
        as_user "$owner" "$(id -g "$owner")" \
            "$ddptrace" ingest --threads=2 --store="$store" ${cluster:+--cluster="$cluster"} - >/dev/null
}

(exec </dev/null >/dev/null 2>&1; ingest 2>&1 | logger -t ddptrace) &
exit 0
