package device

import (
	"fmt"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"cni-ledger/state/pin"
)

// PeerNamespaces returns the IDs that our network namespace has for others. The
// kernel makes one when a link leads or moves there, and keeps it while that namespace exists.
func PeerNamespaces() (map[int]bool, error) {
	family := nl.NewRtGenMsg()
	replies, err := dump(func() ([][]byte, error) {
		request := nl.NewNetlinkRequest(unix.RTM_GETNSID, unix.NLM_F_DUMP)
		request.AddData(family)
		return request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWNSID)
	})
	if err != nil {
		return nil, fmt.Errorf("list the host's peer namespaces: %w", err)
	}
	ids := map[int]bool{}
	for _, reply := range replies {
		attributes, _ := nl.ParseRouteAttr(reply[family.Len():])
		for _, attribute := range attributes {
			if attribute.Attr.Type == unix.NETNSA_NSID {
				ids[int(int32(nl.NativeEndian().Uint32(attribute.Value)))] = true
			}
		}
	}
	return ids, nil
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
