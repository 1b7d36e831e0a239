apiVersion: apps/v1
kind: Deployment
metadata:
  name: tokenrotor
  namespace: tokenrotor-system
  labels:
    app.kubernetes.io/name: tokenrotor
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: tokenrotor
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tokenrotor
    spec:
      serviceAccountName: tokenrotor
      nodeSelector:
        kubernetes.io/os: linux
      volumes:
        # It outlives a restart of the container, such as the one that a restore of etcd causes.
        - name: state
          emptyDir: {}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tokenrotor
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: tokenrotor
          image: localhost/tokenrotor:dev
          args:
            - run
            - --leader-elect
            - --listen=0.0.0.0:8080
            - --log-format=json
            - --state-dir=/var/lib/tokenrotor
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
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
            limits:
              memory: 256Mi
          volumeMounts:
            - name: state
              mountPath: /var/lib/tokenrotor
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tokenrotor
  namespace: tokenrotor-system
  labels:
    app.kubernetes.io/name: tokenrotor
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: tokenrotor
