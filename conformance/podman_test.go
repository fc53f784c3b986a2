package conformance

import (
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"

	"cni-ledger/conformance/node"
)

const dualBridge = `{"type":"bridge","bridge":"cni0","isGateway":true,"ipam":{"type":"host-local",` +
	`"ranges":[[{"subnet":"10.88.0.0/24"}],[{"subnet":"fd00:88::/64"}]]}}`

// podmanRun makes the calls of `podman run -p 8080:80` with static addresses, on the network in podsFile.
func podmanRun(n *Node, pod Pod, addresses ...string) (stop func(), err error) {
	list, err := libcni.NetworkConfFromFile(podsFile)
	n.NoError(err)
	pod.Args = "IgnoreUnknown=1;K8S_POD_NAME=" + pod.ID
	call := runtimeConf(pod)
	if len(addresses) == 1 {
		call.Args = append(call.Args, [2]string{"IP", addresses[0]})
	} else {
		call.CapabilityArgs["ips"] = addresses
	}
	if !list.Plugins[0].Network.Capabilities["ips"] {
		list.Plugins[0], err = libcni.InjectConf(list.Plugins[0], keys{"capabilities": keys{"ips": true}})
		n.NoError(err)
	}
	cni := libcni.NewCNIConfig(n.CNIPath, nil)
	_, err = cni.AddNetworkList(n.T.Context(), list, call)
	return func() {
		// Its DEL goes by the cache, which has the config as the file had it.
		cached, err := libcni.NetworkConfFromBytes(list.Bytes)
		n.NoError(err)
		n.NoError(cni.DelNetworkList(n.T.Context(), cached, call))
	}, err
}

func TestPodmanWithStaticAddresses(t *testing.T) {
	type run struct {
		addresses string
		ports     bool
	}
	each(t, map[string]run{
		"one address":               {"10.88.0.50", true},
		"two addresses":             {"10.88.0.50 fd00:88::50", true},
		"two addresses and no port": {"10.88.0.50 fd00:88::50", false},
	}, func(n *Node, c run) {
		plugins := []string{dualBridge}
		if c.ports {
			plugins = append(plugins, portmap)
		}
		network(n, plugins...)
		for records, way := range []string{"plain", "wrapped"} {
			pod := n.Pod(way)
			stop, err := podmanRun(n, pod, strings.Fields(c.addresses)...)
			n.NoError(err, way)
			n.Len(node.Records(), records)
			for address := range strings.FieldsSeq(c.addresses) {
				n.Contains(node.Leases(), address, way)
			}
			n.Alive(pod)
			if c.ports {
				n.Reach(pod, "10.88.0.1:8080")
			}
			stop()
			n.Clean()
			// The next pod has the address with another MAC.
			n.Sh("ip neighbour flush dev cni0")
			n.OK(n.CLI("wrap", "-w", podsFile))
		}
	})
}

func TestPodmanOnAnEntryWithoutIPs(t *testing.T) {
	node.Run(t, func(n *Node) {
		network(n, ledger(nil, bridge, portmap))
		stop, err := podmanRun(n, n.Pod("web"), "10.88.0.50")
		n.ErrorContains(err, `add "ips": true`)
		stop()
		n.Clean()
	})
}

func TestSandboxGetsNoAddressThatNoPluginAskedFor(t *testing.T) {
	node.Run(t, func(n *Node) {
		network(n, bridge, portmap)
		n.OK(n.CLI("wrap", "-w", podsFile))
		pod := named(n.Pod("web"), "web")
		n.OK(n.Exec(n.CNITool("add", "pods", pod, "CNI_ARGS="+pod.Args, `CAP_ARGS={"ips":["10.88.0.50"]}`)))
		n.Equal("10.88.0.2", pod.Address())
	})
}
