# Required: the image that you built with `make image` and pushed, with its tag or digest.
image: ""
imagePullSecrets: []

# cluster-wide: rotations work in every namespace, and the operator is as good as cluster-admin.
# least-privilege: it may read the Secrets of its own namespace, and has no other right on Secrets,
# tokens or workloads until you apply the output of `tokenrotor rbac`.
profile: cluster-wide

crd:
  # The CRDs are upgraded with the release, and kept when the release is uninstalled.
  enabled: true

policies:
  # Without them, whoever may create a rotation gets the token of any consenting ServiceAccount
  # in its namespace, and whoever may write a RemoteCluster gets the credential of any other.
  # The operator could also change whole workloads, and a reader the data of its target.
  enabled: true

monitoring:
  # A PodMonitor, alert rules and a Grafana dashboard. Needs the Prometheus Operator's CRDs.
  enabled: false
  # For the first two, if your Prometheus selects them by label.
  labels: {}

networkPolicy:
  enabled: false
  # Who may read the metrics.
  metricsFrom:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
  # The API server, and remote ones on the same ports. Add `to` with an ipBlock to narrow it.
  egress:
    - ports:
        - port: 443
        - port: 6443
  # Port 53, for the names of remote clusters.
  dns: true
  # More egress rules, for remote clusters that those above do not cover: [{ports: [{port: 8443}]}].
  remoteEgress: []

# For each Deployment.
replicas: 2

# One Deployment and Lease for each set of namespaces: [{name: ci, namespaces: [ci, build]}].
# A namespace that no shard lists is not served. Without shards, one Deployment serves them all.
shards: []

resources:
  requests:
    cpu: 10m
    memory: 64Mi
  limits:
    memory: 256Mi

# More flags for `tokenrotor run`, such as --public-server=https://k8s.example.com:6443.
# They come last, so --log-format=text overrides the chart's own.
extraArgs: []
# For a file that a flag names, such as --public-ca-file.
extraVolumes: []
extraVolumeMounts: []

podAnnotations: {}
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
