apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: stallscope
  namespace: monitoring
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: stallscope}
  template:
    metadata:
      labels: {app.kubernetes.io/name: stallscope}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9477"}
    spec:
      automountServiceAccountToken: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      containers:
        - name: stallscope
          # Build it from the Containerfile, and put your own name for it here.
          image: stallscope:0.1.0
          args: [serve, --listen, "0.0.0.0:9477", --sched-source, bpf]
          ports: [{name: metrics, containerPort: 9477}]
          livenessProbe:
            httpGet: {path: /, port: metrics}
          resources:
            requests: {cpu: 10m, memory: 128Mi}
            limits: {memory: 256Mi}
          securityContext:
            # Kubernetes gives capabilities only to root.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [BPF, PERFMON]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            # In place of the container's own, so that it sees which cgroups have gone.
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
      volumes:
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup}
