#!/bin/sh
# Slurm's Prolog and Epilog for Joulebook: tells the collector of a job and its GPUs, and waits for a reading.
# Slurm drains a node whose hook fails, so this prints nothing, ends within 4 s and always exits 0.
PATH=/usr/bin:/bin
export PATH
exec >/dev/null 2>&1

timeout -s KILL 4 sh -s <<'HOOK'
case $SLURM_JOB_ID in '' | *[!0-9]*) exit ;; esac
case $SLURM_SCRIPT_CONTEXT in
prolog_slurmd) edge=start ;;
epilog_slurmd) edge=end ;;
*) exit ;;
esac
dir=${JOULEBOOK_RUN_DIR:-/run/joulebook}
event=$edge.$SLURM_JOB_ID.$$
umask 022
set -C
mkdir -p -m 700 "$dir" && cd "$dir" || exit

# "?" is a job that was given a GPU in some way that does not name it.
visible=${CUDA_VISIBLE_DEVICES:-$ROCR_VISIBLE_DEVICES}
gpus=${SLURM_JOB_GPUS:-${visible:+?}}
echo "${SLURM_JOB_RESTART_COUNT:-0} $gpus" >".$event" || exit
if [ "$gpus" ]; then
    printf '%s\n' "visible=$visible" "mps=$CUDA_MPS_ACTIVE_THREAD_PERCENTAGE" "shards=$SLURM_SHARDS_ON_NODE" >>".$event"
    # The GPUs' numbers depend on Slurm's configuration and release. SLURM_JOB_START_TIME is new in 23.02.
    [ "$SLURM_JOB_START_TIME" ] && release=since-23.02 || release=before-23.02
    [ $edge = start ] &&
        printf '%s\n' "conf=$SLURM_CONF" "node=$SLURMD_NODENAME" "release=$release" >".slurm.$$" &&
        mv -T ".slurm.$$" slurm
fi
mv -T ".$event" "$event" || exit

# The write fails at once if no collector is running. A running collector removes the file after its reading.
echo | dd of=wake oflag=nonblock,nofollow conv=nocreat,notrunc &&
    timeout 3 sh -c 'while [ -e "$1" ]; do sleep 0.01; done' wait "$event" </dev/null ||
    mv -T "$event" "$event.late"
HOOK
exit 0
