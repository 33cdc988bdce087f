#!/usr/bin/env bash
#SBATCH --job-name=hptrain
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
#
# Runs a worker for each task, with an hpd of its own. Submit it from a folder that the nodes share:
#
#   sbatch -N 4 -c 16 -t 4:00:00 train.sbatch hptrain --model DIR --data FILE --out tuned --checkpoint-every 100
#
# Two minutes before the time limit it has the job save, and requeues it. A job that is preempted or
# loses a node goes on from its last checkpoint. Either way the same command resumes, on any nodes.
set -euo pipefail

if (($# == 0)); then
    echo "Usage: sbatch [OPTIONS] train.sbatch PROGRAM ARGS..." >&2
    exit 2
fi

# A run that was killed has left this behind, and what that run's hpd knew is of no more use.
folder=$PWD/.hpd-$SLURM_JOB_ID
rm -rf "$folder"
mkdir -m 700 "$folder"
trap 'touch "$folder/over"; pkill -F "$folder/pid" || true; wait; rm -rf "$folder"' EXIT

export HP_JOB=slurm-$SLURM_JOB_ID HP_KEY=$folder/key HP_SERVER_KEY=$folder/server.key.pub
HP_LOG=error hpctl keygen "$folder/server.key" >/dev/null
echo "owner user $(HP_LOG=error hpctl keygen "$HP_KEY")" >"$folder/authorized_keys"

find_port() {
    sed -n 's/.*listening on tcp:.*:\([0-9]*\)$/\1/p' "$folder/log" | head -n 1
}

# Slurm signals everything at once, but the workers need hpd to save. So it is started again, on the
# port that it took the first time.
keep_daemon() {
    trap : TERM
    until [[ -e $folder/over ]]; do
        local port
        port=$(find_port)
        HP_LOG=info hpd --listen "tcp://*:${port:-*}" --state-dir "$folder" \
            --server-key "$folder/server.key" --authorized-keys "$folder/authorized_keys" 2>>"$folder/log" &
        echo $! >"$folder/pid"
        [[ ! -e $folder/over ]] || kill $!
        until wait; do :; done
        sleep 0.1 || true
    done
}

touch "$folder/log"
keep_daemon &
for _ in {1..100}; do
    [[ -z $(find_port) ]] || break
    sleep 0.1
done
if [[ -z $(find_port) ]]; then
    tail -n 1 "$folder/log" >&2
    exit 1
fi
host=$(scontrol show node "$SLURMD_NODENAME" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
[[ $host != *:* ]] || host=[$host]
HP_DAEMON=tcp://$host:$(find_port)
export HP_DAEMON
echo "To watch it: HP_DAEMON=$HP_DAEMON HP_KEY=$HP_KEY HP_SERVER_KEY=$HP_SERVER_KEY hpctl top $HP_JOB"

is_out_of_time=false
trap 'is_out_of_time=true; hpctl stop "$HP_JOB" || true' USR1
trap : TERM

# srun does not inherit -c from sbatch. It does inherit --export, which would keep HP_DAEMON and the
# keys from the workers.
srun --export=ALL ${SLURM_CPUS_PER_TASK:+--cpus-per-task="$SLURM_CPUS_PER_TASK"} "$@" &
workers=$!
while kill -0 "$workers" 2>/dev/null; do
    wait "$workers" || true # a trap ends the wait
done
status=0
wait "$workers" || status=$?

# hptrain exits with 3 once it has stopped and saved. Another program may exit with 0 all the same.
has_more_to_do() {
    ((status == 3)) || { ((status == 0)) && [[ $(hpctl jobs --json) != *'"state": "finished"'* ]]; }
}

has_trained() {
    [[ $(hpctl jobs --json) != *'"steps_done": 0,'* ]]
}

# One element of an array has the array's own number as its SLURM_JOB_ID.
this_job=$SLURM_JOB_ID
[[ -z ${SLURM_ARRAY_JOB_ID-} ]] || this_job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID

# With --no-save, or with no time for a first step, it would start over for ever.
if $is_out_of_time && [[ " $* " != *" --no-save "* ]] && has_trained && has_more_to_do; then
    scontrol requeue "$this_job"
fi
exit "$status"
