package conformance

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"

	"cni-ledger/conformance/fault"
	"cni-ledger/conformance/node"
)

// A site is a node whose runtime runs the plain chain, a wrapped one, or shims.
type site struct {
	*Node
	backend
	way     string
	options keys
}

var everyWay = []string{"plain", "wrapped", "shims"}

// onSites runs body on a node for each of the ways.
func onSites(t *testing.T, ways []string, body func(s *site)) {
	if !node.Inside() {
		t.Parallel()
	}
	for _, way := range ways {
		t.Run(way, func(t *testing.T) {
			node.Run(t, func(n *Node) { body(newSite(n, way)) })
		})
	}
}

func newSite(n *Node, way string) *site {
	t := n.T
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the ledger:\n%s", n.For(t).CLI("list").Stdout)
		}
	})
	s := &site{Node: n, way: way}
	n.OtherLeaks = s.backendLeaks
	return s
}

// eachOnSites runs body for each case, wrapped and through shims.
func eachOnSites[T any](t *testing.T, cases map[string]T, body func(s *site, c T)) {
	if !node.Inside() {
		t.Parallel()
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { onSites(t, ways, func(s *site) { body(s, c) }) })
	}
}

func (s *site) backendLeaks() (leaks []string) {
	if s.holders != nil {
		for _, holder := range s.holders() {
			leaks = append(leaks, "address: that of "+holder)
		}
	}
	if s.ports != nil {
		for _, path := range s.ports() {
			leaks = append(leaks, "port: that of "+path)
		}
	}
	return leaks
}

func (s *site) plain() bool { return s.way == "plain" }

// protect sets the ledger's options. Plugins that are provided later get no shim.
func (s *site) protect(options keys) {
	s.options = options
	if s.way == "shims" {
		s.UseShims(encode(options))
	}
}

// A cniNetwork is a conflist in the hands of a runtime, which calls it through libcni.
type cniNetwork struct {
	n    *Node
	list *libcni.NetworkConfigList
	path []string
}

// network writes a conflist that goes through the ledger in the site's way.
func (s *site) network(name string, plugins ...string) cniNetwork {
	if s.way == "wrapped" {
		plugins = []string{ledger(s.options, plugins...)}
	}
	return writeNetwork(s.Node, s.CNIPath, name, plugins...)
}

// bypass writes a conflist whose calls never reach the ledger.
func (s *site) bypass(name string, plugins ...string) cniNetwork {
	return writeNetwork(s.Node, []string{node.BinDir}, name, plugins...)
}

func writeNetwork(n *Node, path []string, name string, plugins ...string) cniNetwork {
	// Calico speaks no later version.
	text := conflist("1.0.0", name, plugins...)
	n.Write(node.ConfDir+"/10-"+name+".conflist", text)
	list, err := libcni.NetworkConfFromBytes([]byte(text))
	n.NoError(err)
	return cniNetwork{n, list, path}
}

func (c cniNetwork) add(pod Pod) error {
	_, err := libcni.NewCNIConfig(c.path, nil).AddNetworkList(c.n.T.Context(), c.list, runtimeConf(pod))
	return err
}

func (c cniNetwork) del(pod Pod) error { return c.delUntil(c.n.T.Context(), pod) }

// delUntil kills the plugin when ctx ends.
func (c cniNetwork) delUntil(ctx context.Context, pod Pod) error {
	return libcni.NewCNIConfig(c.path, nil).DelNetworkList(ctx, c.list, runtimeConf(pod))
}

func runtimeConf(pod Pod) *libcni.RuntimeConf {
	conf := &libcni.RuntimeConf{
		ContainerID: pod.ID, NetNS: pod.Netns, IfName: pod.IfName, CapabilityArgs: decode[keys](portMappings),
	}
	for pair := range strings.SplitSeq(pod.Args, ";") {
		if key, value, found := strings.Cut(pair, "="); found {
			conf.Args = append(conf.Args, [2]string{key, value})
		}
	}
	return conf
}

// sandbox makes a namespace for the Kubernetes pod of this name.
func (s *site) sandbox(id, name string) Pod {
	if s.schedule != nil {
		s.schedule("shop", name)
	}
	return named(s.Pod(id), name)
}

// addresses lists the container of each address that is taken, sorted.
func (s *site) addresses() []string {
	owners := firstLines("/var/lib/cni/networks/*/10.*")
	if s.holders != nil {
		owners = append(owners, s.holders()...)
	}
	slices.Sort(owners)
	return owners
}

// awaitOnly waits until the pod has the node's only record, pin and address.
func (s *site) awaitOnly(pod Pod) {
	s.T.Helper()
	s.Await("only "+pod.ID+" is left", func() bool { return len(node.Records()) == 1 && len(node.Pins()) == 1 })
	s.Equal([]string{pod.ID}, s.addresses())
}

func (s *site) serves(pod Pod) {
	s.T.Helper()
	s.NotEmpty(pod.Address(), "%s has lost its interface", pod.ID)
	s.Reach(pod, pod.Address()+":80")
}

func (s *site) reboot() {
	s.Reboot(false)
	if s.boot != nil {
		s.boot()
	}
}

// failDelsOf fails the plugin's DELs for one pod, until Heal.
func (s *site) failDelsOf(plugin string, pod Pod) {
	s.On(plugin, "DEL", func(call fault.Call) Fault {
		if call.ContainerID == pod.ID {
			return broken
		}
		return Fault{}
	})
}

// metric returns the sum of the samples whose line has the text.
func (s *site) metric(text string) (sum float64) {
	s.T.Helper()
	for line := range strings.Lines(s.OK(s.CLI("metrics")).Stdout) {
		if fields := strings.Fields(line); fields[0] != "#" && strings.Contains(line, text) {
			value, err := strconv.ParseFloat(fields[len(fields)-1], 64)
			s.NoError(err)
			sum += value
		}
	}
	return sum
}

// firstThen is a hook that gives the first call one fault, and all later ones another.
func firstThen(first, later Fault) node.Hook {
	taken := make(chan struct{}, 1)
	return func(fault.Call) Fault {
		select {
		case taken <- struct{}{}:
			return first
		default:
			return later
		}
	}
}
