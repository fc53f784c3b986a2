package device

import (
	"errors"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"cni-ledger/state/pin"
)

// PeerNamespaces returns our IDs for the namespaces that the host's links lead
// into, each with such a link. The uplink of a node that is a container leads out, and is left out.
func PeerNamespaces() (map[int]string, error) {
	links, linksErr := dump(netlink.LinkList)
	routes, err := dump(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_ALL) })
	routes = slices.DeleteFunc(routes, func(route netlink.Route) bool { return route.Dst != nil && !route.Dst.IP.IsUnspecified() })
	peers := map[int]string{}
	for _, link := range links {
		attrs := link.Attrs()
		if attrs.NetNsID >= 0 && !slices.ContainsFunc(routes, func(route netlink.Route) bool { return route.LinkIndex == attrs.Index }) {
			peers[attrs.NetNsID] = attrs.Name
		}
	}
	return peers, errors.Join(linksErr, err)
}

// PeerID returns our ID for a namespace, or -1.
func PeerID(netns *pin.Namespace) int {
	file, err := unix.Open(netns.Path(), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1
	}
	defer unix.Close(file)
	id, err := netlink.GetNetNsIdByFd(file)
	if err != nil {
		return -1
	}
	return id
}
