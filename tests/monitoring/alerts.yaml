# For `promtool test rules`. tests/monitoring.rs makes rules.json from the PrometheusRule.
rule_files: [rules.json]
tests:
- name: a token that is not replaced alerts halfway from its rotation time to its expiry
  interval: 1m
  input_series:
  - {series: 'tokenrotor_token_issue_timestamp_seconds{rotation_namespace="ci",rotation="late"}', values: 0x60}
  - {series: 'tokenrotor_next_rotation_timestamp_seconds{rotation_namespace="ci",rotation="late"}', values: 2400x60}
  - {series: 'tokenrotor_token_expiration_timestamp_seconds{rotation_namespace="ci",rotation="late"}', values: 3600x60}
  - {series: 'tokenrotor_token_issue_timestamp_seconds{rotation_namespace="ci",rotation="fine"}', values: 0x40 2400x20}
  - {series: 'tokenrotor_next_rotation_timestamp_seconds{rotation_namespace="ci",rotation="fine"}', values: 2400x40 4800x20}
  - {series: 'tokenrotor_token_expiration_timestamp_seconds{rotation_namespace="ci",rotation="fine"}', values: 3600x40 6000x20}
  alert_rule_test:
  - {alertname: TokenrotorTokenExpiring, eval_time: 49m}
  - alertname: TokenrotorTokenExpiring
    eval_time: 51m
    exp_alerts:
    - exp_labels: {severity: critical, rotation_namespace: ci, rotation: late}
      exp_annotations: {summary: The token of ci/late nears its expiry and was not replaced.}

- name: a token that waits for a window at 90% of its life alerts only if it is not replaced there
  interval: 1m
  input_series:
  - {series: 'tokenrotor_token_issue_timestamp_seconds{rotation_namespace="ci",rotation="missed"}', values: 0x100}
  - {series: 'tokenrotor_next_rotation_timestamp_seconds{rotation_namespace="ci",rotation="missed"}', values: 5400x100}
  - {series: 'tokenrotor_token_expiration_timestamp_seconds{rotation_namespace="ci",rotation="missed"}', values: 6000x100}
  - {series: 'tokenrotor_token_issue_timestamp_seconds{rotation_namespace="ci",rotation="waits"}', values: 0x90 5400x10}
  - {series: 'tokenrotor_next_rotation_timestamp_seconds{rotation_namespace="ci",rotation="waits"}', values: 5400x90 10800x10}
  - {series: 'tokenrotor_token_expiration_timestamp_seconds{rotation_namespace="ci",rotation="waits"}', values: 6000x90 11400x10}
  alert_rule_test:
  - {alertname: TokenrotorTokenExpiring, eval_time: 90m}
  - alertname: TokenrotorTokenExpiring
    eval_time: 96m
    exp_alerts:
    - exp_labels: {severity: critical, rotation_namespace: ci, rotation: missed}
      exp_annotations: {summary: The token of ci/missed nears its expiry and was not replaced.}

- name: the token of a suspended rotation alerts near the end of its life
  interval: 1m
  input_series:
  - {series: 'tokenrotor_token_issue_timestamp_seconds{rotation_namespace="ci",rotation="paused"}', values: 0x60}
  - {series: 'tokenrotor_token_expiration_timestamp_seconds{rotation_namespace="ci",rotation="paused"}', values: 3600x60}
  alert_rule_test:
  - {alertname: TokenrotorTokenExpiring, eval_time: 56m}
  - alertname: TokenrotorTokenExpiring
    eval_time: 58m
    exp_alerts:
    - exp_labels: {severity: critical, rotation_namespace: ci, rotation: paused}
      exp_annotations: {summary: The token of ci/paused nears its expiry and was not replaced.}

- name: a token that lasts until the end raises no alert, and nor does a rotation that has ended
  interval: 1m
  input_series:
  - {series: 'tokenrotor_token_issue_timestamp_seconds{rotation_namespace="ci",rotation="last"}', values: 0x60}
  - {series: 'tokenrotor_token_expiration_timestamp_seconds{rotation_namespace="ci",rotation="last"}', values: 3600x60}
  - {series: 'tokenrotor_rotation_end_timestamp_seconds{rotation_namespace="ci",rotation="last"}', values: 3602x60}
  - {series: 'tokenrotor_token_issue_timestamp_seconds{rotation_namespace="ci",rotation="short"}', values: 0x60}
  - {series: 'tokenrotor_token_expiration_timestamp_seconds{rotation_namespace="ci",rotation="short"}', values: 3600x60}
  - {series: 'tokenrotor_rotation_end_timestamp_seconds{rotation_namespace="ci",rotation="short"}', values: 7200x60}
  - {series: 'tokenrotor_rotation_ready{rotation_namespace="ci",rotation="ended"}', values: 0x60}
  - {series: 'tokenrotor_rotation_stalled{rotation_namespace="ci",rotation="ended"}', values: 0x60}
  - {series: 'tokenrotor_rotation_suspended{rotation_namespace="ci",rotation="ended"}', values: 0x60}
  - {series: 'tokenrotor_rotation_end_timestamp_seconds{rotation_namespace="ci",rotation="ended"}', values: 0x60}
  - {series: 'tokenrotor_rotation_ready{rotation_namespace="ci",rotation="failing"}', values: 0x60}
  - {series: 'tokenrotor_rotation_stalled{rotation_namespace="ci",rotation="failing"}', values: 0x60}
  - {series: 'tokenrotor_rotation_suspended{rotation_namespace="ci",rotation="failing"}', values: 0x60}
  - {series: 'tokenrotor_rotation_end_timestamp_seconds{rotation_namespace="ci",rotation="failing"}', values: 7200x60}
  alert_rule_test:
  - alertname: TokenrotorTokenExpiring
    eval_time: 59m
    exp_alerts:
    - exp_labels: {severity: critical, rotation_namespace: ci, rotation: short}
      exp_annotations: {summary: The token of ci/short nears its expiry and was not replaced.}
  - alertname: TokenrotorRotationNotReady
    eval_time: 59m
    exp_alerts:
    - exp_labels: {severity: warning, rotation_namespace: ci, rotation: failing}
      exp_annotations: {summary: ci/failing is not ready; its Ready condition says why.}

- name: a token that is still accepted alerts at once, until it is rejected
  interval: 1m
  input_series:
  - {series: 'tokenrotor_tokens_still_accepted{rotation_namespace="ci",rotation="held"}', values: 0 2 0}
  alert_rule_test:
  - {alertname: TokenrotorTokenStillAccepted, eval_time: 0m}
  - alertname: TokenrotorTokenStillAccepted
    eval_time: 1m
    exp_alerts:
    - exp_labels: {severity: critical, rotation_namespace: ci, rotation: held}
      exp_annotations: {summary: A token that ci/held revoked is still accepted.}
  - {alertname: TokenrotorTokenStillAccepted, eval_time: 2m}

- name: a stall is timed across a failover
  interval: 1m
  input_series:
  - {series: 'tokenrotor_rotation_stalled{pod="a",rotation_namespace="ci",rotation="stuck"}', values: 1x5 stale}
  - {series: 'tokenrotor_rotation_stalled{pod="b",rotation_namespace="ci",rotation="stuck"}', values: _x6 1x10}
  alert_rule_test:
  - {alertname: TokenrotorRotationStalled, eval_time: 9m}
  - alertname: TokenrotorRotationStalled
    eval_time: 10m
    exp_alerts:
    - exp_labels: {severity: warning, rotation_namespace: ci, rotation: stuck}
      exp_annotations: {summary: ci/stuck needs a person; its Stalled condition says why.}

- name: a rotation that is not ready alerts unless it is stalled or suspended
  interval: 1m
  input_series:
  - {series: 'tokenrotor_rotation_ready{rotation_namespace="ci",rotation="failing"}', values: 0x20}
  - {series: 'tokenrotor_rotation_stalled{rotation_namespace="ci",rotation="failing"}', values: 0x20}
  - {series: 'tokenrotor_rotation_suspended{rotation_namespace="ci",rotation="failing"}', values: 0x20}
  - {series: 'tokenrotor_rotation_ready{rotation_namespace="ci",rotation="stuck"}', values: 0x20}
  - {series: 'tokenrotor_rotation_stalled{rotation_namespace="ci",rotation="stuck"}', values: 1x20}
  - {series: 'tokenrotor_rotation_suspended{rotation_namespace="ci",rotation="stuck"}', values: 0x20}
  - {series: 'tokenrotor_rotation_ready{rotation_namespace="ci",rotation="paused"}', values: 0x20}
  - {series: 'tokenrotor_rotation_stalled{rotation_namespace="ci",rotation="paused"}', values: 0x20}
  - {series: 'tokenrotor_rotation_suspended{rotation_namespace="ci",rotation="paused"}', values: 1x20}
  alert_rule_test:
  - {alertname: TokenrotorRotationNotReady, eval_time: 14m}
  - alertname: TokenrotorRotationNotReady
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, rotation_namespace: ci, rotation: failing}
      exp_annotations: {summary: ci/failing is not ready; its Ready condition says why.}

- name: an acknowledgement that never comes alerts after an hour, and sooner if the old token is dead
  interval: 1m
  input_series:
  - {series: 'tokenrotor_targets_unconfirmed{rotation_namespace="ci",rotation="prompt"}', values: 1x10 0x60}
  - {series: 'tokenrotor_targets_locked_out{rotation_namespace="ci",rotation="prompt"}', values: 1x3 0x67}
  - {series: 'tokenrotor_targets_unconfirmed{rotation_namespace="ci",rotation="silent"}', values: 2x70}
  - {series: 'tokenrotor_targets_locked_out{rotation_namespace="ci",rotation="silent"}', values: 0x70}
  - {series: 'tokenrotor_targets_unconfirmed{rotation_namespace="ci",rotation="revoked"}', values: 1x70}
  - {series: 'tokenrotor_targets_locked_out{rotation_namespace="ci",rotation="revoked"}', values: 1x70}
  alert_rule_test:
  - {alertname: TokenrotorConsumerLockedOut, eval_time: 4m}
  - alertname: TokenrotorConsumerLockedOut
    eval_time: 5m
    exp_alerts:
    - exp_labels: {severity: critical, rotation_namespace: ci, rotation: revoked}
      exp_annotations: {summary: "A consumer of ci/revoked has not confirmed the current token, and the one before is dead."}
  - {alertname: TokenrotorDeliveryUnconfirmed, eval_time: 59m}
  - alertname: TokenrotorDeliveryUnconfirmed
    eval_time: 60m
    exp_alerts:
    - exp_labels: {severity: warning, rotation_namespace: ci, rotation: silent}
      exp_annotations: {summary: A consumer of ci/silent has not confirmed the current token.}

- name: a wait alerts halfway to its limit however short it is, and as a lockout after it
  interval: 20s
  input_series:
  - {series: 'tokenrotor_wait_start_timestamp_seconds{rotation_namespace="ci",rotation="held"}', values: 0x9 stale}
  - {series: 'tokenrotor_wait_limit_timestamp_seconds{rotation_namespace="ci",rotation="held"}', values: 200x9 stale}
  - {series: 'tokenrotor_targets_locked_out{rotation_namespace="ci",rotation="held"}', values: 0x9 1x30}
  - {series: 'tokenrotor_wait_start_timestamp_seconds{rotation_namespace="ci",rotation="rolled"}', values: 0x3 stale}
  - {series: 'tokenrotor_wait_limit_timestamp_seconds{rotation_namespace="ci",rotation="rolled"}', values: 200x3 stale}
  - {series: 'tokenrotor_wait_start_timestamp_seconds{rotation_namespace="ci",rotation="long"}', values: 0x40}
  - {series: 'tokenrotor_wait_limit_timestamp_seconds{rotation_namespace="ci",rotation="long"}', values: 86400x40}
  alert_rule_test:
  - {alertname: TokenrotorWaitEnding, eval_time: 1m}
  - alertname: TokenrotorWaitEnding
    eval_time: 2m
    exp_alerts:
    - exp_labels: {severity: critical, rotation_namespace: ci, rotation: held}
      exp_annotations: {summary: "A consumer of ci/held may still hold the previous token, which cannot be kept much longer."}
  - {alertname: TokenrotorWaitEnding, eval_time: 9m}
  - alertname: TokenrotorConsumerLockedOut
    eval_time: 9m
    exp_alerts:
    - exp_labels: {severity: critical, rotation_namespace: ci, rotation: held}
      exp_annotations: {summary: "A consumer of ci/held has not confirmed the current token, and the one before is dead."}

- name: Pods that nobody restarts alert, and those that another tool restarts do not
  interval: 1m
  input_series:
  - {series: 'tokenrotor_pods_need_restart{rotation_namespace="ci",rotation="left"}', values: 1x20}
  - {series: 'tokenrotor_pods_need_restart{rotation_namespace="ci",rotation="reloaded"}', values: 1x3 0x17}
  alert_rule_test:
  - {alertname: TokenrotorPodsNeedRestart, eval_time: 14m}
  - alertname: TokenrotorPodsNeedRestart
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, rotation_namespace: ci, rotation: left}
      exp_annotations: {summary: Pods hold an old token of ci/left; its Warning condition names them.}

- name: Pods that cannot be listed alert
  interval: 1m
  input_series:
  - {series: 'tokenrotor_pods_not_checked{rotation_namespace="ci",rotation="blind"}', values: 1x10}
  - {series: 'tokenrotor_pods_not_checked{rotation_namespace="ci",rotation="granted"}', values: 1x2 0x8}
  alert_rule_test:
  - {alertname: TokenrotorPodsNotChecked, eval_time: 4m}
  - alertname: TokenrotorPodsNotChecked
    eval_time: 5m
    exp_alerts:
    - exp_labels: {severity: info, rotation_namespace: ci, rotation: blind}
      exp_annotations: {summary: "The operator may not list Pods for ci/blind, so it may revoke a token that one holds."}

- name: a revoke that stays pending alerts, and one that is served at once does not
  interval: 30s
  input_series:
  - {series: 'tokenrotor_revocation_pending{rotation_namespace="argocd",rotation="waiting"}', values: 1x5 stale}
  - {series: 'tokenrotor_revocation_pending{rotation_namespace="argocd",rotation="served"}', values: 1 stale}
  alert_rule_test:
  - {alertname: TokenrotorRevocationPending, eval_time: 0m}
  - alertname: TokenrotorRevocationPending
    eval_time: 1m
    exp_alerts:
    - exp_labels: {severity: critical, rotation_namespace: argocd, rotation: waiting}
      exp_annotations: {summary: "A revoke of argocd/waiting is pending, so its tokens may still work."}
  - {alertname: TokenrotorRevocationPending, eval_time: 3m}

- name: a remote cluster's outage is timed across a failover, and a restart does not alert
  interval: 1m
  input_series:
  - {series: 'tokenrotor_remote_cluster_ready{pod="a",cluster="down"}', values: 0x2 stale}
  - {series: 'tokenrotor_remote_cluster_ready{pod="b",cluster="down"}', values: _x3 0x5}
  - {series: 'tokenrotor_remote_cluster_ready{pod="b",cluster="restarted"}', values: 0x2 1x5}
  alert_rule_test:
  - {alertname: TokenrotorRemoteClusterNotReady, eval_time: 4m}
  - alertname: TokenrotorRemoteClusterNotReady
    eval_time: 5m
    exp_alerts:
    - exp_labels: {severity: warning, cluster: down}
      exp_annotations: {summary: The tokens of the remote cluster down can be neither replaced nor revoked; its Ready condition says why.}

- name: the rotations of a cluster that is not ready raise no alerts of their own
  interval: 1m
  input_series:
  - {series: 'tokenrotor_rotation_ready{rotation_namespace="ci",rotation="refused"}', values: 0x20}
  - {series: 'tokenrotor_rotation_stalled{rotation_namespace="ci",rotation="refused"}', values: 1x20}
  - {series: 'tokenrotor_rotation_cut_off{rotation_namespace="ci",rotation="refused"}', values: 1x20}
  - {series: 'tokenrotor_rotation_ready{rotation_namespace="ci",rotation="away"}', values: 0x20}
  - {series: 'tokenrotor_rotation_stalled{rotation_namespace="ci",rotation="away"}', values: 0x20}
  - {series: 'tokenrotor_rotation_suspended{rotation_namespace="ci",rotation="away"}', values: 0x20}
  - {series: 'tokenrotor_rotation_cut_off{rotation_namespace="ci",rotation="away"}', values: 1x20}
  alert_rule_test:
  - {alertname: TokenrotorRotationStalled, eval_time: 20m}
  - {alertname: TokenrotorRotationNotReady, eval_time: 20m}

- name: a credential capped at 24 hours alerts with 6 hours left, and not while it rotates
  interval: 1m
  input_series:
  - {series: 'tokenrotor_remote_cluster_credential_expiration_timestamp_seconds{cluster="stuck"}', values: 86400x1440}
  - {series: 'tokenrotor_remote_cluster_credential_expiration_timestamp_seconds{cluster="fine"}', values: 86400x479 115200x479 144000x479}
  alert_rule_test:
  - {alertname: TokenrotorHubCredentialExpiring, eval_time: 17h59m}
  - alertname: TokenrotorHubCredentialExpiring
    eval_time: 18h1m
    exp_alerts:
    - exp_labels: {severity: critical, cluster: stuck}
      exp_annotations: {summary: "The credential for the remote cluster stuck was not replaced, and the hub is locked out when it expires."}

- name: a credential that waits for its window alerts only if it is not replaced there
  interval: 1m
  input_series:
  - {series: 'tokenrotor_remote_cluster_credential_expiration_timestamp_seconds{cluster="missed"}', values: 3600x60}
  - {series: 'tokenrotor_remote_cluster_credential_next_rotation_timestamp_seconds{cluster="missed"}', values: 3180x60}
  - {series: 'tokenrotor_remote_cluster_credential_expiration_timestamp_seconds{cluster="waits"}', values: 3600x53 6780x7}
  - {series: 'tokenrotor_remote_cluster_credential_next_rotation_timestamp_seconds{cluster="waits"}', values: 3180x53 6360x7}
  alert_rule_test:
  - {alertname: TokenrotorHubCredentialExpiring, eval_time: 53m}
  - alertname: TokenrotorHubCredentialExpiring
    eval_time: 57m
    exp_alerts:
    - exp_labels: {severity: critical, cluster: missed}
      exp_annotations: {summary: "The credential for the remote cluster missed was not replaced, and the hub is locked out when it expires."}

- name: short credentials alert before or at their expiry, and not while they rotate
  interval: 1m
  input_series:
  - {series: 'tokenrotor_remote_cluster_credential_expiration_timestamp_seconds{cluster="hour"}', values: 3600x60}
  - {series: 'tokenrotor_remote_cluster_credential_expiration_timestamp_seconds{cluster="minutes"}', values: 600x60}
  - {series: 'tokenrotor_remote_cluster_credential_expiration_timestamp_seconds{cluster="fine"}', values: 600+60x60}
  alert_rule_test:
  - {alertname: TokenrotorHubCredentialExpiring, eval_time: 9m}
  - alertname: TokenrotorHubCredentialExpiring
    eval_time: 44m
    exp_alerts:
    - exp_labels: {severity: critical, cluster: minutes}
      exp_annotations: {summary: "The credential for the remote cluster minutes was not replaced, and the hub is locked out when it expires."}
  - alertname: TokenrotorHubCredentialExpiring
    eval_time: 46m
    exp_alerts:
    - exp_labels: {severity: critical, cluster: hour}
      exp_annotations: {summary: "The credential for the remote cluster hour was not replaced, and the hub is locked out when it expires."}
    - exp_labels: {severity: critical, cluster: minutes}
      exp_annotations: {summary: "The credential for the remote cluster minutes was not replaced, and the hub is locked out when it expires."}

- name: a leader with a stale view alerts, and a standby with one does not
  interval: 1m
  input_series:
  - {series: 'tokenrotor_leader{pod="a",lease="ops/blind"}', values: 1x5}
  - {series: 'tokenrotor_watch_staleness_seconds{pod="a"}', values: 10+60x5}
  - {series: 'tokenrotor_leader{pod="b",lease="ops/fine"}', values: 1x5}
  - {series: 'tokenrotor_watch_staleness_seconds{pod="b"}', values: 15x5}
  - {series: 'tokenrotor_leader{pod="c",lease="ops/fine"}', values: 0x5}
  - {series: 'tokenrotor_watch_staleness_seconds{pod="c"}', values: 10+60x5}
  alert_rule_test:
  - {alertname: TokenrotorWatchStale, eval_time: 1m}
  - alertname: TokenrotorWatchStale
    eval_time: 2m
    exp_alerts:
    - exp_labels: {severity: critical, lease: ops/blind}
      exp_annotations: {summary: "The operator with the Lease ops/blind cannot follow its rotations, so it may miss a revoke."}

- name: a shard without a leader alerts, and a failover does not
  interval: 1m
  input_series:
  - {series: 'tokenrotor_leader{pod="a",lease="ops/fine"}', values: 1x2 stale}
  - {series: 'tokenrotor_leader{pod="b",lease="ops/fine"}', values: 0x3 1x10}
  - {series: 'tokenrotor_leader{pod="c",lease="ops/idle"}', values: 1x2 0x10}
  - {series: 'tokenrotor_leader{pod="d",lease="ops/gone"}', values: 1x2 stale}
  alert_rule_test:
  - {alertname: TokenrotorNoLeader, eval_time: 4m}
  - alertname: TokenrotorNoLeader
    eval_time: 5m
    exp_alerts:
    - exp_labels: {severity: critical, lease: ops/idle}
      exp_annotations: {summary: "No operator is at work for the Lease ops/idle, so tokens are neither replaced nor revoked."}
    - exp_labels: {severity: critical, lease: ops/gone}
      exp_annotations: {summary: "No operator is at work for the Lease ops/gone, so tokens are neither replaced nor revoked."}

- name: an operator that stays away goes on alerting
  interval: 1m
  input_series:
  - {series: 'tokenrotor_leader{pod="a",lease="ops/gone"}', values: 1 stale}
  alert_rule_test:
  - alertname: TokenrotorNoLeader
    eval_time: 61m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations: {summary: "No operator is at work, so tokens are neither replaced nor revoked."}

- name: an absent policy and one that cannot be seen alert apart
  interval: 1m
  input_series:
  - {series: 'tokenrotor_admission_policy_state{policy="tokenrotor-secrets",state="absent"}', values: 1x60}
  - {series: 'tokenrotor_admission_policy_state{policy="tokenrotor-secrets",state="forbidden"}', values: 0x60}
  - {series: 'tokenrotor_admission_policy_state{policy="tokenrotor-rotations",state="absent"}', values: 0x60}
  - {series: 'tokenrotor_admission_policy_state{policy="tokenrotor-rotations",state="forbidden"}', values: 1x60}
  alert_rule_test:
  - {alertname: TokenrotorPolicyAbsent, eval_time: 14m}
  - alertname: TokenrotorPolicyAbsent
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, policy: tokenrotor-secrets}
      exp_annotations: {summary: The admission policy tokenrotor-secrets is not in force.}
  - alertname: TokenrotorPolicyUnchecked
    eval_time: 60m
    exp_alerts:
    - exp_labels: {severity: info, policy: tokenrotor-rotations}
      exp_annotations: {summary: The operator cannot tell whether the admission policy tokenrotor-rotations is in force.}

- name: a source alerts only once it stays stalled
  interval: 1m
  input_series:
  - {series: 'tokenrotor_source_stalled{source="main"}', values: 1x30}
  - {series: 'tokenrotor_source_stalled{source="edge"}', values: 0x30}
  alert_rule_test:
  - {alertname: TokenrotorSourceStalled, eval_time: 14m}
  - alertname: TokenrotorSourceStalled
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, source: main}
      exp_annotations: {summary: The ClusterSource main needs a person. Its status says why.}
