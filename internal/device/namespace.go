// Package device does to a pod's links what the kernel would have done without
// our pin, and brings a host device home. It is the only code that changes a
// link itself.
package device

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"cni-ledger/state/pin"
)

// A Namespace is a pod's network namespace, open for netlink.
type Namespace struct {
	netns   *pin.Namespace
	netlink *netlink.Handle
}

// Enter opens netlink in netns, which must stay open until Close.
func Enter(netns *pin.Namespace) (*Namespace, error) {
	n := &Namespace{netns: netns}
	err := netns.Do(func() (err error) {
		n.netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("open netlink in the namespace: %w", err)
	}
	return n, nil
}

// Close closes the netlink socket.
func (n *Namespace) Close() { n.netlink.Close() }

// A Link is what identifies a link to the guard.
type Link struct {
	Index     int
	Name, MAC string
	Up        bool
	// Tap is set for the link of a virtual machine, which keeps its addresses to itself.
	Tap       bool
	Addresses []netip.Addr
}

// LinksOf lists a namespace's links, with their addresses.
func LinksOf(netns *pin.Namespace) (found []Link, err error) {
	n, err := Enter(netns)
	if err != nil {
		return nil, err
	}
	defer n.Close()
	links, err := dump(n.netlink.LinkList)
	if err != nil {
		return nil, err
	}
	addresses, err := dump(func() ([]netlink.Addr, error) { return n.netlink.AddrList(nil, netlink.FAMILY_ALL) })
	for _, link := range links {
		attrs := link.Attrs()
		l := Link{Index: attrs.Index, Name: attrs.Name, MAC: attrs.HardwareAddr.String(), Up: attrs.RawFlags&unix.IFF_UP != 0}
		l.Tap = slices.Contains([]string{"tuntap", "macvtap", "ipvtap"}, link.Type())
		for _, address := range addresses {
			if ip, valid := netip.AddrFromSlice(address.IP); valid && address.LinkIndex == attrs.Index {
				l.Addresses = append(l.Addresses, ip.Unmap())
			}
		}
		found = append(found, l)
	}
	return found, err
}

// dump repeats a listing that a change interrupted.
func dump[T any](list func() ([]T, error)) (items []T, err error) {
	for range 10 {
		if items, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}

func isLoopback(link netlink.Link) bool { return link.Attrs().RawFlags&unix.IFF_LOOPBACK != 0 }

// ignoreGone is for a link that a delegate may remove at the same time.
func ignoreGone(err error) error {
	if errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}

// Silence takes down each link that wanted accepts. Addresses stay, as a DEL
// reads them to find its rules.
func (n *Namespace) Silence(wanted func(name string) bool) error {
	links, err := dump(n.netlink.LinkList)
	for _, link := range links {
		if name := link.Attrs().Name; link.Attrs().RawFlags&unix.IFF_UP != 0 && !isLoopback(link) && wanted(name) {
			// Without IPv6 there is no such file.
			_ = n.netns.Do(func() error {
				return os.WriteFile("/proc/sys/net/ipv6/conf/"+name+"/keep_addr_on_down", []byte("1"), 0)
			})
			err = errors.Join(err, ignoreGone(n.netlink.LinkSetDown(link)))
		}
	}
	return err
}
