package conformance

import (
	"fmt"
	"os"
	"testing"

	"cni-ledger/conformance/node"
)

// TestHostRouteOfADeadPodGivesWay is about ptp, which takes a route that exists for its own.
func TestHostRouteOfADeadPodGivesWay(t *testing.T) {
	type wipe struct {
		dir  string
		dead int
	}
	each(t, map[string]wipe{
		"with a record":        {leaseDir, 1},
		"with only a pin":      {"/var/lib/cni", 1},
		"with several records": {leaseDir, 3},
		"with several pins":    {"/var/lib/cni", 3},
	}, func(n *Node, c wipe) {
		config := entry(noReaper, `{"type":"ptp",`+ipam+`}`)
		for i := range c.dead {
			pod := n.Pod(fmt.Sprint("dead", i))
			n.OK(n.Call("ADD", config, pod))
			pod.Remove()
		}
		n.NoError(os.RemoveAll(c.dir))

		hostLinks := map[Pod]string{}
		allRouted := func() {
			for pod, link := range hostLinks {
				n.Contains(n.Sh("ip route show %s", pod.Address()), "dev "+link)
				n.Alive(pod)
			}
		}
		for i := range c.dead {
			pod := n.Pod(fmt.Sprint("next", i))
			result := n.OK(n.Call("ADD", config, pod))
			hostLinks[pod] = decode[struct{ Interfaces []struct{ Name string } }](result.Stdout).Interfaces[0].Name
			allRouted()
		}
		n.OK(n.Exec(gcNow()))
		allRouted()

		for pod := range hostLinks {
			n.OK(n.Call("DEL", config, pod))
		}
		n.Clean()
	})
}

func TestRoutingRuleRepeatsNoAdd(t *testing.T) {
	node.Run(t, func(n *Node) {
		n.Sh("ip route add default dev lo table 52; ip rule add pref 5270 lookup 52")
		n.OK(n.Call("ADD", entry(noReaper, `{"type":"ptp",`+ipam+`}`), n.Pod("web")))
		n.Equal([]string{"ptp ADD", "host-local ADD"}, n.Took())
	})
}
