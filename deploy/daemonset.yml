# docs/fleet.md says what each privilege is for.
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
      hostPID: true
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      containers:
        - name: stallscope
          # Build it from the Containerfile, and put your own name for it here.
          image: stallscope:0.1.0
          args:
            - serve
            - --listen=0.0.0.0:9477
            - --sched-source=bpf
            - --history=/var/lib/stallscope
            - --host-name=$(NODE_NAME)
            # - --push-pyroscope=http://pyroscope.monitoring:4040
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports: [{name: metrics, containerPort: 9477}]
          livenessProbe:
            httpGet: {path: /, port: metrics}
            initialDelaySeconds: 30
          resources:
            requests: {cpu: 10m, memory: 256Mi}
            limits: {memory: 512Mi}
          securityContext:
            # Kubernetes gives capabilities only to root.
            runAsUser: 0
            readOnlyRootFilesystem: true
            # Debian's and Ubuntu's kernels open perf events only for SYS_ADMIN.
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, SYS_ADMIN, SYS_PTRACE, DAC_READ_SEARCH, SYSLOG, IPC_LOCK, SYS_NICE]
            seccompProfile: {type: RuntimeDefault}
            # The runtime's default profile forbids reading the mappings and files of other processes.
            appArmorProfile: {type: Unconfined}
          volumeMounts:
            # In place of the container's own, so that it sees which cgroups have gone.
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            # Only the names of its links are read, for those of pods and containers.
            - {name: container-names, mountPath: /var/log/containers, readOnly: true}
            - {name: history, mountPath: /var/lib/stallscope}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup}
        - name: container-names
          hostPath: {path: /var/log/containers}
        - name: history
          hostPath: {path: /var/lib/stallscope, type: DirectoryOrCreate}
        - name: scratch
          emptyDir: {}
