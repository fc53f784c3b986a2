package conformance

import (
	"os"
	"strings"
	"testing"

	"cni-ledger/conformance/node"
)

// adopt runs with the path of the node's callers, which shows whether they come through the shims.
func adopt(n *Node) string {
	path := "CNI_PATH=" + strings.Join(n.CNIPath, ":")
	return n.OK(n.Exec(node.Through(onNodeDirs(node.Ledger, "adopt"), "env", path))).Stdout
}

var waysIn = map[string]func(*Node){
	"wrapped": func(n *Node) { n.OK(n.CLI("wrap", "-w", podsFile)) },
	"shims": func(n *Node) {
		// With the cache out of its sight, install adopts nothing by itself.
		n.NoError(os.Rename(cacheDir, "/var/lib/away"))
		n.UseShims("{}")
		n.NoError(os.Rename("/var/lib/away", cacheDir))
	},
}

func TestAdoptedPodSurvivesTheLossOfItsNamespace(t *testing.T) {
	each(t, waysIn, func(n *Node, protect func(*Node)) {
		n.Device("vf0")
		cnitool, pod := network(n, hostDevice("vf0"), noopA), n.Pod("web")
		n.OK(cnitool("add", pod))
		given := decode[keys](string(only(n.TakeCalls(), "host-device", "ADD")[0].Stdin))
		n.Contains(adopt(n), "network pods is not protected")
		n.Empty(node.Records())

		protect(n)
		n.Equal("adopted 1 running attachment\n", adopt(n))
		n.Equal("adopted 0 running attachments\n", adopt(n))
		n.Empty(n.Took())
		n.Equal("attached", n.State())
		n.OK(cnitool("check", pod))

		gate := n.Hold("noop-a", "DEL")
		del := n.Start(n.CNITool("del", "pods", pod))
		gate.Reached()
		pod.Remove()
		gate.Open()
		n.OK(del.Wait())
		n.Clean()
		n.JSONEq(encode(given), with(string(only(n.TakeCalls(), "host-device", "DEL")[0].Stdin), keys{"prevResult": nil}))
	})
}

func TestAdoptedPodIsReaped(t *testing.T) {
	each(t, waysIn, func(n *Node, protect func(*Node)) {
		pod := n.Pod("web")
		n.OK(network(n, masqBridge, portmap, firewall)("add", pod))
		protect(n)
		adopt(n)
		n.Reach(pod, "10.88.0.1:8080")
		pod.Remove()
		n.AwaitClean()
	})
}

func TestAdoptedPodWhoseDelBypassesUs(t *testing.T) {
	node.Run(t, func(n *Node) {
		pod := n.Pod("web")
		n.NoError(libcniCall(n, "ADD", "pods", pod, masqBridge, portmap))
		network(n, ledger(nil, masqBridge, portmap))
		n.Contains(adopt(n), "adopted 1")
		// As Multus and CRI-O send it, from the config that they have cached.
		n.NoError(libcniCall(n, "DEL", "pods", pod, masqBridge, portmap))
		n.Took()
		pod.Remove()
		n.AwaitClean()
		n.Empty(n.Took())
	})
}

func TestAdoptTakesOnlyLivePods(t *testing.T) {
	node.Run(t, func(n *Node) {
		n.Spy("istio-cni")
		const mesh = `{"type":"istio-cni"}`
		for _, id := range []string{"dead", "reused", "live"} {
			n.NoError(libcniCall(n, "ADD", "pods", n.Pod(id), bridge, mesh))
		}
		Pod{Netns: "/run/netns/dead"}.Remove()
		Pod{Netns: "/run/netns/reused"}.Remove()
		n.Pod("reused")
		n.Write(cacheDir+"/pods-damaged-eth0", "{")
		network(n, bridge, mesh)
		n.Contains(n.OK(n.Exec(onNodeDirs(node.Ledger, "install"))).Stdout, "adopted 1 running attachment")
		n.Equal("live", n.List()[0].ContainerID)
		n.NotContains(n.OK(n.CLI("show", "live")).Stdout, "istio-cni")
	})
}

func TestAdoptTellsAPodFromItsPredecessor(t *testing.T) {
	each(t, map[string]string{"another MAC": noopA, "the same MAC": `{"type":"tuning","mac":"02:00:00:00:00:07"}`}, func(n *Node, second string) {
		static := with(bridge, keys{"ipam": raw(`{"type":"static","addresses":[{"address":"10.88.0.9/24"}]}`)})
		dead := n.PodAt("dead", "/run/netns/web")
		n.NoError(libcniCall(n, "ADD", "pods", dead, static, second))
		dead.Remove()
		live := n.PodAt("live", "/run/netns/web")
		n.NoError(libcniCall(n, "ADD", "pods", live, static, second))
		network(n, ledger(nil, static, second))
		n.Contains(adopt(n), "adopted 1 ")
		n.NoError(libcniCall(n, "DEL", "pods", dead.At(""), ledger(nil, static, second)))
		n.Equal("10.88.0.9", live.Address())
	})
}

func TestBypassingDelOfAReapedAdopteeSparesItsSuccessor(t *testing.T) {
	node.Run(t, func(n *Node) {
		chain := []string{with(bridge, keys{"ipam": raw(`{"type":"host-local","subnet":"10.88.0.0/30"}`)}), firewall}
		old, next := n.Pod("old"), n.Pod("next")
		n.NoError(libcniCall(n, "ADD", "pods", old, chain...))
		cnitool := network(n, ledger(eager, chain...))
		adopt(n)
		old.Remove()
		n.AwaitClean()
		n.OK(cnitool("add", next))
		rules := node.Rules()
		n.NoError(libcniCall(n, "DEL", "pods", old, chain...))
		n.Equal(rules, node.Rules())
	})
}

func TestAdoptedPodsDelUsesTheRuntimesPath(t *testing.T) {
	node.Run(t, func(n *Node) {
		cnitool, pod := network(n, masqBridge, portmap), n.Pod("web")
		n.OK(cnitool("add", pod))
		n.OK(n.CLI("wrap", "-w", podsFile))
		n.Sh("mkdir /run/shadow; ln -s /bin/false /run/shadow/iptables")
		n.OK(n.Exec(node.Through(onNodeDirs(node.Ledger, "adopt"), "env", "PATH=/run/shadow")))
		n.OK(cnitool("del", pod))
		n.Clean()
	})
}
