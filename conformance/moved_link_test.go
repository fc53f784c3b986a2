package conformance

import (
	"testing"

	"cni-ledger/conformance/node"
)

func TestMovedLinkGetsNoLateDel(t *testing.T) {
	each(t, map[string]bool{"with a cache entry": true, "without": false}, func(n *Node, cached bool) {
		old, moved := n.Pod("web"), n.PodAt("web", "/run/netns/moved")
		n.NoError(writeNetwork(n, n.CNIPath, "pods", ledger(noGrace, masqBridge, portmap)).add(old))
		if !cached {
			forgetCache(n)
		}
		inPod(n, old, "ip link set eth0 netns moved")
		inPod(n, moved, "ip address add 10.88.0.2/24 dev eth0; ip link set eth0 up")
		old.Remove()

		awaitReapersLook(n)
		n.OK(n.Exec(gcNow()))
		n.OK(audit(n, "--fix"))
		n.Empty(delsOf(n, old))
		n.Alive(moved)
		n.Reach(moved, "10.88.0.1:8080")
		n.Len(node.Records(), 1, "its DELs are still owed")

		moved.Remove()
		n.AwaitClean()
	})
}

// With no link to read, bridge's DEL succeeds and leaves the masquerade rules.
func TestDelOfAMovedPodLeavesNoRule(t *testing.T) {
	node.Run(t, func(n *Node) {
		pods := writeNetwork(n, n.CNIPath, "pods", ledger(noReaper, masqBridge, firewall))
		old, moved := n.Pod("web"), n.PodAt("web", "/run/netns/moved")
		n.NoError(pods.add(old))
		inPod(n, old, "ip link set eth0 netns moved")
		inPod(n, moved, "ip address add 10.88.0.2/24 dev eth0; ip link set eth0 up")
		old.Remove()
		n.NoError(pods.del(old))
		n.Empty(node.Rules())
		n.Empty(node.Records())
	})
}
