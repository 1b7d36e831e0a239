# Like alerts.yaml, for what takes too long to evaluate each minute.
rule_files: [rules.json]
evaluation_interval: 1h
tests:
- name: a credential of 30 days that is not replaced alerts with 4 days left, across a failover
  interval: 1h
  input_series:
  - {series: 'tokenrotor_remote_cluster_credential_expiration_timestamp_seconds{pod="a",cluster="stuck"}', values: 2592000x480 stale}
  - {series: 'tokenrotor_remote_cluster_credential_expiration_timestamp_seconds{pod="b",cluster="stuck"}', values: _x481 2592000x150}
  alert_rule_test:
  - {alertname: TokenrotorHubCredentialExpiring, eval_time: 25d23h}
  - alertname: TokenrotorHubCredentialExpiring
    eval_time: 26d1h
    exp_alerts:
    - exp_labels: {severity: critical, cluster: stuck}
      exp_annotations: {summary: "The credential for the remote cluster stuck was not replaced, and the hub is locked out when it expires."}
