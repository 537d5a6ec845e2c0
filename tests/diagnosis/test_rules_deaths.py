"""Exceptions, exits and the scheduler: what ended the job, and what it outlived."""

import pytest

import ddptrace
from logs import STEP, diagnose, job, outcome
from torch_logs import (
    BUG,
    DONE,
    NONE,
    OOM,
    PEER_CLOSED,
    cancelled,
    cpp,
    handled,
    info,
    launcher,
    steps,
    timeout,
    timeouts,
    torchrun,
    traceback,
    tracebacks,
    verdict,
    warn,
    words,
    worker_failed,
)


def test_an_uncaught_exception_among_its_echoes():
    found = verdict(tracebacks([0, 1], PEER_CLOSED), traceback(2), torchrun({0: 1, 1: 1, 2: 1}))
    assert (found.cause, found.confidence, found.owner, found.action) == (
        "application_error",
        "high",
        "code",
        "fix",
    )
    assert (found.culprits, found.exclude_hosts) == ((ddptrace.Culprit(rank=2, host="node-a", pid=102),), ())
    assert (found.evidence[0].text, found.evidence[0].line) == (BUG, 18)
    assert "Connection closed by peer" in found.effects[0].text
    assert '"Root Cause" names rank 0, which is a victim' in words(found)


def test_a_root_cause_that_is_right_is_not_called_a_victim():
    assert "victim" not in words(
        verdict(traceback(2), tracebacks([0, 1], PEER_CLOSED), torchrun({2: 1, 0: 1, 1: 1}))
    )


def test_an_exception_on_every_rank_singles_out_none():
    found = verdict(tracebacks(range(3)), torchrun(dict.fromkeys(range(3), 1)))
    assert (found.cause, found.culprits) == ("application_error", ())
    assert "every rank" in found.summary


def test_different_exceptions_lower_the_confidence():
    found = verdict(traceback(2), traceback(0, "TypeError: not a tensor"))
    assert (found.culprits[0].rank, found.confidence, len(found.evidence)) == (2, "medium", 2)


def test_an_exception_without_a_rank_belongs_to_the_one_that_died():
    assert outcome(traceback(None), torchrun({1: 1}, stopped=[0, 2])) == ("application_error", [1])
    assert outcome(traceback(None)) == ("application_error", [])


def test_what_a_rank_raises_after_its_own_timeout_is_an_effect():
    assert outcome(timeouts(range(3)), traceback(1, "ValueError: the loss is nan")) == (
        "collective_timeout",
        [],
    )


def test_a_rank_that_fails_makes_other_calls_on_its_way_out():
    healthy = STEP * 6
    assert outcome(job(healthy, [*STEP * 4, ("AllGather", 1)], healthy), traceback(1, OOM)) == (
        "gpu_oom",
        [1],
    )


def test_wrong_data_can_make_a_victim_fail():
    healthy = STEP * 6
    assert outcome(job(healthy, [*STEP * 4, ("AllGather", 1)], healthy), traceback(2)) == (
        "collective_mismatch",
        [1],
    )


def test_an_exception_that_may_have_been_caught_counts_in_a_failed_job():
    assert outcome(handled(), ["waiting for the next request"] * 20) == NONE
    found = verdict(handled(), torchrun({1: 1}, stopped=[0]))
    assert (found.cause, found.confidence) == ("application_error", "low")
    assert "ValueError" in found.summary


def test_a_traceback_that_is_cut_short():
    found = verdict(traceback(1)[:-1])
    assert (found.cause, found.culprits[0].rank, found.confidence) == ("application_error", 1, "low")


@pytest.mark.parametrize(
    ("code", "cause", "said"),
    [
        (-9, "process_killed", "SIGKILL"),
        (-11, "process_killed", "SIGSEGV"),
        (-6, "process_killed", "SIGABRT"),
        (-7, "shm_exhaustion", "SIGBUS"),
        (3, "application_error", "code 3"),
    ],
)
def test_only_the_launcher_saw_the_end(code, cause, said):
    found = verdict(torchrun({5: code}, stopped=[4, 6], host="node-b", base=4))
    assert (found.cause, found.culprits) == (cause, (ddptrace.Culprit(rank=5, host="node-b", pid=105),))
    assert said in found.summary


@pytest.mark.parametrize(
    ("line", "culprits"),
    [
        (
            "mpirun noticed that process rank 5 with PID 0 on node node-b exited on signal 9 (Killed).",
            [(5, "node-b")],
        ),
        ("node-b.cluster.example: rank 5 died from signal 9", [(5, "node-b")]),
        (
            "[ERROR] [launch.py:321:sigkill_handler] ['python', 'train.py', '--local_rank=7'] exits with return code = -9",
            [],
        ),
    ],
)
def test_other_launchers_report_a_kill(line, culprits):
    found = verdict(line)
    assert (found.cause, [(it.rank, it.host) for it in found.culprits]) == ("process_killed", culprits)


@pytest.mark.parametrize(
    "line",
    [
        "srun: error: node-b: task 3: Killed",
        "srun: error: node-b: task 3: Exited with exit code 137",
        "torch.multiprocessing.spawn.ProcessExitedException: process 1 terminated with signal SIGKILL",
        "[rank: 1] Child process with PID 4103 terminated with code -9. Forcefully terminating all other processes",
    ],
)
def test_a_kill_in_other_words(line):
    assert "SIGKILL" in verdict(line).summary


def test_a_killed_rank_outranks_the_victims_that_the_launcher_lists_first():
    assert outcome(tracebacks([0, 1], PEER_CLOSED), torchrun({0: 1, 1: 1, 2: -9})) == ("process_killed", [2])


def test_a_kill_by_the_launcher_is_its_clean_up():
    forced = launcher("Unable to shutdown process 101 via 15, forcefully exiting via 9", "W")
    assert outcome(forced, torchrun({0: 3, 1: -9}, stopped=[1])) == ("application_error", [0])


def test_a_crash_on_the_way_out_of_a_timeout_is_an_effect():
    assert outcome(timeouts(range(3)), torchrun({1: -11, 0: -6, 2: -6})) == ("collective_timeout", [])


def test_sigterm_is_nobodys_fault():
    assert outcome(torchrun({1: -15}, stopped=[0])) == ("process_killed", [])
    assert outcome(launcher("Received 15 death signal, shutting down workers", "W")) == ("process_killed", [])


def test_a_launcher_that_says_only_that_something_failed():
    found = verdict("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")
    assert (found.cause, found.confidence, found.action, found.culprits) == (
        "application_error",
        "low",
        "investigate",
        (),
    )
    assert "PYTHONFAULTHANDLER=1" in words(found)


@pytest.mark.parametrize(
    "reason", ["TIME LIMIT", "PREEMPTION", "JOB REQUEUE", "NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS", ""]
)
def test_the_scheduler_ends_a_job_and_the_host_that_says_so_is_innocent(reason):
    found = verdict(steps(5), cancelled(reason))
    assert (found.cause, found.culprits, found.exclude_hosts) == ("scheduler_kill", (), ())


@pytest.mark.parametrize("after", [traceback(1), traceback(1, PEER_CLOSED), torchrun({1: -9}), timeout(1)])
def test_what_follows_the_schedulers_kill_is_its_effect(after):
    assert outcome(cancelled(), after) == ("scheduler_kill", [])


@pytest.mark.parametrize("reason", ["TIME LIMIT", ""])
@pytest.mark.parametrize(
    ("before", "cause"),
    [
        (traceback(1), "application_error"),
        (timeouts(range(2)), "collective_timeout"),
        (torchrun({1: -9}), "process_killed"),
    ],
)
def test_what_precedes_the_schedulers_kill_is_the_cause(before, cause, reason):
    assert verdict(before, cancelled(reason)).cause == cause


@pytest.mark.parametrize(
    "lines",
    [
        pytest.param([*handled(), *steps(5)], id="caught"),
        pytest.param([*handled(OOM), *steps(5)], id="caught, out of memory"),
        pytest.param([*handled(PEER_CLOSED), DONE], id="an echo before success"),
        pytest.param(
            ["Exception ignored in: <function Loader.__del__ at 0x7f00>", *handled(OOM)], id="destructor"
        ),
        pytest.param(["Exception in thread Thread-1 (upload):", *handled()], id="thread"),
        pytest.param(
            [cpp(0, "Warning: WARNING: destroy_process_group() was not called before program exit", "W")],
            id="exit",
        ),
        pytest.param(
            [info("node-a", "Call to ibv_reg_mr failed with error Cannot allocate memory")], id="INFO level"
        ),
        pytest.param(
            ["NVRM: Xid (PCI:0000:3b:00): 63, Row Remapper: New row marked for remapping"], id="Xid notice"
        ),
        pytest.param(["If you see CUDA out of memory errors, lower the batch size."], id="advice"),
        pytest.param(
            ["[W socket.cpp:601] [c10d] The client socket has timed out after 5s", *steps(5)],
            id="store retry",
        ),
        pytest.param([DONE, cancelled("").replace("JOB 4242", "STEP 4242.1")], id="a side step"),
    ],
)
def test_alarming_lines_of_a_healthy_job(lines):
    assert outcome(steps(3), lines) == NONE


def test_an_outlived_error_is_a_finding():
    report = diagnose(handled(OOM), steps(5), DONE)
    assert (report.state, report.verdict.cause, report.verdict.action) == ("finished", "none", "none")
    assert [it.kind for it in report.findings] == ["survived_error"]


def test_an_outlived_error_is_not_the_cause_of_a_later_failure():
    assert outcome(handled(OOM), steps(50), traceback(1), worker_failed(1)) == ("application_error", [1])


def test_the_end_of_an_epoch_is_not_the_end_of_the_job():
    assert diagnose("Epoch 3 training completed").state == "unknown"


def test_buffered_steps_can_follow_a_crash():
    assert outcome(traceback(1), steps(30)) == ("application_error", [1])


@pytest.mark.parametrize(("after", "kinds"), [([], ["unknown_warning"]), (steps(50), []), ([DONE], [])])
def test_an_unknown_warning_is_a_lead_only_at_the_end(after, kinds):
    report = diagnose(warn("node-a", "the frobnicator is upset"), after)
    assert (report.verdict.cause, [it.kind for it in report.findings]) == ("none", kinds)


def test_no_failure_says_how_much_it_saw():
    assert verdict(steps(3)).confidence == "low"
    assert verdict(job(STEP, STEP)).confidence == "high"
    assert "1 of 2 ranks" in verdict([line for line in job(STEP, STEP) if ":101:" not in line]).doubt


def test_a_local_rank_in_a_file_of_many_hosts_is_not_the_first_hosts():
    found = verdict(timeouts([it for it in range(16) if it != 8]), worker_failed(8, -9, base=8))
    assert (found.cause, found.culprits[0].pid) == ("process_killed", 108)
    assert found.culprits[0].rank != 0
