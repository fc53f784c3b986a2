package conformance

import (
	"context"
	"strings"
	"testing"

	"github.com/cri-o/ocicni/pkg/ocicni"

	"cni-ledger/conformance/node"
)

func TestContainerdRunsAPod(t *testing.T) {
	node.NeedRoot(t)
	node.Run(t, func(n *Node) {
		network(n, ledger(nil, masqBridge, portmap))
		c := startContainerd(n)
		c.awaitLedger(true)
		pod, err := c.run(context.Background(), "web", 8080)
		n.NoError(err)
		n.Alive(pod)
		n.Reach(pod, "10.88.0.1:8080")
		n.Equal("web", n.List()[0].Pod)
		n.NoError(c.remove(pod.ID))
		n.Clean()
		n.Len(only(n.TakeCalls(), "bridge", "DEL"), 1, "containerd's second DEL runs nothing")
	})
}

func TestOCICNI(t *testing.T) {
	node.Run(t, func(n *Node) {
		network(n, ledger(nil, masqBridge, portmap))
		client, ctx, pod := newOCICNI(n), context.Background(), n.Pod("web")
		n.NoError(client.Status())
		_, err := client.SetUpPod(ociPod(pod))
		n.NoError(err)
		_, err = client.GetPodNetworkStatus(ociPod(pod))
		n.NoError(err)
		n.Contains(n.Took(), "portmap CHECK")
		n.Reach(pod, "10.88.0.1:8080")

		// Multus put this one on a second network, so CRI-O's GC has a null list for that.
		second := strings.NewReplacer("cni0", "cni1", "10.88", "10.90").Replace(bridge)
		n.Write(node.ConfDir+"/20-second.conflist", conflist("1.1.0", "second", ledger(nil, second)))
		n.OK(n.Call("ADD", entry(keys{"name": "second"}, second), pod.On("net1")))
		n.NoError(newOCICNI(n).GC(ctx, []*ocicni.PodNetwork{new(ociPod(pod))}))
		n.Alive(pod)
		n.Alive(pod.On("net1"))
		calls := only(n.TakeCalls(), "bridge", "GC")
		n.Len(calls, 1)
		n.Contains(string(calls[0].Stdin), `"name":"pods"`)

		n.OK(n.Call("DEL", entry(keys{"name": "second"}, second), pod.On("net1")))
		pod.Remove()
		n.NoError(client.TearDownPod(ociPod(pod)))
		n.Clean()
	})
}

func TestGoCNIAsNomadUsesIt(t *testing.T) {
	node.Run(t, func(n *Node) {
		network(n, ledger(nil, masqBridge, portmap, noopA))
		client, ctx, pod := newGoCNI(n), context.Background(), n.Pod("alloc")
		setup := func() error {
			_, err := client.Setup(ctx, pod.ID, pod.Netns, goCNIPorts)
			return err
		}
		n.Inject("noop-a", "ADD", broken)
		n.Error(setup())
		n.Error(setup())
		n.Heal()
		for range 3 {
			n.NoError(setup())
			n.NoError(client.Check(ctx, pod.ID, pod.Netns, goCNIPorts))
		}
		n.Len(node.Leases(), 1)

		// The same ID and path, with a new namespace.
		pod.Remove()
		pod = n.Pod("alloc")
		n.NoError(setup())
		n.Len(node.Leases(), 1)
		n.Reach(pod, "10.88.0.1:8080")
		n.NoError(client.Status())
		pod.Remove()
		n.NoError(client.Remove(ctx, pod.ID, pod.Netns))
		n.Clean()
	})
}
