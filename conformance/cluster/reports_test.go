package cluster

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"cni-ledger/conformance/fault"
	"cni-ledger/conformance/node"
)

var slow = fault.Fault{Script: "sleep 10; exec $REAL"}

// reports are the failures that the project exists for. Each ends with its pods deleted.
var reports = []struct {
	name string
	// leaks says whether this kubelet and containerd leave anything without the ledger.
	leaks bool
	play  func(c *cluster, wrapped bool)
}{
	{"kubernetes#62874, a bad result after a good ADD", false, func(c *cluster, _ bool) {
		hit := c.once("noop-a", "ADD", fault.Fault{Script: "echo '{not a result'"})
		c.startPod("web")
		node.Receive(c.Node, hit)
		c.deletePods("web")
	}},
	{"kubernetes#89440, a slow DEL of a device", false, func(c *cluster, wrapped bool) {
		use := func(network, plugin string) {
			c.Write(podsFile, network)
			c.awaitNetwork(plugin, true)
			c.awaitNetwork("cni-ledger", wrapped)
		}
		use(`{"cniVersion":"1.0.0","name":"pods","plugins":[{"type":"host-device","device":"vf0","ipam":{"type":"host-local","subnet":"10.89.0.0/24"}}]}`, "host-device")
		c.startPod("web")
		hit := c.once("host-device", "DEL", slow)
		c.deletePods("web", "--force", "--grace-period=0")
		node.Receive(c.Node, hit)
		c.awaitNoSandbox("")
		use(podsNetwork, "noop-a")
	}},
	{"kubernetes#104847, a namesake during a slow DEL", false, func(c *cluster, _ bool) {
		c.startPod("web")
		gate := c.Hold("bridge", "DEL")
		c.deletePods("web", "--force", "--grace-period=0")
		old := gate.Reached()
		c.apply(podManifest("web", ""))
		c.until("the namesake is scheduled", "wait", "--for=condition=PodScheduled", "pod/web")
		gate.Open()
		end := c.watchTraffic(c.awaitPod("web"))
		c.Await("the old address is free", func() bool { return !strings.Contains(fmt.Sprint(node.Leases()), old.ContainerID) })
		end()
		c.deletePods("web")
	}},
	{"kubernetes#92614, pods that finish at once", false, func(c *cluster, _ bool) {
		c.apply(`{"apiVersion":"batch/v1","kind":"Job","metadata":{"name":"short"},"spec":{"parallelism":4,"completions":4,"template":{"spec":
			{"restartPolicy":"Never","containers":[{"name":"short","image":"` + busybox + `","command":["/busybox","true"]}]}}}}`)
		c.kubectl("wait", "--for=condition=Complete", "job/short", "--timeout=4m")
		c.kubectl("delete", "job/short", "--cascade=foreground")
	}},
	{"an ADD whose DEL fails too", true, func(c *cluster, _ bool) {
		var failed atomic.Value
		c.On("noop-a", "ADD", func(call fault.Call) fault.Fault {
			return map[bool]fault.Fault{true: broken}[failed.CompareAndSwap(nil, call.ContainerID)]
		})
		c.On("portmap", "DEL", func(call fault.Call) fault.Fault {
			return map[bool]fault.Fault{true: broken}[failed.Load() == call.ContainerID]
		})
		c.startPod("web")
		c.Heal()
		c.deletePods("web")
	}},
}

func TestReports(t *testing.T) {
	for name, wrapped := range map[string]bool{"plain": false, "ledger": true} {
		t.Run(name, func(t *testing.T) {
			run(t, func(c *cluster) {
				c.Device("vf0")
				c.Sh("ip address add 10.89.0.1/24 dev wire-vf0")
				if wrapped {
					c.install()
				}
				c.awaitNetwork("cni-ledger", wrapped)
				for _, report := range reports {
					report.play(c, wrapped)
					c.Heal()
					c.awaitNoSandbox("")
					if wrapped || !report.leaks {
						c.AwaitClean()
						c.Report("%s: nothing is left", report.name)
						continue
					}
					c.Len(node.Leases(), 1)
					c.Report("%s: 1 address and %d rules are left", report.name, len(node.Rules()))
				}
			})
		})
	}
}
