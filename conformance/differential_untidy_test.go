package conformance

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"

	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The ways to hold a namespace whose name is deleted.
const (
	byMount = "by another mount"
	// The link in /proc/PID/fd reads "/" for the first of these, and "net:[inode]" for the second.
	byNameDescriptor = "by a descriptor of its name"
	byProcDescriptor = "by a descriptor from /proc"
)

// untidy turns a history into one of a node on which others than the runtime are at work.
// It has a random stream of its own, and only replaces events, so the history costs no more.
func untidy(h history, seed uint64) history {
	random := rand.New(rand.NewPCG(seed, 12))
	ptp, nftables, contained := random.IntN(3) == 0, random.IntN(3) == 0, random.IntN(2) == 0
	bypassing := random.IntN(4) == 0
	for i := range h.networks {
		network := &h.networks[i]
		if ptp && network.name == "pool" {
			network.name = "ptp"
			network.plugins[0] = with(network.plugins[0], keys{"type": "ptp", "bridge": nil, "isGateway": nil})
		}
		if at := slices.Index(network.plugins, portmap); nftables && at >= 0 {
			network.plugins[at] = with(portmap, keys{"backend": "nftables"})
		}
	}
	// With no reaper, nothing makes way for a pod that bypasses the ledger.
	if h.uses("ptp") && !bypassing && !h.includes("flip") && random.IntN(3) > 0 {
		h.options = noReaper
	}
	wipes := 2
	if h.uses("ptp") {
		wipes = 10 // There a dead pod's link keeps the route to its address.
	}
	for i := range h.events {
		e := &h.events[i]
		network := h.networks[e.network]
		switch chance := random.IntN(100); {
		case i == 0:
		case chance < 6:
			e.replace("hold", pick(random, byMount, byMount, byNameDescriptor, byProcDescriptor))
		case chance < 10:
			e.replace("move", "")
		case chance < 10+wipes && network.has("host-local"):
			e.replace("wipe", pick(random, noDel, noDel, emptyNamespace))
		}
		switch {
		case e.kind == "start":
			e.ifName = pick(random, "", "", "", "net1")
			e.bypasses = bypassing && random.IntN(3) == 0
		case e.kind == "reboot" && contained:
			e.kind = "restart"
		case e.outage[0] == "bridge" && network.has("ptp"):
			e.outage[0] = "ptp"
		}
	}
	return h
}

func (e *event) replace(kind, how string) {
	*e = event{kind: kind, how: how, network: e.network, pod: e.pod}
}

// unname lets go of the namespace in whichever way the sandbox has it.
func (s *sandbox) unname() {
	if s.descriptor == nil {
		s.Remove()
		return
	}
	_ = s.descriptor.Close()
	s.descriptor = nil
}

// newName returns a path that no namespace has had.
func (p *player) newName() string {
	p.names++
	return fmt.Sprint("/run/netns/other", p.names)
}

// hold leaves a pod's namespace to a holder of which the runtime knows nothing.
func (p *player) hold(s *sandbox, how string) {
	var descriptor *os.File
	var path string
	var err error
	switch {
	case s.descriptor != nil:
		return // The kernel will not mount it again from a name that has gone.
	case how == byMount:
		path = p.newName()
		p.n.Write(path, "")
		err = unix.Mount(s.Netns, path, "", unix.MS_BIND, "")
	case how == byNameDescriptor:
		descriptor, err = os.Open(s.Netns)
	default:
		p.n.In(s.Pod, func() { descriptor, err = os.Open("/proc/thread-self/ns/net") })
	}
	p.n.NoError(err)
	if descriptor != nil {
		path = fmt.Sprint("/proc/self/fd/", descriptor.Fd())
	}
	s.unname()
	s.Netns, s.descriptor = path, descriptor
}

// move takes a pod's link to a new namespace, and deletes the old one with no DEL.
func (p *player) move(s *sandbox) {
	home := p.n.PodAt(s.ID, p.newName())
	target, err := ns.GetNS(home.Netns)
	p.n.NoError(err)
	defer target.Close()
	var addresses []netlink.Addr
	var routes []netlink.Route
	p.n.NoError(s.withLink(func(link netlink.Link) (err error) {
		if addresses, err = netlink.AddrList(link, netlink.FAMILY_V4); err != nil {
			return err
		}
		if routes, err = netlink.RouteList(link, netlink.FAMILY_V4); err != nil {
			return err
		}
		return netlink.LinkSetNsFd(link, int(target.Fd()))
	}))
	old := *s
	s.Netns, s.descriptor, s.moved = home.Netns, nil, true
	p.n.NoError(s.withLink(func(link netlink.Link) error { return configure(link, addresses, routes) }))
	old.unname()
}

func (s *sandbox) withLink(do func(netlink.Link) error) error {
	return ns.WithNetNSPath(s.Netns, func(ns.NetNS) error {
		link, err := netlink.LinkByName(s.IfName)
		if err != nil {
			return err
		}
		return do(link)
	})
}

// configure gives a link back what it has lost by moving.
func configure(link netlink.Link, addresses []netlink.Addr, routes []netlink.Route) error {
	if err := netlink.LinkSetUp(link); err != nil {
		return err
	}
	for _, address := range addresses {
		// ptp has replaced the route that comes with an address.
		bare := &netlink.Addr{IPNet: address.IPNet, Flags: unix.IFA_F_NOPREFIXROUTE}
		if err := netlink.AddrAdd(link, bare); err != nil {
			return err
		}
	}
	// The route to a gateway must come before those through it.
	slices.SortStableFunc(routes, func(a, b netlink.Route) int { return len(a.Gw) - len(b.Gw) })
	for _, route := range routes {
		route.LinkIndex, route.Flags = link.Attrs().Index, 0
		if err := netlink.RouteAdd(&route); err != nil {
			return err
		}
	}
	return nil
}

// hasHostRoute reports whether the node routes the pod's address to the far end of its link.
func (s *sandbox) hasHostRoute() bool {
	var farEnd int
	_ = s.withLink(func(link netlink.Link) error {
		farEnd = link.Attrs().ParentIndex
		return nil
	})
	routes, _ := netlink.RouteList(nil, netlink.FAMILY_V4)
	return slices.ContainsFunc(routes, func(route netlink.Route) bool {
		return route.LinkIndex == farEnd && route.Dst.String() == s.Address()+"/32"
	})
}

// wipe deletes a network's leases, as an operator does whose pool is full. Its pods
// go first: each node would hand out the address of a different one a second time.
func (c *comparison) wipe(network historyNetwork, how string) {
	for _, s := range c.sandboxes {
		if s.named && s.network.name == network.name {
			c.stop(s, how)
		}
	}
	defer c.holdReaper()()
	c.n.NoError(os.RemoveAll("/var/lib/cni/networks/" + network.name))
	c.n.NoError(os.RemoveAll("/run/networks/" + network.name))
}

// awaitNo waits until dead pods have no such links, which the kernel has destroyed at once on the plain node.
func (c *comparison) awaitNo(links func() []string) {
	if c.options["reaper"] == false {
		c.gc()
	}
	c.eventually(func() string { return strings.Join(links(), ", ") })
}
