# An agent on every node, which records each container as a job. docs/devices.md says how to set it up.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: trimtab-agent
  labels: {app: trimtab-agent}
spec:
  selector:
    matchLabels: {app: trimtab-agent}
  template:
    metadata:
      labels: {app: trimtab-agent}
    spec:
      hostPID: true
      # The agent then has the node's name, and reads the node's interfaces.
      hostNetwork: true
      automountServiceAccountToken: false
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: trimtab:0.1.0
          command: [trimtab, agent, --system, --connect, "tcp://head:9776", --key, /etc/trimtab/node.secret]
          env:
            - name: NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            # For NVIDIA's runtime, which then adds NVML without reserving a GPU.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          securityContext:
            # Only a privileged container shares the node's cgroup namespace, in which other pods have names.
            privileged: true
          resources:
            requests: {cpu: 20m, memory: 100Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: runtime, mountPath: /run/trimtab}
            - {name: state, mountPath: /var/lib/trimtab}
            - {name: keys, mountPath: /etc/trimtab/node.secret, subPathExpr: $(NODE).secret, readOnly: true}
      volumes:
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        # The journal and the spool must outlast the pod.
        - name: runtime
          hostPath: {path: /run/trimtab, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/trimtab, type: DirectoryOrCreate}
        - name: keys
          secret: {secretName: trimtab-keys, defaultMode: 256}
