# Places the binary on every node and keeps the node's network wrapped.
# Deleting it changes nothing on the nodes; docs/runbook.md has the way out.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cni-ledger
  namespace: kube-system
  labels:
    app.kubernetes.io/name: cni-ledger
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: cni-ledger
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cni-ledger
    spec:
      # It must start on a node whose pod network does not work yet.
      hostNetwork: true
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: install
          # The image from `make dist`: load it on the nodes, or push it and name it here.
          image: localhost/cni-ledger:0.1.0
          imagePullPolicy: IfNotPresent
          args: [install, --watch, --bin-dir, /host/opt/cni/bin, --conf-dir, /host/etc/cni/net.d]
          resources:
            requests: {cpu: 1m, memory: 16Mi}
            limits: {memory: 64Mi}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # For plugin directories and configs that root does not own.
              add: [CHOWN, DAC_OVERRIDE, FOWNER]
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - {name: bin, mountPath: /host/opt/cni/bin}
            - {name: conf, mountPath: /host/etc/cni/net.d}
      volumes:
        - name: bin
          hostPath: {path: /opt/cni/bin, type: DirectoryOrCreate}
        - name: conf
          hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}
