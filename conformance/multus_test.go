package conformance

import (
	"fmt"
	"os/exec"
	"sync"
	"testing"
	"time"

	"cni-ledger/conformance/fault"
	"cni-ledger/conformance/node"
)

// single returns a network as a .conf, and list as a conflist.
func single(name, plugin string) string {
	return with(plugin, keys{"name": name, "cniVersion": "1.1.0"})
}
func list(name, plugin string) string { return conflist("1.1.0", name, plugin) }

func runMultus(n *Node, verb string, pod Pod) node.Result {
	return n.Exec(n.CNITool(verb, "multus", pod, "CAP_ARGS="+portMappings))
}

func TestMultusDelegate(t *testing.T) {
	needMultus(t)
	each(t, map[string]func(string, string) string{"conf": single, "conflist": list}, func(n *Node, form func(string, string) string) {
		n.Device("vf0")
		inherited := keys{"deviceID": "0000:03:02.0", "args": keys{"cni": keys{"tenant": "blue"}}}
		writeMultus(n, multus(n, form("pods", ledger(nil, masqBridge, portmap)), form("fast", ledger(inherited, hostDevice("vf0"), noopA))))
		pod := n.Pod("web")
		n.OK(runMultus(n, "add", pod))
		n.Reach(pod, "10.88.0.1:8080")
		n.Equal("10.89.0.2", pod.On("net1").Address())
		given := decode[keys](string(only(n.TakeCalls(), "noop-a", "ADD")[0].Stdin))
		n.Equal("0000:03:02.0", given["deviceID"])
		n.JSONEq(encode(inherited["args"]), encode(given["args"]))
		n.OK(runMultus(n, "check", pod))
		n.OK(runMultus(n, "del", pod))
		n.Clean()

		// Multus rolls back, sends DEL for the network that it never reached, and gets the runtime's DEL too.
		n.Inject("portmap", "ADD", broken)
		n.Fails(runMultus(n, "add", pod))
		n.OK(runMultus(n, "del", pod))
		n.Clean()
	})
}

// TestMultusSlowDels is kubernetes#89440.
func TestMultusSlowDels(t *testing.T) {
	needMultus(t)
	each(t, map[string]bool{"without the ledger": false, "with the ledger": true}, func(n *Node, wrapped bool) {
		networks := []string{single("pods", bridge)}
		for i := range 4 {
			plugin := hostDevice(fmt.Sprint("vf", i))
			if n.Device(fmt.Sprint("vf", i)); wrapped {
				plugin = ledger(nil, plugin)
			}
			networks = append(networks, single(fmt.Sprint("fast", i), plugin))
		}
		writeMultus(n, multus(n, networks...))
		pod := n.PausedPod("web")
		n.OK(runMultus(n, "add", pod))
		var kill sync.Once
		n.On("host-device", "DEL", func(fault.Call) Fault {
			kill.Do(pod.Remove)
			time.Sleep(2500 * time.Millisecond) // The delegate's slowness: 10 s in all.
			return Fault{}
		})
		if result := runMultus(n, "del", pod); wrapped {
			n.OK(result)
			n.Clean()
			return
		}
		n.Subset(n.Leaks(), []string{"device: vf0 is missing", "device: vf1 is missing", "device: vf2 is missing", "device: vf3 is missing"})
	})
}

func TestLedgerAroundMultus(t *testing.T) {
	needMultus(t)
	each(t, map[string]bool{"around": false, "on both sides": true}, func(n *Node, inside bool) {
		n.Device("vf0")
		pods, fast := conflist("1.1.0", "pods", masqBridge, portmap), single("fast", hostDevice("vf0"))
		if inside {
			pods, fast = list("pods", ledger(nil, masqBridge, portmap)), single("fast", ledger(nil, hostDevice("vf0")))
		}
		around := func() {
			writeMultus(n, ledger(keys{"capabilities": keys{"portMappings": true}}, multus(n, pods, fast), noopA))
		}
		around()
		pod := n.Pod("web")
		n.OK(runMultus(n, "add", pod))
		n.Reach(pod, "10.88.0.1:8080")
		n.OK(runMultus(n, "check", pod))
		pod.Remove()
		n.OK(runMultus(n, "del", pod))
		n.Clean()

		pod = n.Pod("failing")
		n.Inject("noop-a", "ADD", broken)
		n.Fails(runMultus(n, "add", pod), "was rolled back")
		n.Clean()

		// The outer ledger arrives under a running pod, and must not take the inner one's record for its own.
		pod = n.Pod("older")
		writeMultus(n, multus(n, pods, fast))
		n.OK(runMultus(n, "add", pod))
		around()
		n.OK(runMultus(n, "del", pod))
		n.Clean()
	})
}

func TestWhatMultusDoesToAConfig(t *testing.T) {
	node.Run(t, func(n *Node) {
		own := `{"type":"noop-a","capabilities":{"CNIDeviceInfoFile":true,"mac":false},"guid":18446744073709551615,
			"deviceID":"own","args":{"cni":{"kept":1,"tenant":"own"},"other":2}}`
		config := entry(keys{
			"deviceID": "0000:03:02.0", "pciBusID": "0000:03:02.0", "args": raw(`{"cni":{"tenant":"blue","big":9007199254740993}}`),
			"capabilities":  keys{"CNIDeviceInfoFile": true, "mac": true},
			"runtimeConfig": keys{"CNIDeviceInfoFile": "/run/info", "mac": "02:00:00:00:00:01"},
		}, own, noopB)
		pod := n.Pod("web").On("net1")
		n.OK(n.Call("ADD", config, pod))
		// Some releases strip the entry on DEL.
		n.OK(n.Call("DEL", `{"cniVersion":"1.1.0","name":"pods","type":"cni-ledger"}`, pod))

		calls := n.TakeCalls()
		n.Len(calls, 4)
		for _, call := range calls {
			want := `{"type":"noop-b","args":{"cni":{"tenant":"blue","big":9007199254740993}}}`
			if call.Plugin == "noop-a" {
				want = with(own, keys{
					"args":          raw(`{"cni":{"kept":1,"tenant":"blue","big":9007199254740993},"other":2}`),
					"runtimeConfig": keys{"CNIDeviceInfoFile": "/run/info"},
				})
			}
			want = with(want, keys{"name": "pods", "cniVersion": "1.1.0", "deviceID": "0000:03:02.0", "pciBusID": "0000:03:02.0"})
			n.Equal(decode[keys](want), decode[keys](with(string(call.Stdin), keys{"prevResult": nil})))
		}
		// It also sends DEL for networks that it never added.
		n.OK(n.Call("DEL", entry(keys{"name": "never"}, hostDevice("vf9")), pod.On("net2")))
		n.Clean()
	})
}

// inDaemon runs cmd as the thick Multus daemon would: chrooted, with the host's
// PIDs, in a mount namespace that receives the host's mounts and sends none back.
func inDaemon(cmd *exec.Cmd) *exec.Cmd {
	return node.Through(cmd, "unshare", "--mount", "--propagation", "slave", "sh", "-ec",
		`mkdir -p /run/hostroot; mount --rbind / /run/hostroot; exec chroot /run/hostroot "$@"`, "-")
}

func TestMultusThick(t *testing.T) {
	each(t, map[string]bool{"DEL from a new daemon": true, "no DEL": false}, func(n *Node, delComes bool) {
		n.Device("vf0")
		config, pod := entry(eager, hostDevice("vf0")), n.Pod("web")
		n.OK(n.Exec(inDaemon(node.Command("ADD", config, pod))))
		n.KillAll()
		pod.Remove()
		n.Len(node.Pins(), 1)
		if delComes {
			n.OK(n.Exec(inDaemon(node.Command("DEL", config, pod))))
			n.Clean()
			return
		}
		// The next daemon's first call starts a reaper there.
		other := n.Pod("other")
		n.OK(n.Exec(inDaemon(node.Command("ADD", entry(nil, noopA), other))))
		n.Await("the dead pod is reaped", func() bool { return len(n.List()) == 1 })
		n.OK(n.Exec(inDaemon(node.Command("DEL", entry(nil, noopA), other))))
		n.Clean()
	})
}

func TestPinInAPrivateMountNamespace(t *testing.T) {
	node.Run(t, func(n *Node) {
		n.Write("/run/entry", entry(noReaper, masqBridge))
		script := `"$0" </run/entry; if grep /pins/ /proc/1/mountinfo; then exit 9; fi; umount $CNI_NETNS; CNI_COMMAND=DEL "$0" </run/entry`
		n.OK(n.Exec(node.Through(node.Command("ADD", "", n.Pod("web")), "unshare", "--mount", "sh", "-ec", script)))
		n.Clean()
	})
}
