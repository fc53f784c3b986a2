package liveness

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"cni-ledger/internal/claims"
	"cni-ledger/internal/node"
	"cni-ledger/state"
)

// A Snapshot is a reading of the whole node, by which pods with no record can be judged too.
type Snapshot struct {
	// Booted is the node's BootMark.
	Now, Booted time.Time
	Namespaces  []node.Namespace
	Entries     []Cached
	Records     []Recorded
	// Leases are the leftovers that say whose an address is.
	Leases []Leftover
	// Busy are the containers that a plugin is working on.
	Busy map[string]bool
}

// A Cached is an entry, and what NamespaceOf said of it.
type Cached struct {
	*node.Entry
	Inode uint64
	Err   error
}

// A Recorded is a record, with its ledger and what PodMayLive and Rebooted said of it.
type Recorded struct {
	*state.Record
	Store             state.Store
	MayLive, Rebooted bool
}

// A container is what a snapshot says about one ID. A DEL goes by that ID, so
// one sign of life spares all that it has.
type container struct {
	pod string
	// alive: it has a namespace, an address in use, or a plugin at work.
	alive bool
	// unplaced: an entry of it has no namespace that can be looked for.
	unplaced bool
	// waits: the ledger owes it a DEL that waits for a live pod.
	waits bool
	// added is the time of its newest lease, entry or record.
	added time.Time
	// ofThisBoot: one of those may be of this boot.
	ofThisBoot bool
	// gone is the path of a namespace that it had.
	gone string
	// reachable are the networks on which an entry or a record can still send its DEL.
	reachable []string
	networks  map[netip.Addr]string
}

// Containers are the conclusions from a snapshot.
type Containers struct {
	*Snapshot
	byID map[string]*container
	ids  []string
	// inUse has the addresses and MACs on links, and those that live entries and records give.
	inUse map[string]bool
	// unexplained is a named namespace that could be the pod of a lease with no entry,
	// nameless one that could be any pod of this boot, and uncached one that has no entry.
	unexplained, nameless, uncached string
}

// Conclude says which of a snapshot's containers may be alive.
func Conclude(s *Snapshot) *Containers {
	all := &Containers{Snapshot: s, byID: map[string]*container{}, inUse: map[string]bool{}}
	all.readLinks(all.readAttachments())
	all.followAddresses()
	all.ids = slices.Sorted(maps.Keys(all.byID))
	return all
}

// Uses reports whether the container is alive, and the address in use.
func (all *Containers) Uses(id string, address netip.Addr) bool {
	return all.get(id).alive && all.inUse[address.String()]
}

func (all *Containers) get(id string) *container {
	if c := all.byID[id]; c != nil {
		return c
	}
	return &container{alive: all.Busy[id], networks: map[netip.Addr]string{}}
}

func (all *Containers) add(set claims.Set, added time.Time, alive bool) *container {
	c := all.get(set.ContainerID)
	if set.ContainerID != "" {
		all.byID[set.ContainerID] = c
	}
	c.pod, c.alive = cmp.Or(c.pod, set.Pod), c.alive || alive
	if added.After(c.added) {
		c.added = added
	}
	for _, address := range set.Addresses {
		c.networks[address] = set.Network
	}
	return c
}

// readAttachments returns the namespaces that an entry or a record explains.
func (all *Containers) readAttachments() (explained map[uint64]bool) {
	explained = map[uint64]bool{}
	for _, e := range all.Entries {
		c := all.add(e.Set, e.Written, e.Inode != 0)
		c.unplaced = c.unplaced || e.Netns == "" || e.Err != nil
		c.gone, c.reachable = cmp.Or(c.gone, e.Netns), append(c.reachable, e.Network)
		ofThisBoot := !earlierBoot(e.Changed, all.Booted)
		c.ofThisBoot = c.ofThisBoot || ofThisBoot
		// A pod has its loopback before its network, and paths get reused.
		explained[e.Inode] = explained[e.Inode] || e.IfName != "lo" && ofThisBoot
	}
	for _, rec := range all.Records {
		c := all.add(claims.Of(rec.Record), rec.Created, rec.MayLive)
		c.waits, c.ofThisBoot = c.waits || rec.WaitsForPod(), c.ofThisBoot || !rec.Rebooted
		c.gone, c.reachable = cmp.Or(c.gone, rec.Netns.Path), append(c.reachable, rec.Network)
		explained[rec.Netns.ID.Inode] = explained[rec.Netns.ID.Inode] || rec.MayLive
	}
	for _, lease := range all.Leases {
		c := all.add(lease.Set, lease.Written, false)
		c.ofThisBoot = c.ofThisBoot || !earlierBoot(lease.Changed, all.Booted)
	}
	return explained
}

// inService reports whether a namespace is that of another systemd service than ours, as with PrivateNetwork.
func inService(theirs, ours string) bool {
	return strings.HasSuffix(strings.TrimSpace(theirs), ".service") && ours != "" && theirs != ours
}

func (all *Containers) readLinks(explained map[uint64]bool) {
	cachedMACs, ownCgroup := map[string]bool{}, ""
	for _, e := range all.Entries {
		for _, mac := range e.MACs {
			cachedMACs[mac] = true
		}
	}
	if i := slices.IndexFunc(all.Namespaces, func(n node.Namespace) bool { return n.Host }); i >= 0 {
		ownCgroup = all.Namespaces[i].Cgroup
	}
	for _, n := range all.Namespaces {
		known := n.Host || inService(n.Cgroup, ownCgroup) || explained[n.ID.Inode]
		var addressed, hasGuest, cached bool
		for _, link := range n.Links {
			// A device takes its MAC home, or to the next pod.
			all.inUse[link.MAC] = all.inUse[link.MAC] || !known
			hasGuest, cached = hasGuest || link.Tap, cached || cachedMACs[link.MAC]
			for _, address := range link.Addresses {
				all.inUse[address.String()], addressed = true, addressed || address.IsGlobalUnicast()
			}
		}
		if known || cached {
			continue
		}
		all.uncached = n.Path
		switch {
		case addressed && !hasGuest:
		case n.Named:
			all.unexplained = n.Path
		default:
			all.nameless = n.Path
		}
	}
	for _, e := range all.Entries {
		c := all.get(e.ContainerID)
		c.alive = c.alive || slices.ContainsFunc(e.MACs, func(mac string) bool { return all.inUse[mac] })
	}
}

// followAddresses takes a container for alive if its address is in use, and the other way round.
func (all *Containers) followAddresses() {
	// An address that a live container is known to have says nothing of another that once had it.
	owned := map[netip.Addr]bool{}
	for _, c := range all.byID {
		for address := range c.networks {
			owned[address] = owned[address] || c.alive
		}
	}
	for _, c := range all.byID {
		for address := range c.networks {
			c.alive = c.alive || all.inUse[address.String()] && !owned[address]
		}
	}
	for _, c := range all.byID {
		for address := range c.networks {
			all.inUse[address.String()] = all.inUse[address.String()] || c.alive || c.unplaced
		}
	}
}
