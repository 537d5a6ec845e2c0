# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a verdict alerts once it has settled, and clears when the job is forgotten
    interval: 1m
    input_series:
      - series: ddptrace_job_verdict{job_id="7", job_key="a", cause="gpu_oom", action="fix", host="n1", rank="3"}
        values: 1 1 1 stale
      - series: ddptrace_job_verdict_settled{job_id="7", job_key="a"}
        values: 0 1 1 stale
      - series: ddptrace_job_verdict{job_id="8", job_key="b", cause="gpu_fault", action="exclude", host="n2"}
        values: 1 1 1 stale
      - series: ddptrace_job_verdict_settled{job_id="8", job_key="b"}
        values: 0 1 1 stale
      - series: ddptrace_job_verdict{job_id="9", job_key="c", cause="scheduler_kill", action="requeue"}
        values: 1 1 1 stale
      - series: ddptrace_job_verdict_settled{job_id="9", job_key="c"}
        values: 1 1 1 stale
      - series: ddptrace_reports_info{url="https://ops.example/reports"}
        values: 1 1 1 1
    alert_rule_test:
      - {eval_time: 0m, alertname: DdptraceJobFailed}
      - {eval_time: 0m, alertname: DdptraceHostFault}
      - eval_time: 1m
        alertname: DdptraceJobFailed
        exp_alerts:
          - exp_labels: {severity: warning, job_id: "7", job_key: a}
            exp_annotations:
              summary: "Job 7: gpu_oom, rank 3 on n1"
              description: "It may still be holding its GPUs. For the evidence and the fix: ddptrace show a"
              report: https://ops.example/reports/a.html
      - eval_time: 1m
        alertname: DdptraceHostFault
        exp_alerts:
          - exp_labels: {severity: critical, job_id: "8", job_key: b, host: n2}
            exp_annotations:
              summary: "n2 ended job 8"
              description: "Drain the host and requeue the job. For the evidence: ddptrace show b"
              report: https://ops.example/reports/b.html
      - {eval_time: 3m, alertname: DdptraceJobFailed}
      - {eval_time: 3m, alertname: DdptraceHostFault}

  - name: stalls and suspects
    interval: 1m
    input_series:
      - {series: 'ddptrace_job_state{job_id="7", job_key="a", state="stalled"}', values: 1 stale}
      - {series: 'ddptrace_job_rank_behind{job_key="a", rank="3"}', values: 2 stale}
      - {series: 'ddptrace_job_lead{job_key="a", kind="behind", rank="3", host="n2"}', values: 1 stale}
      - {series: 'ddptrace_job_state{job_id="10", job_key="d", state="stalled"}', values: 1 stale}
      - {series: 'ddptrace_job_allocated{job_key="d"}', values: 1 stale}
      - {series: 'ddptrace_job_step{job_key="d"}', values: 1200000 stale}
      - {series: 'ddptrace_job_gpus{job_key="d"}', values: 64 stale}
      - {series: 'ddptrace_job_lead{job_key="d", kind="checkpoint"}', values: 1 stale}
      - {series: 'ddptrace_job_state{job_id="9", job_key="c", state="stalled"}', values: 1 stale}
      - {series: 'ddptrace_job_state{job_id="8", state="running"}', values: 1 1}
      - {series: 'ddptrace_host_suspect{host="n1"}', values: 1 0}
    alert_rule_test:
      - eval_time: 0m
        alertname: DdptraceJobStalled
        exp_alerts:
          - exp_labels: {severity: warning, job_id: "7", job_key: a, state: stalled}
            exp_annotations:
              summary: Job 7 has stopped making progress
              description: >-
                The lead is rank 3 on n2, which is behind the others. For each rank's stack: ddptrace snapshot, on its hosts
          - exp_labels: {severity: warning, job_id: "10", job_key: d, state: stalled}
            exp_annotations:
              summary: Job 10 has stopped making progress after step 1200000, with 64 GPUs idle
              description: >-
                The lead is its last checkpoint, which has not ended. For each rank's stack: ddptrace snapshot --slurm 10
      - eval_time: 0m
        alertname: DdptraceSuspectHost
        exp_alerts:
          - exp_labels: {severity: warning, host: n1}
            exp_annotations:
              summary: n1 is blamed more often than chance explains
              description: "For its history: ddptrace jobs --failed --host n1"
      - eval_time: 0m
        alertname: DdptraceJobSilent
        exp_alerts:
          - exp_labels: {severity: info, job_id: "9", job_key: c, state: stalled}
            exp_annotations:
              summary: Job 9 has gone silent, with no rank behind
              description: It hangs, or it has ended without saying so. Ask the scheduler.
      - {eval_time: 1m, alertname: DdptraceJobStalled}
      - {eval_time: 1m, alertname: DdptraceSuspectHost}

  - name: the collector's health; a textfile's age and a single error are no alert
    interval: 1m
    input_series:
      - {series: 'up{job="ddptrace", instance="down"}', values: 0x40}
      - {series: 'ddptrace_last_success_timestamp_seconds{instance="hung"}', values: 0x40}
      - {series: 'ddptrace_behind_bytes{instance="hung"}', values: 0x40}
      - {series: 'ddptrace_last_success_timestamp_seconds{instance="cron"}', values: 0x40}
      - {series: 'ddptrace_errors_total{instance="full", stage="store"}', values: 0+30x40}
      - {series: 'ddptrace_errors_total{instance="once", stage="store"}', values: 0 1x40}
    alert_rule_test:
      - {eval_time: 4m, alertname: DdptraceCollectorDown}
      - eval_time: 5m
        alertname: DdptraceCollectorDown
        exp_alerts:
          - exp_labels: {severity: critical, job: ddptrace, instance: down}
            exp_annotations: {summary: The collector at down does not answer, description: No job is being watched.}
      - eval_time: 16m
        alertname: DdptraceCollectorStuck
        exp_alerts:
          - exp_labels: {severity: critical, instance: hung}
            exp_annotations: {summary: The collector at hung is not keeping up, description: Its verdicts are out of date.}
      - eval_time: 22m
        alertname: DdptraceCollectorErrors
        exp_alerts:
          - exp_labels: {severity: warning, instance: full}
            exp_annotations:
              summary: The collector at full cannot read, judge or store some jobs
              description: Its stderr names the file and the cause.

  - name: a running job whose loss is not finite, one that has become slow, and one that is over
    interval: 1m
    input_series:
      - {series: 'ddptrace_job_finding{job_id="1", job_key="a", kind="nan_loss"}', values: 1x20}
      - {series: 'ddptrace_job_finding{job_id="2", job_key="b", kind="slowdown"}', values: 1x20}
      - {series: 'ddptrace_job_finding{job_id="3", job_key="c", kind="nan_loss"}', values: 1x20}
      - {series: 'ddptrace_job_state{job_id="1", job_key="a", state="running"}', values: 1x20}
      - {series: 'ddptrace_job_state{job_id="2", job_key="b", state="running"}', values: 1x20}
      - {series: 'ddptrace_job_state{job_id="3", job_key="c", state="finished"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: DdptraceJobSlowedDown}
      - eval_time: 4m
        alertname: DdptraceLossNotFinite
        exp_alerts:
          - exp_labels: {severity: warning, job_id: "1", job_key: a, kind: nan_loss}
            exp_annotations:
              summary: Job 1 is running, and its loss or gradient is not finite
              description: For the step and the last good checkpoint, run ddptrace diagnose on its log.
      - eval_time: 11m
        alertname: DdptraceJobSlowedDown
        exp_alerts:
          - exp_labels: {severity: warning, job_id: "2", job_key: b, kind: slowdown}
            exp_annotations:
              summary: Job 2 has become lastingly slower
              description: ddptrace_job_step_seconds shows since when, and by how much.

  - name: a straggler in a running job, and one in a job that is over
    interval: 1m
    input_series:
      - {series: 'ddptrace_job_straggler{job_id="1", job_key="a", host="gpu-07", rank="61"}', values: 1x20}
      - {series: 'ddptrace_job_straggler{job_id="2", job_key="b", host="gpu-09", rank="3"}', values: 1x20}
      - {series: 'ddptrace_job_state{job_id="1", job_key="a", state="running"}', values: 1x20}
      - {series: 'ddptrace_job_state{job_id="2", job_key="b", state="finished"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: DdptraceStraggler}
      - eval_time: 11m
        alertname: DdptraceStraggler
        exp_alerts:
          - exp_labels: {severity: warning, job_id: "1", job_key: a, host: gpu-07, rank: "61"}
            exp_annotations:
              summary: Job 1 keeps waiting for a rank on gpu-07
              description: For the delay and its cost, run ddptrace diagnose on its log.

  - name: requests that keep being refused, and a single one
    interval: 1m
    input_series:
      - {series: 'ddptrace_otlp_requests_total{instance="a", status="200"}', values: 0+9x20}
      - {series: 'ddptrace_otlp_requests_total{instance="a", status="400"}', values: 0 1x20}
      - {series: 'ddptrace_otlp_requests_total{instance="a", status="503"}', values: 0+9x20}
    alert_rule_test:
      - eval_time: 12m
        alertname: DdptraceLogsRefused
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, status: "503"}
            exp_annotations:
              summary: The collector at a answers shippers with 503
              description: Some logs are late or lost.
