# docs/watch.md has a section for each alert. With --host-label, replace `.host` below.
groups:
  - name: ddptrace
    rules:
      # A verdict is provisional until it has settled, and late lines may still refine it. So its labels stay out
      # of the alert's, and one incident is one alert.
      - alert: DdptraceJobFailed
        expr: |
          ddptrace_job_verdict_settled == 1
          and on (instance, job_key) ddptrace_job_verdict{action!="exclude", cause!="scheduler_kill"}
        labels:
          severity: warning
        annotations:
          summary: >-
            Job {{ $labels.job_id }}
            {{- range printf "ddptrace_job_verdict{job_key='%s'}" $labels.job_key | query }}: {{ .Labels.cause }}
            {{- with .Labels.rank }}, rank {{ . }}{{ end }}{{ with .Labels.host }} on {{ . }}{{ end }}{{ end }}
          description: 'It may still be holding its GPUs. For the evidence and the fix: ddptrace show {{ $labels.job_key }}'
          report: '{{ with query "ddptrace_reports_info" }}{{ . | first | label "url" }}/{{ $labels.job_key }}.html{{ end }}'

      - alert: DdptraceHostFault
        expr: |
          max without (cause, confidence, action, rank) (ddptrace_job_verdict{action="exclude"})
          and on (instance, job_key) ddptrace_job_verdict_settled == 1
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.host }} ended job {{ $labels.job_id }}'
          description: 'Drain the host and requeue the job. For the evidence: ddptrace show {{ $labels.job_key }}'
          report: '{{ with query "ddptrace_reports_info" }}{{ . | first | label "url" }}/{{ $labels.job_key }}.html{{ end }}'

      - alert: DdptraceJobStalled
        expr: |
          ddptrace_job_state{state="stalled"}
          and on (instance, job_key) (ddptrace_job_allocated or on (instance, job_key) ddptrace_job_rank_behind)
        labels:
          severity: warning
        annotations:
          summary: >-
            Job {{ $labels.job_id }} has stopped making progress
            {{- range printf "ddptrace_job_step{job_key='%s'}" $labels.job_key | query }} after step
            {{ .Value | printf "%.0f" }}{{ end }}
            {{- range printf "ddptrace_job_gpus{job_key='%s'}" $labels.job_key | query }}, with
            {{ .Value | printf "%.0f" }} GPUs idle{{ end }}
          description: >-
            {{ range printf "ddptrace_job_lead{job_key='%s'}" $labels.job_key | query }}The lead is
            {{- with .Labels.rank }} rank {{ . }}{{ end }}{{ with .Labels.host }} on {{ . }}{{ end }}
            {{- if eq .Labels.kind "behind" }}, which is behind the others.
            {{- else if eq .Labels.kind "possible_hang" }}, which the others seem to wait for.
            {{- else if eq .Labels.kind "unexplained_error" }} an error after its last step.
            {{- else }} its last {{ .Labels.kind }}, which has not ended.{{ end }}
            {{- else }}Its log gives no lead.{{ end }}
            For each rank's stack:
            {{ with printf "ddptrace_job_allocated{job_key='%s'}" $labels.job_key | query -}}
            ddptrace snapshot --slurm {{ $labels.job_id }}{{ else }}ddptrace snapshot, on its hosts{{ end }}

      # With no word from a scheduler, a job that ends with no sign in its logs looks the same.
      - alert: DdptraceJobSilent
        expr: |
          ddptrace_job_state{state="stalled"}
          unless on (instance, job_key) (ddptrace_job_allocated or on (instance, job_key) ddptrace_job_rank_behind)
        labels:
          severity: info
        annotations:
          summary: 'Job {{ $labels.job_id }} has gone silent, with no rank behind'
          description: 'It hangs, or it has ended without saying so. Ask the scheduler.'

      - alert: DdptraceLossNotFinite
        expr: ddptrace_job_finding{kind="nan_loss"} and on (instance, job_key) ddptrace_job_state{state="running"}
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: 'Job {{ $labels.job_id }} is running, and its loss or gradient is not finite'
          description: 'For the step and the last good checkpoint, run ddptrace diagnose on its log.'

      - alert: DdptraceJobSlowedDown
        expr: ddptrace_job_finding{kind="slowdown"} and on (instance, job_key) ddptrace_job_state{state="running"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'Job {{ $labels.job_id }} has become lastingly slower'
          description: 'ddptrace_job_step_seconds shows since when, and by how much.'

      - alert: DdptraceStraggler
        expr: ddptrace_job_straggler and on (instance, job_key) ddptrace_job_state{state="running"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'Job {{ $labels.job_id }} keeps waiting for a rank on {{ $labels.host }}'
          description: 'For the delay and its cost, run ddptrace diagnose on its log.'

      - alert: DdptraceSuspectHost
        expr: ddptrace_host_suspect == 1
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.host }} is blamed more often than chance explains'
          description: 'For its history: ddptrace jobs --failed --host {{ $labels.host }}'

      - alert: DdptraceCollectorDown
        expr: up{job="ddptrace"} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: 'The collector at {{ $labels.instance }} does not answer'
          description: 'No job is being watched.'

      # Only a collector has ddptrace_behind_bytes. A textfile is as old as cron makes it.
      - alert: DdptraceCollectorStuck
        expr: |
          (time() - ddptrace_last_success_timestamp_seconds > 300 and ddptrace_behind_bytes)
          or ddptrace_behind_bytes > 1e9
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: 'The collector at {{ $labels.instance }} is not keeping up'
          description: 'Its verdicts are out of date.'

      - alert: DdptraceCollectorErrors
        expr: |
          sum without (stage) (increase(ddptrace_errors_total[15m])) > 0
          or ddptrace_unreadable_files > 0
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: 'The collector at {{ $labels.instance }} cannot read, judge or store some jobs'
          description: 'Its stderr names the file and the cause.'

      - alert: DdptraceLogsRefused
        expr: increase(ddptrace_otlp_requests_total{status!="200"}[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'The collector at {{ $labels.instance }} answers shippers with {{ $labels.status }}'
          description: 'Some logs are late or lost.'
