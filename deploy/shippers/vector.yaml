# For Vector 0.51 or later, on each node. Set the namespace and the address, and DDPTRACE_TOKEN in its environment.
sources:
  pods:
    type: kubernetes_logs
    extra_field_selector: metadata.namespace=ml
    glob_minimum_cooldown_ms: 2000

transforms:
  otlp:
    type: remap
    inputs: [pods]
    source: |
      attributes = [
        {"key": "log.file.path", "value": {"stringValue": .file}},
        {"key": "k8s.node.name", "value": {"stringValue": .kubernetes.pod_node_name}}
      ]
      for_each(object(.kubernetes.pod_labels) ?? {}) -> |key, value| {
        attributes = push(attributes, {"key": "k8s.pod.label." + key, "value": {"stringValue": value}})
      }
      record = {
        "timeUnixNano": to_unix_timestamp(timestamp!(.timestamp), unit: "nanoseconds"),
        "body": {"stringValue": .message}
      }
      . = {"resourceLogs": [{"resource": {"attributes": attributes}, "scopeLogs": [{"logRecords": [record]}]}]}

sinks:
  ddptrace:
    type: opentelemetry
    inputs: [otlp]
    protocol:
      type: http
      uri: http://ddptrace:4318/v1/logs
      encoding: {codec: otlp}
      compression: gzip
      auth: {strategy: bearer, token: "${DDPTRACE_TOKEN}"}
      batch: {max_events: 4096, timeout_secs: 1}
      request: {concurrency: 1}
