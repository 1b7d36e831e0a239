{{- $served := list }}
{{- $names := list }}
{{- range .Values.shards }}
{{- if has .name $names }}{{ fail (printf "shards: two are called %s" .name) }}{{ end }}
{{- $names = append $names .name }}
{{- range .namespaces }}
{{- if has . $served }}{{ fail (printf "shards: the namespace %s is listed twice" .) }}{{ end }}
{{- $served = append $served . }}
{{- end }}
{{- end }}
{{- if and $names (regexMatch " (-n|--namespace|--lease-name)" (printf " %s" (join " " .Values.extraArgs))) }}
{{- fail "shards: extraArgs would give every shard the same namespaces or Lease" }}
{{- end }}
{{- /* Without shards there is one Deployment, which has no shard's name and serves every namespace. */}}
{{- range $index, $_ := .Values.shards | default (list dict) }}
{{- $name := list "tokenrotor" .name | compact | join "-" }}
{{- $namespaces := .namespaces | default list }}
{{- /* Remote clusters work only if one shard serves the operator's own namespace. */}}
{{- if and (eq $index 0) (not (has $.Release.Namespace $served)) }}
{{- $namespaces = append $namespaces $.Release.Namespace }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: tokenrotor
spec:
  replicas: {{ $.Values.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: tokenrotor
      {{- with .name }}
      tokenrotor.dev/shard: {{ quote . }}
      {{- end }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tokenrotor
        {{- with .name }}
        tokenrotor.dev/shard: {{ quote . }}
        {{- end }}
      {{- with $.Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: tokenrotor
      {{- with $.Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with $.Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $.Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $.Values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      volumes:
        - name: state
          emptyDir: {}
        {{- with $.Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tokenrotor
              {{- with .name }}
              tokenrotor.dev/shard: {{ quote . }}
              {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: tokenrotor
          image: {{ quote $.Values.image }}
          args:
            - run
            - --leader-elect
            - --listen=0.0.0.0:8080
            - --log-format=json
            - --state-dir=/var/lib/tokenrotor
            {{- if .name }}
            - --lease-name={{ $name }}
            - --namespace={{ join "," $namespaces }}
            {{- end }}
            {{- range $.Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - name: metrics
              containerPort: 8080
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
          {{- with $.Values.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          volumeMounts:
            - name: state
              mountPath: /var/lib/tokenrotor
            {{- with $.Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: tokenrotor
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: tokenrotor
      {{- with .name }}
      tokenrotor.dev/shard: {{ quote . }}
      {{- end }}
{{- end }}
