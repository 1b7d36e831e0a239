# Every expression drops the Pod's labels, so that an alert stays the same alert after a failover.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: tokenrotor
  namespace: tokenrotor-system
  labels:
    app.kubernetes.io/name: tokenrotor
spec:
  groups:
  - name: tokenrotor
    rules:
    # Lifetimes run from minutes to years, so the limits are shares: halfway from the planned rotation to
    # the expiry, or the last 5% of a token's life, which also covers a suspended rotation. A token that
    # lasts until its rotation's end, give or take the error of a clock, needs no successor.
    - alert: TokenrotorTokenExpiring
      expr: |
        group by (rotation_namespace, rotation) (
          (tokenrotor_next_rotation_timestamp_seconds + tokenrotor_token_expiration_timestamp_seconds) / 2 < time()
          or
          0.05 * tokenrotor_token_issue_timestamp_seconds + 0.95 * tokenrotor_token_expiration_timestamp_seconds < time()
        )
        unless on (rotation_namespace, rotation)
        tokenrotor_rotation_end_timestamp_seconds <= tokenrotor_token_expiration_timestamp_seconds + 5
      labels:
        severity: critical
      annotations:
        summary: The token of {{ $labels.rotation_namespace }}/{{ $labels.rotation }} nears its expiry and was not replaced.
    - alert: TokenrotorTokenStillAccepted
      expr: max by (rotation_namespace, rotation) (tokenrotor_tokens_still_accepted) > 0
      labels:
        severity: critical
      annotations:
        summary: A token that {{ $labels.rotation_namespace }}/{{ $labels.rotation }} revoked is still accepted.
    # A remote cluster that is not ready has one alert of its own, for all its rotations.
    - alert: TokenrotorRotationStalled
      expr: |
        max by (rotation_namespace, rotation) (tokenrotor_rotation_stalled) == 1
        unless on (rotation_namespace, rotation) tokenrotor_rotation_cut_off
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: "{{ $labels.rotation_namespace }}/{{ $labels.rotation }} needs a person; its Stalled condition says why."
    # A target that cannot be written keeps an old token, however fresh the current one is.
    - alert: TokenrotorRotationNotReady
      expr: |
        max by (rotation_namespace, rotation) (
          tokenrotor_rotation_ready + tokenrotor_rotation_stalled + tokenrotor_rotation_suspended
        ) == 0
        unless on (rotation_namespace, rotation) tokenrotor_rotation_cut_off
        unless on (rotation_namespace, rotation) tokenrotor_rotation_end_timestamp_seconds <= time()
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: "{{ $labels.rotation_namespace }}/{{ $labels.rotation }} is not ready; its Ready condition says why."
    # The previous token stays alive while a target is unconfirmed, at worst until it expires.
    - alert: TokenrotorDeliveryUnconfirmed
      expr: max by (rotation_namespace, rotation) (tokenrotor_targets_unconfirmed - tokenrotor_targets_locked_out) > 0
      for: 1h
      labels:
        severity: warning
      annotations:
        summary: A consumer of {{ $labels.rotation_namespace }}/{{ $labels.rotation }} has not confirmed the current token.
    # A wait lasts from minutes to months, so the limit is a share: half of it has passed.
    - alert: TokenrotorWaitEnding
      expr: |
        group by (rotation_namespace, rotation) (
          (tokenrotor_wait_start_timestamp_seconds + tokenrotor_wait_limit_timestamp_seconds) / 2 < time()
        )
      labels:
        severity: critical
      annotations:
        summary: A consumer of {{ $labels.rotation_namespace }}/{{ $labels.rotation }} may still hold the previous token, which cannot be kept much longer.
    # The delay spares Pods that another tool restarts, and Jobs that soon finish.
    - alert: TokenrotorPodsNeedRestart
      expr: max by (rotation_namespace, rotation) (tokenrotor_pods_need_restart) == 1
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: Pods hold an old token of {{ $labels.rotation_namespace }}/{{ $labels.rotation }}; its Warning condition names them.
    - alert: TokenrotorPodsNotChecked
      expr: max by (rotation_namespace, rotation) (tokenrotor_pods_not_checked) == 1
      for: 5m
      labels:
        severity: info
      annotations:
        summary: The operator may not list Pods for {{ $labels.rotation_namespace }}/{{ $labels.rotation }}, so it may revoke a token that one holds.
    - alert: TokenrotorConsumerLockedOut
      expr: max by (rotation_namespace, rotation) (tokenrotor_targets_locked_out) > 0
      for: 5m
      labels:
        severity: critical
      annotations:
        summary: A consumer of {{ $labels.rotation_namespace }}/{{ $labels.rotation }} has not confirmed the current token, and the one before is dead.
    - alert: TokenrotorRevocationPending
      expr: max by (rotation_namespace, rotation) (tokenrotor_revocation_pending) == 1
      for: 1m
      labels:
        severity: critical
      annotations:
        summary: A revoke of {{ $labels.rotation_namespace }}/{{ $labels.rotation }} is pending, so its tokens may still work.
    - alert: TokenrotorRemoteClusterNotReady
      expr: max by (cluster) (tokenrotor_remote_cluster_ready) == 0
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: The tokens of the remote cluster {{ $labels.cluster }} can be neither replaced nor revoked; its Ready condition says why.
    # A credential lives from minutes to a month, so no fixed time left suits all. Each comparison finds one
    # that has been the same for three times as long as it has left, which a rotating one is only while it
    # waits for a window. That one is spared until halfway from its planned rotation to its expiry.
    - alert: TokenrotorHubCredentialExpiring
      expr: |
        group by (cluster) (
          max by (cluster) (tokenrotor_remote_cluster_credential_expiration_timestamp_seconds < time() + 4 * 86400)
            == max by (cluster) (tokenrotor_remote_cluster_credential_expiration_timestamp_seconds offset 12d)
          or
          max by (cluster) (tokenrotor_remote_cluster_credential_expiration_timestamp_seconds < time() + 6 * 3600)
            == max by (cluster) (tokenrotor_remote_cluster_credential_expiration_timestamp_seconds offset 18h)
          or
          max by (cluster) (tokenrotor_remote_cluster_credential_expiration_timestamp_seconds < time() + 15 * 60)
            == max by (cluster) (tokenrotor_remote_cluster_credential_expiration_timestamp_seconds offset 45m)
          or
          tokenrotor_remote_cluster_credential_expiration_timestamp_seconds < time()
        )
        unless on (cluster)
        (
          tokenrotor_remote_cluster_credential_next_rotation_timestamp_seconds
          + tokenrotor_remote_cluster_credential_expiration_timestamp_seconds
        ) / 2 > time()
      labels:
        severity: critical
      annotations:
        summary: The credential for the remote cluster {{ $labels.cluster }} was not replaced, and the hub is locked out when it expires.
    # A cluster that cannot join has no RemoteCluster, so no other alert tells of it.
    - alert: TokenrotorSourceStalled
      expr: max by (source) (tokenrotor_source_stalled) == 1
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: The ClusterSource {{ $labels.source }} needs a person. Its status says why.
    # Joined by Pod, since a standby that could not take over is no outage yet.
    - alert: TokenrotorWatchStale
      expr: group by (lease) (tokenrotor_leader == 1 and ignoring (lease) tokenrotor_watch_staleness_seconds > 60)
      for: 1m
      labels:
        severity: critical
      annotations:
        summary: The operator{{ with $labels.lease }} with the Lease {{ . }}{{ end }} cannot follow its rotations, so it may miss a revoke.
    # The look back finds a shard whose replicas have all gone. If nothing at all is left, the last
    # line takes over before the first forgets.
    - alert: TokenrotorNoLeader
      expr: |
        group by (lease) (last_over_time(tokenrotor_leader[1h]))
        unless on (lease) tokenrotor_leader == 1
        or absent(last_over_time(tokenrotor_leader[55m]))
      for: 2m
      labels:
        severity: critical
      annotations:
        summary: No operator is at work{{ with $labels.lease }} for the Lease {{ . }}{{ end }}, so tokens are neither replaced nor revoked.
    - alert: TokenrotorPolicyAbsent
      expr: max by (policy) (tokenrotor_admission_policy_state{state="absent"}) == 1
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: The admission policy {{ $labels.policy }} is not in force.
    - alert: TokenrotorPolicyUnchecked
      expr: max by (policy) (tokenrotor_admission_policy_state{state=~"forbidden|unknown"}) == 1
      for: 1h
      labels:
        severity: info
      annotations:
        summary: The operator cannot tell whether the admission policy {{ $labels.policy }} is in force.
