package conformance

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"cni-ledger/conformance/fault"
	"cni-ledger/conformance/node"
)

// These chains are unusual, or change under a running pod.

func TestRemovedPluginHoldsUpNoDel(t *testing.T) {
	each(t, map[string]bool{"wrapped": false, "shims": true}, func(n *Node, shims bool) {
		write := func(plugins ...string) func(string, Pod) node.Result {
			if shims {
				return network(n, plugins...)
			}
			return network(n, ledger(keys{"timeout": "1h"}, plugins...))
		}
		if shims {
			n.UseShims(`{"timeout":"1h"}`)
		}
		pod := n.Pod("web")
		n.OK(write(bridge, noopB, noopC, noopA)("add", pod))
		cnitool := write(bridge, noopB, noopC)
		retry, calls := make(chan struct{}), make(chan bool, 100)
		n.On("noop-a", "DEL", func(call fault.Call) Fault {
			byReaper := strings.Contains(n.Sh("tr '\\0' ' ' </proc/$(cut -d' ' -f4 /proc/%d/stat)/cmdline", call.PID), "reaper")
			if calls <- byReaper; !byReaper {
				return Fault{Script: "kill -9 $$"}
			}
			<-retry
			return Fault{}
		})
		n.OK(cnitool("del", pod))
		byCaller := 0
		for !node.Receive(n, calls) {
			byCaller++
		}
		n.LessOrEqual(byCaller, 2, "once with the pin, and once with the runtime's path")
		n.OK(cnitool("del", pod))
		close(retry)
		n.AwaitClean()
	})
}

func TestShimsAfterAPluginWithNone(t *testing.T) {
	node.Run(t, func(n *Node) {
		n.UseShims(encode(eager))
		cnitool, pod := network(n, `{"type":"loopback"}`, masqBridge, portmap), n.Pod("web")
		n.OK(cnitool("add", pod))
		n.Equal("attached", n.State())
		n.NoError(os.RemoveAll("/var/lib/cni/results"))
		n.OK(cnitool("add", pod))
		n.Reach(pod, "10.88.0.1:8080")
		pod.Remove()
		n.AwaitClean()
	})
}

func TestShimsWhenTheFirstPluginIsReplaced(t *testing.T) {
	each(t, map[string][]string{"alone": nil, "before another": {portmap}}, func(n *Node, rest []string) {
		n.UseShims(encode(eager))
		pod := n.Pod("web")
		n.OK(network(n, append([]string{bridge}, rest...)...)("add", pod))
		n.OK(network(n, append([]string{`{"type":"ptp","ipam":{"type":"static"}}`}, rest...)...)("del", pod))
		pod.Remove()
		n.AwaitClean()
	})
}

func TestShimsOfOneTypeKeepTheirOrder(t *testing.T) {
	node.Run(t, func(n *Node) {
		n.UseShims(encode(noReaper))
		cnitool, pod := network(n, bridge, noopA, noopB, noopA), n.Pod("web")
		n.OK(cnitool("add", pod))
		n.Inject("noop-b", "DEL", broken)
		n.Fails(cnitool("del", pod))
		n.Fails(cnitool("del", pod))
		n.Len(only(n.TakeCalls(), "noop-a", "DEL"), 1)
		n.Heal()
		n.OK(cnitool("del", pod))
		n.Len(only(n.TakeCalls(), "noop-a", "DEL"), 1)
		n.Clean()
	})
}

// Multus's daemon has no CNI_PATH, so its binDir is all that it searches.
func TestShimsAsTheWholePath(t *testing.T) {
	node.Run(t, func(n *Node) {
		n.Write(node.ConfDir+"/00-multus.conf", single("multus", encode(keys{"type": "multus-shim", "binDir": node.ShimDir})))
		n.UseShims(encode(noReaper))
		n.CNIPath = []string{node.ShimDir}
		for _, chain := range [][]string{{`{"type":"loopback"}`, masqBridge}, {ledger(noReaper, masqBridge)}} {
			cnitool, pod := network(n, chain...), n.Pod("web")
			n.OK(cnitool("add", pod))
			n.Equal("attached", n.State())
			n.OK(cnitool("del", pod))
			n.Clean()
			pod.Remove()
		}
		n.Spy("late")
		n.Fails(doctor(n), `"late"] have no shim`)

		cnitool, pod := network(n, ledger(noReaper, masqBridge)), n.Pod("web")
		cached := n.Read(podsFile)
		n.OK(cnitool("add", pod))
		n.OK(n.Exec(onNodeDirs(node.Ledger, "uninstall")))
		n.Write(podsFile, cached)
		n.OK(cnitool("del", pod))
		n.Clean()
	})
}

func TestShimsKeepTheRuntimesDirectories(t *testing.T) {
	node.Run(t, func(n *Node) {
		const dirs = "[crio.network]\nplugin_dirs = %s\nnetwork_dir = %q"
		runtimeConfig(n, "/etc/crio/crio.conf", dirs, `["/run/first"]`, node.ConfDir)
		n.Fails(n.Exec(onNodeDirs(node.Ledger, "install", "--shims")), "takes its plugins from /run/first")

		// The runtime's first directory has a working copy, and ours a stale one.
		n.Sh("mkdir /run/first; mv %s/noop-a /run/first; cp /bin/false %[1]s/noop-a", node.BinDir)
		path := []string{node.ShimDir, "/run/first", node.BinDir}
		n.Write("/etc/crio/crio.conf", fmt.Sprintf(dirs, encode(path[1:]), node.ConfDir))
		n.Contains(n.OK(n.Exec(onNodeDirs(node.Ledger, "install", "--shims"))).Stdout, "plugin_dirs = "+encode(path))
		n.CNIPath = path
		cnitool, pod := network(n, bridge, noopA), n.Pod("web")
		n.OK(cnitool("add", pod))
		n.OK(n.Exec(onNodeDirs(node.Ledger, "uninstall")))
		n.OK(cnitool("del", pod))
		n.Clean()
	})
}
