# For the OpenTelemetry Collector's contrib or Kubernetes build, on each node. Set the namespace in `include` and the
# address, and NODE_NAME and DDPTRACE_TOKEN in its environment. It must be allowed to list and watch pods.
extensions:
  file_storage:
    directory: /var/lib/otelcol

receivers:
  filelog:
    include: [/var/log/pods/ml_*/*/*.log]
    start_at: beginning
    include_file_path: true
    include_file_record_number: true
    preserve_leading_whitespaces: true
    storage: file_storage
    retry_on_failure: {enabled: true, max_elapsed_time: 0s}
    operators:
      - type: container

processors:
  k8sattributes:
    filter: {node_from_env_var: NODE_NAME}
    # Otherwise a pod's first lines would come without its job.
    wait_for_metadata: true
    pod_association:
      - sources: [{from: resource_attribute, name: k8s.pod.uid}]
    extract:
      metadata: [k8s.node.name]
      labels:
        - from: pod
          key_regex: (.*(?:job-name|jobset-name)|ray\.io/cluster|leaderworkerset\.sigs\.k8s\.io/(?:name|group-index))
          tag_name: k8s.pod.label.$$1
  batch:
    timeout: 1s
    send_batch_max_size: 8192

exporters:
  otlphttp:
    endpoint: http://ddptrace:4318
    headers: {Authorization: "Bearer ${env:DDPTRACE_TOKEN}"}
    retry_on_failure: {max_elapsed_time: 0s}
    # One request at a time keeps the batches in order.
    sending_queue: {num_consumers: 1, storage: file_storage}

service:
  extensions: [file_storage]
  pipelines:
    logs:
      receivers: [filelog]
      processors: [k8sattributes, batch]
      exporters: [otlphttp]
