package conformance

import (
	"strings"
	"testing"

	"cni-ledger/conformance/node"
)

func TestShimsAdoptOnlyWhatIsSafe(t *testing.T) {
	const (
		sandbox = "IgnoreUnknown=1;K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web"
		podman  = "IgnoreUnknown=1;K8S_POD_NAME=web"
	)
	type adoption struct {
		args    string
		path    []string
		adopted int
	}
	each(t, map[string]adoption{
		"a container":                      {"", nil, 0},
		"a container of podman":            {podman, nil, 0},
		"a container, with the shims last": {"", []string{node.BinDir, node.ShimDir}, 0},
		"a container, with shims first":    {"", []string{node.ShimDir, node.BinDir}, 1},
		"a sandbox":                        {sandbox, nil, 1},
	}, func(n *Node, c adoption) {
		pod := n.Pod("web")
		pod.Args = c.args
		n.NoError(writeNetwork(n, n.CNIPath, "pods", bridge).add(pod))
		waysIn["shims"](n)
		command := onNodeDirs(node.Ledger, "adopt")
		n.OK(n.Exec(node.Through(command, "env", "CNI_PATH="+strings.Join(c.path, ":"))))
		n.Len(node.Records(), c.adopted)
		n.Alive(pod)
	})
}

func TestContainerBesideTheShimsRestartsUnharmed(t *testing.T) {
	node.Run(t, func(n *Node) {
		bypass, old := writeNetwork(n, n.CNIPath, "pods", bridge, portmap, noopA), n.Pod("web")
		n.NoError(bypass.add(old))
		n.UseShims(encode(noReaper))
		// As nerdctl sends it, once the namespace has gone.
		old.Remove()
		n.NoError(bypass.del(old.At("")))
		n.TakeCalls()

		// Until its ADD returns, no cache entry tells of it.
		pod, gate, added := n.PodAt("web", "/run/netns/again"), n.Hold("noop-a", "ADD"), make(chan error)
		go func() { added <- bypass.add(pod) }()
		gate.Reached()
		n.OK(n.Exec(gcNow()))
		gate.Open()
		n.NoError(node.Receive(n, added))
		n.Alive(pod)
		n.Reach(pod, "10.88.0.1:8080")
		n.Empty(delsOf(n, pod))
		n.Empty(node.Records())
	})
}
