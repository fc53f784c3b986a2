apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: storage
spec:
  config: |
    {
      "cniVersion": "1.0.0",
      "name": "storage",
      "type": "cni-ledger",
      "delegates": [
        {
          "type": "host-device",
          "device": "eth1",
          "ipam": {"type": "host-local", "subnet": "10.89.0.0/24"}
        }
      ]
    }
