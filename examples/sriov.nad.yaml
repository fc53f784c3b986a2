apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: fast
  annotations:
    # Multus puts the allocated VF's deviceID on the ledger's entry, which copies it inward.
    k8s.v1.cni.cncf.io/resourceName: example.com/sriov_netdevice
spec:
  config: |
    {
      "cniVersion": "1.0.0",
      "name": "fast",
      "plugins": [
        {
          "type": "cni-ledger",
          "capabilities": {"mac": true},
          "delegates": [
            {
              "type": "sriov",
              "vlan": 100,
              "capabilities": {"mac": true},
              "ipam": {"type": "host-local", "subnet": "10.90.0.0/24"}
            },
            {"type": "sbr"}
          ]
        }
      ]
    }
