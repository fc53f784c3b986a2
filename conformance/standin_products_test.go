package conformance

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cni-ledger/conformance/node"
)

// A product is a network plugin that is not among the reference plugins. A test of one has a single body,
// which `make test` runs with the stand-in and `make plugins` with the real thing.
type product struct {
	name string
	// plugin is its entry in a conflist.
	plugin  string
	standIn func(*Node) backend
}

// A backend is what stands behind a product on a node. Each function may be nil.
type backend struct {
	// holders lists the container of each address, unless host-local keeps them in its usual place.
	holders func() []string
	// ports lists the netns path of each port of the switch.
	ports func() []string
	// schedule tells the API server of a pod.
	schedule func(namespace, name string)
	// refuseToken begins or ends an outage.
	refuseToken func(refused bool)
	// offload lets the switch take vf0 as a deviceID.
	offload func()
	// boot starts the daemons again.
	boot func()
}

const (
	calicoSettings = `"type":"calico","datastore_type":"kubernetes","log_level":"error",` +
		`"policy":{"type":"k8s"},"kubernetes":{"kubeconfig":"` + calicoKubeconfig + `"}`
	calicoKubeconfig = node.Scratch + "/calico-kubeconfig"
)

var (
	calico  = product{"Calico", `{` + calicoSettings + `,"ipam":{"type":"calico-ipam"}}`, calicoStandIn}
	canal   = product{"Canal", `{` + calicoSettings + `,"ipam":{"type":"host-local","subnet":"usePodCidr"}}`, calicoStandIn}
	flannel = product{"flannel", `{"type":"flannel"}`, flannelStandIn}
	ovs     = product{"ovs-cni", `{"type":"ovs","bridge":"br0",` + ipam + `}`, ovsStandIn}
)

// under runs body in every way, on nodes that have the product.
func under(t *testing.T, p product, body func(s *site)) {
	t.Run(p.name, func(t *testing.T) {
		p.need(t)
		onSites(t, everyWay, func(s *site) {
			s.backend = p.start(s.Node)
			body(s)
		})
	})
}

// provideStandIn installs a script of testdata/standins as a plugin.
func provideStandIn(n *Node, name, script string) {
	if !present(node.Scratch + "/reference") {
		n.NoError(os.Symlink(n.Plugins, node.Scratch+"/reference"))
	}
	path, err := filepath.Abs("testdata/standins/" + script)
	n.NoError(err)
	n.Provide(name, path)
}

func calicoStandIn(n *Node) backend {
	provideStandIn(n, "calico", "calico")
	provideStandIn(n, "calico-ipam", "calico-ipam")
	return backend{
		holders: func() []string { return firstLines("/var/lib/datastore/*/10.*") },
		refuseToken: func(refused bool) {
			if refused {
				n.Write("/run/token-refused", "")
			} else {
				n.NoError(os.Remove("/run/token-refused"))
			}
		},
	}
}

func flannelStandIn(n *Node) backend {
	provideStandIn(n, "flannel", "flannel")
	return leaseSubnet(n)
}

// leaseSubnet does the part of flannel's daemon. It leaves masquerading to the plugin.
func leaseSubnet(n *Node) backend {
	n.Write("/run/flannel/subnet.env",
		"FLANNEL_NETWORK=10.88.0.0/16\nFLANNEL_SUBNET=10.88.0.1/24\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=false\n")
	return backend{}
}

func ovsStandIn(n *Node) backend {
	provideStandIn(n, "ovs", "ovs")
	forget := func() { n.NoError(os.RemoveAll("/run/ports")) }
	return backend{ports: func() []string { return firstLines("/run/ports/*") }, boot: forget}
}

func firstLines(pattern string) (lines []string) {
	for _, path := range node.Glob(pattern) {
		if content, err := os.ReadFile(path); err == nil {
			line, _, _ := strings.Cut(string(content), "\n")
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	return lines
}
