// Package device does to a pod's links what the kernel would have done without
// our pin, and returns a host device. It is the only code that changes a
// link itself.
package device

import (
	"errors"
	"os"

	"cni-ledger/internal/node/kernel"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A Namespace is a pod's network namespace, open for netlink.
type Namespace struct {
	netns   *kernel.Namespace
	netlink *netlink.Handle
}

// Enter opens netlink in netns, which must stay open until Close.
func Enter(netns *kernel.Namespace) (*Namespace, error) {
	handle, err := kernel.Netlink(netns)
	return &Namespace{netns, handle}, err
}

// Close closes the netlink socket.
func (n *Namespace) Close() { n.netlink.Close() }

func isLoopback(link netlink.Link) bool { return link.Attrs().RawFlags&unix.IFF_LOOPBACK != 0 }

// ignoreGone is for a link that a delegate may remove at the same time.
func ignoreGone(err error) error {
	if errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}

// SetLinksDown takes down each link that wanted accepts. Addresses stay, as a DEL
// reads them to find its rules.
func (n *Namespace) SetLinksDown(wanted func(index int, name string) bool) error {
	links, err := kernel.Dump(n.netlink.LinkList)
	for _, link := range links {
		attrs := link.Attrs()
		if attrs.RawFlags&unix.IFF_UP != 0 && !isLoopback(link) && wanted(attrs.Index, attrs.Name) {
			// Without IPv6 there is no such file.
			_ = n.netns.Do(func() error {
				return os.WriteFile("/proc/sys/net/ipv6/conf/"+attrs.Name+"/keep_addr_on_down", []byte("1"), 0)
			})
			err = errors.Join(err, ignoreGone(n.netlink.LinkSetDown(link)))
		}
	}
	return err
}
