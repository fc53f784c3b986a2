package claims

import (
	"cmp"
	"errors"
	"net/netip"
	"os"

	"github.com/containernetworking/plugins/pkg/ns"

	"cni-ledger/internal/device"
	"cni-ledger/internal/liveness"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// readNamespace lists the links of the first path that names a network
// namespace. The ID is zero if none does.
func readNamespace(paths ...string) (id pin.ID, links []device.Link, failure error) {
	for _, path := range paths {
		netns, err := pin.Open(path)
		if err != nil {
			// It counts as a failure only if the namespace is still there.
			if _, statErr := os.Stat(path); !absent(err) && statErr == nil && ns.IsNSorErr(path) == nil {
				failure = cmp.Or(failure, err)
			}
			continue
		}
		defer netns.Close()
		links, err = device.LinksOf(netns)
		return netns.ID, links, err
	}
	return pin.ID{}, nil, failure
}

// isOwn reports whether id is certainly the record's namespace.
func isOwn(rec *state.Record, id pin.ID) bool {
	return id == rec.Netns.ID && rec.Pinned() || rec.Netns.ID.Proves(id) && !liveness.Rebooted(rec)
}

// An assignment is an address on a link of a named or inhabited namespace.
type assignment struct {
	address netip.Addr
	netns   pin.ID
	path    string
}

// findAddresses looks for the addresses in every namespace but the host's.
func findAddresses(rec *state.Record, addresses []netip.Addr) (found []assignment, err error) {
	if len(addresses) == 0 {
		return nil, nil
	}
	paths, err := pin.Named(rec.Pin)
	// Twice, since the one thread that a census keeps for a namespace may exit while others stay.
	done := map[uint64]bool{pin.CurrentView().Net: true}
	for pass, again := 0, true; again && pass < 2; pass++ {
		witnesses, complete := new(pin.Census).Inhabited()
		if again = false; !complete {
			err = errors.Join(err, errors.New("the node's processes cannot all be seen"))
		}
		for inode, witness := range witnesses {
			paths[inode] = append(paths[inode], witness)
		}
		for inode, candidates := range paths {
			if done[inode] {
				continue
			}
			id, links, failure := readNamespace(candidates...)
			err, done[inode] = errors.Join(err, failure), id.Inode == inode
			if !done[inode] {
				again = again || witnesses[inode] != ""
				continue
			}
			for _, link := range links {
				for _, address := range common(link.Addresses, addresses) {
					found = append(found, assignment{address, id, candidates[0]})
				}
			}
		}
	}
	return found, err
}
