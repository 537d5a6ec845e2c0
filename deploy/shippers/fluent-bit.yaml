# For Fluent Bit, on each node. Set the namespace in `path` and the host, and DDPTRACE_TOKEN in its environment.
pipeline:
  inputs:
    - name: tail
      tag: kube.*
      path: /var/log/containers/*_ml_*.log
      multiline.parser: cri
      read_from_head: true
      refresh_interval: 2
      db: /var/lib/fluent-bit/ddptrace.db
      # By default, one long line ends the reading of its file.
      buffer_max_size: 1M
      skip_long_lines: true
  filters:
    - name: kubernetes
      match: kube.*
      annotations: false
  outputs:
    - name: opentelemetry
      match: kube.*
      host: ddptrace
      port: 4318
      logs_uri: /v1/logs
      logs_body_key: $log
      logs_body_key_attributes: true
      header: Authorization Bearer ${DDPTRACE_TOKEN}
      compress: gzip
      retry_limit: no_limits
