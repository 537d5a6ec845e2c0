#!/bin/bash
# Stands in for a training program, in `make demo-slurm` and the tests: toy_training.sh FATE [SECONDS]
#
# It logs a step a second, saves at every fifth, and resumes from what it saved. Its fate strikes after step 7 of its
# first attempt, or of every attempt if FATE ends in "-always".
fate=$1 seconds=${2:-60} saved=ckpt-$SLURM_JOB_ID rank=${SLURM_PROCID:-0} total=${TOTAL_STEPS:-12} loss=
failed=failed-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}
[ -z "$SLURM_RESTART_COUNT" ] || [[ $fate == *-always ]] || fate=healthy

say() { [ "$rank" != 0 ] || printf '%(%F %T)T INFO %s\n' -1 "$1"; }
raise() {
    printf '[rank%s]: %s\n' "$rank" 'Traceback (most recent call last):' \
        "$rank" '  File "/job/train.py", line 88, in <module>' "$rank" '    loss = model(batch)' "$rank" "$1" >&2
    # Python takes a while to exit. Of a task that exits at once, `srun --kill-on-bad-exit` can drop the last lines.
    touch "$failed"
    sleep 2
    exit 1
}

first=$(cat "$saved" 2>/dev/null) && say "Resumed from checkpoint $saved/step-$first"
for ((step = first + 1; step <= total; step++)); do
    sleep 1
    # The next collective waits for a rank that has failed.
    ((step > 7)) && [ -e "$failed" ] && sleep infinity
    say "step $step/$total | loss ${loss:-2.$((900 - step))}"
    if ((step % 5 == 0)) && [[ $fate != unsaved* ]]; then
        [ "$rank" != 0 ] || echo "$step" >"$saved"
        say "Saved checkpoint to $saved/step-$step"
    fi
    ((step == 7)) || continue
    case ${fate%-always} in
    exception) [ "$rank" != 1 ] || raise "KeyError: 'label'" ;;
    gpu-fault | unsaved)
        echo "[rank$rank]: $SLURMD_NODENAME:$$:$$ [0] enqueue.cc:1556 NCCL WARN Cuda failure 'uncorrectable ECC error encountered'" >&2
        raise "RuntimeError: CUDA error: uncorrectable ECC error encountered"
        ;;
    hang) sleep infinity ;;
    nan) loss=nan ;;
    checkpoint) say "Saving checkpoint to $saved/step-7" && sleep "$seconds" && say "Saved checkpoint to $saved/step-7" ;;
    evaluation) say "Running evaluation" && sleep "$seconds" ;;
    compile) say "Recompiling the model for a new sequence length" && sleep "$seconds" ;;
    esac
done
