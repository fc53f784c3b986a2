package conformance

import (
	"testing"

	"cni-ledger/conformance/node"
)

func TestGCWithAList(t *testing.T) {
	each(t, map[string]string{"current": "cni.dev/valid-attachments", "earlier": "cni.dev/attachments"}, func(n *Node, key string) {
		config := entry(noReaper, bridge, with(noopA, keys{"ledger": keys{"cniVersion": "1.0.0"}}))
		listed, occupied, unlisted := n.Pod("listed"), n.Pod("occupied"), n.Pod("unlisted")
		for _, pod := range []Pod{listed, occupied, unlisted} {
			n.OK(n.Call("ADD", config, pod))
		}
		n.Occupy(occupied)
		n.TakeCalls()
		n.OK(n.Call("GC", with(config, keys{key: raw(`[{"containerID":"listed","ifname":"eth0"}]`)}), Pod{}))
		n.Alive(listed)
		n.Alive(occupied)
		n.Empty(unlisted.Address())
		n.Len(node.Leases(), 2)

		calls := n.TakeCalls()
		n.Empty(only(calls, "noop-a", "GC"))
		forwarded := decode[keys](string(only(calls, "bridge", "GC")[0].Stdin))
		for _, spelling := range []string{"cni.dev/valid-attachments", "cni.dev/attachments"} {
			n.JSONEq(`[{"containerID":"listed","ifname":"eth0"},{"containerID":"occupied","ifname":"eth0"}]`, encode(forwarded[spelling]))
		}
	})
}

func TestGCWithoutAListReapsTheDead(t *testing.T) {
	node.Run(t, func(n *Node) {
		config, live, dead := entry(noReaper, bridge), n.Pod("live"), n.Pod("dead")
		n.OK(n.Call("ADD", config, live))
		n.OK(n.Call("ADD", config, dead))
		dead.Remove()
		n.Took()
		n.OK(n.Call("GC", config, Pod{}))
		n.Equal([]string{"bridge DEL", "host-local DEL"}, n.Took())
		n.Alive(live)
		n.Len(node.Leases(), 1)
	})
}

func TestStatus(t *testing.T) {
	node.Run(t, func(n *Node) {
		config := entry(nil, bridge, noopA)
		n.OK(n.Call("STATUS", config, Pod{}))
		n.Equal([]string{"bridge STATUS", "host-local STATUS", "noop-a STATUS"}, n.Took())
		n.Equal(50, n.Fails(n.Call("STATUS", entry(nil, `{"type":"missing"}`), Pod{}), "missing").Code)
		n.Inject("noop-a", "STATUS", Fault{Script: `echo '{"code":51,"msg":"no uplink"}'; exit 1`})
		n.Equal(51, n.Fails(n.Call("STATUS", config, Pod{}), "noop-a", "no uplink").Code)
	})
}
