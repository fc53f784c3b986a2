package conformance

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"cni-ledger/conformance/fault"
	"cni-ledger/conformance/node"
)

// answers reports whether anything at the address refuses a connection.
func answers(address string) bool {
	_, err := net.DialTimeout("tcp4", address+":81", 2*time.Second)
	return errors.Is(err, syscall.ECONNREFUSED)
}

const macvlan = `{"type":"macvlan","master":"uplink","ipam":{"type":"host-local","subnet":"10.91.0.0/24"}}`

func plugUplink(n *Node) {
	n.Device("uplink")
	n.Sh("ip link set uplink up; ip addr add 10.91.0.1/24 dev wire-uplink")
}

func TestAbandonedPodFallsSilent(t *testing.T) {
	each(t, map[string]func(n *Node, config string, pod Pod){
		"no DEL comes": func(*Node, string, Pod) {},
		"its DEL has failed": func(n *Node, config string, pod Pod) {
			n.Inject("macvlan", "DEL", broken)
			n.Fails(n.Call("DEL", config, pod))
		},
		"the reaper's DEL hangs": func(n *Node, _ string, _ Pod) { n.Inject("macvlan", "DEL", hangs) },
		"the runtime's DEL hangs": func(n *Node, config string, pod Pod) {
			gate := n.Hold("macvlan", "DEL")
			n.Begin("DEL", config, pod)
			gate.Reached()
		},
		"its DEL is queued": func(n *Node, config string, _ Pod) {
			hanging := make(chan struct{}, 5)
			n.On("macvlan", "DEL", func(fault.Call) Fault { hanging <- struct{}{}; return hangs })
			for _, other := range pods(n, "other", 4) {
				n.OK(n.Call("ADD", config, other))
				other.Remove()
			}
			for range 4 {
				node.Receive(n, hanging)
			}
		},
	}, func(n *Node, obstruct func(*Node, string, Pod)) {
		plugUplink(n)
		config, pod := entry(keys{"timeout": "1h"}, macvlan), n.Pod("web")
		n.OK(n.Call("ADD", config, pod))
		// Our pin keeps this link too, though its network knows nothing of us.
		n.OK(plain(n, "ADD", "other", bridge, pod.On("net1")))
		obstruct(n, config, pod)
		n.True(answers("10.91.0.2") && answers("10.88.0.2"))
		pod.Remove()
		n.Await("the pod is silent", func() bool { return len(node.Answering()) == 0 })
		n.False(answers("10.91.0.2") || answers("10.88.0.2"))
	})
}

func TestSilencedPodKeepsWhatItsDelReads(t *testing.T) {
	dualStack := with(masqBridge, keys{"ipam": raw(`{"type":"host-local","ranges":[[{"subnet":"10.88.0.0/24"}],[{"subnet":"fd00:88::/64"}]]}`)})
	each(t, map[string]bool{"silenced": false, "replaced by a placeholder": true}, func(n *Node, fails bool) {
		n.Sh("echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad")
		pod := n.Pod("web")
		n.OK(n.Call("ADD", entry(noReaper, dualStack), pod))
		n.Contains(n.Sh("ip6tables-save"), "fd00:88::2")
		pod.Remove()
		if fails {
			n.Inject("bridge", "DEL", broken)
			n.Fails(n.Exec(gcNow()))
			n.NotContains(n.Sh("ip link"), "veth")
			n.NotContains(events(n), "warning")
			n.Heal()
		}
		n.OK(n.Exec(gcNow()))
		n.Clean()
		n.NotContains(n.Sh("ip6tables-save"), "fd00:88::2")
	})
}

func TestNamespaceThatAnotherMountHoldsKeepsItsOtherLinks(t *testing.T) {
	node.Run(t, func(n *Node) {
		pod := n.Pod("web")
		n.OK(n.Call("ADD", entry(noReaper, noopA), pod))
		n.Sh("touch /run/netns/alias; mount --bind %s /run/netns/alias", pod.Netns)
		alias := pod.At("/run/netns/alias").On("net1")
		n.OK(plain(n, "ADD", "other", bridge, alias))
		n.Inject("noop-a", "DEL", broken)
		n.Fails(n.Call("DEL", entry(noReaper, noopA), pod))
		pod.Remove()
		n.Fails(n.Exec(gcNow()))
		n.Alive(alias)
	})
}

func TestNewestAttachmentGoesFirst(t *testing.T) {
	each(t, map[string]string{"the reaper": "reaper", "gc": "gc", "a successor": "ADD"}, func(n *Node, by string) {
		config := func(i int) string {
			return entry(keys{"name": fmt.Sprint("net", i), "reaper": by == "reaper", "orphanGrace": "1s"}, noopA)
		}
		pod := named(n.Pod("web"), "web")
		for i := range 4 {
			n.OK(n.Call("ADD", config(i), pod.On(fmt.Sprint("net", i))))
		}
		pod.Remove()
		if by == "ADD" {
			heir := named(n.Pod("heir"), "web").On("net0")
			n.OK(n.Call("ADD", config(0), heir))
			heir.Remove()
		}
		if by != "reaper" {
			n.OK(n.Exec(gcNow()))
		}
		n.AwaitClean()
		var order []string
		for _, call := range only(n.TakeCalls(), "noop-a", "DEL")[:4] {
			order = append(order, call.IfName)
		}
		n.Equal("net3 net2 net1 net0", strings.Join(order, " "))
	})
}

func TestHangingNetworkHoldsUpNoOther(t *testing.T) {
	each(t, map[string]bool{"the reaper": true, "gc": false}, func(n *Node, reaper bool) {
		options := keys{"orphanGrace": "0s", "timeout": "1h", "reaper": reaper}
		hanging := make(chan struct{}, 16)
		n.On("noop-a", "DEL", func(fault.Call) Fault { hanging <- struct{}{}; return hangs })
		pod := n.Pod("web")
		n.OK(n.Call("ADD", with(entry(options, bridge), keys{"name": "other"}), pod))
		n.OK(n.Call("ADD", entry(options, noopA), pod.On("net1")))
		for _, dead := range pods(n, "dead", 16) {
			n.OK(n.Call("ADD", entry(options, noopA), dead))
			dead.Remove()
		}
		for i := 0; reaper && i < 4; i++ {
			node.Receive(n, hanging)
		}
		if pod.Remove(); !reaper {
			n.Start(gcNow())
		}
		n.Await("the other network's pod is reaped", func() bool { return len(node.Leases()) == 0 })
	})
}

func TestMaxHoldEndsByTheClock(t *testing.T) {
	node.Run(t, func(n *Node) {
		n.Inject("noop-a", "DEL", hangs)
		for _, dead := range pods(n, "dead", 10) {
			n.OK(n.Call("ADD", entry(keys{"orphanGrace": "0s", "timeout": "1h", "maxHold": "3s"}, masqBridge, noopA), dead))
			dead.Remove()
		}
		n.Await("every pin has gone", func() bool { return len(node.Pins()) == 0 })
		n.Len(n.List("--state", "stuck"), 10)
		n.Empty(node.Leases())
		n.Empty(node.Rules())
	})
}

func TestFailedTeardownFreesTheLinksOfOtherNetworks(t *testing.T) {
	each(t, map[string]string{"beside us": "noop-a", "within Multus": "multus"}, func(n *Node, plugin string) {
		n.Spy("multus")
		pod := n.Pod("web")
		n.OK(n.Call("ADD", entry(noReaper, `{"type":"`+plugin+`"}`), pod))
		n.Sh("ip link add held type veth peer name net1 netns web")
		pod.Remove()
		n.Inject(plugin, "DEL", broken)
		n.Fails(n.Exec(gcNow()))
		n.NotContains(n.Sh("ip link"), "held")
	})
}
