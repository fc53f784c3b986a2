package audit

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"cni-ledger/internal/claims"
	"cni-ledger/internal/device"
	"cni-ledger/internal/liveness"
)

// A container is what the evidence says about one ID. A DEL goes by that ID, so
// one sign of life spares all that it has.
type container struct {
	pod string
	// alive: it has a namespace, an address in use, or a plugin at work.
	alive bool
	// unplaced: an entry of it does not say where its namespace was.
	unplaced bool
	// added is the time of its newest lease, entry or record.
	added time.Time
	// gone is the path of a namespace that it had.
	gone string
	// reachable are the networks on which an entry or a record can still send its DEL.
	reachable []string
	networks  map[netip.Addr]string
}

// A judge draws conclusions from evidence, and never looks at the node.
type judge struct {
	*evidence
	minAge     time.Duration
	containers map[string]*container
	ids        []string
	// inUse has the addresses and MACs on links, and those that live entries and records give.
	inUse map[string]bool
	// unexplained is a named namespace that could be the pod of a lease with no entry,
	// nameless one that could be any pod of this boot, and uncached one that has no entry.
	unexplained, nameless, uncached string
	young                           int
}

func newJudge(e *evidence, minAge time.Duration) *judge {
	j := &judge{evidence: e, minAge: minAge, containers: map[string]*container{}, inUse: map[string]bool{}}
	explained := j.readAttachments()
	j.readLinks(explained)
	j.followAddresses()
	j.ids = slices.Sorted(maps.Keys(j.containers))
	return j
}

func (j *judge) container(id string) *container {
	if j.containers[id] == nil || id == "" {
		j.containers[id] = &container{alive: j.busy[id], networks: map[netip.Addr]string{}}
	}
	return j.containers[id]
}

func (j *judge) note(set claims.Set, added time.Time, alive bool) *container {
	c := j.container(set.ContainerID)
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
func (j *judge) readAttachments() (explained map[uint64]bool) {
	explained = map[uint64]bool{}
	booted := liveness.BootTime()
	for _, entry := range j.entries {
		c := j.note(entry.Set, entry.Written, entry.inode != 0)
		c.unplaced, c.gone, c.reachable = c.unplaced || entry.Netns == "", cmp.Or(c.gone, entry.Netns), append(c.reachable, entry.Network)
		// A pod has its loopback before its network, and paths get reused.
		explained[entry.inode] = explained[entry.inode] || entry.IfName != "lo" && entry.Written.After(booted)
	}
	for _, rec := range j.records {
		c := j.note(claims.Of(rec.Record), rec.Created, rec.mayLive)
		c.gone, c.reachable = cmp.Or(c.gone, rec.Netns.Path), append(c.reachable, rec.Network)
		explained[rec.Netns.ID.Inode] = explained[rec.Netns.ID.Inode] || rec.mayLive
	}
	for _, lease := range j.leases {
		set := claims.Set{Addresses: []netip.Addr{lease.Address}}
		set.Network, set.ContainerID = lease.Network(), lease.ContainerID
		j.note(set, lease.Written, false)
	}
	delete(j.containers, "")
	return explained
}

func (j *judge) readLinks(explained map[uint64]bool) {
	cachedMACs := map[string]bool{}
	for _, entry := range j.entries {
		for _, mac := range entry.MACs {
			cachedMACs[mac] = true
		}
	}
	for _, n := range j.namespaces {
		addressed, hasGuest := false, slices.ContainsFunc(n.links, func(link device.Link) bool { return link.Tap })
		for _, link := range n.links {
			// A device takes its MAC home, or to the next pod.
			j.inUse[link.MAC] = j.inUse[link.MAC] || !n.notPod && !explained[n.inode]
			for _, address := range link.Addresses {
				j.inUse[address.String()], addressed = true, addressed || address.IsGlobalUnicast()
			}
		}
		if n.notPod || explained[n.inode] || slices.ContainsFunc(n.links, func(link device.Link) bool { return cachedMACs[link.MAC] }) {
			continue
		}
		switch j.uncached = n.path; {
		case addressed && !hasGuest:
		case n.named:
			j.unexplained = n.path
		default:
			j.nameless = n.path
		}
	}
	for _, entry := range j.entries {
		c := j.container(entry.ContainerID)
		c.alive = c.alive || slices.ContainsFunc(entry.MACs, func(mac string) bool { return j.inUse[mac] })
	}
}

// followAddresses takes a container for alive if its address is in use, and the other way round.
func (j *judge) followAddresses() {
	// An address that a live container is known to have says nothing of another that once had it.
	owned := map[netip.Addr]bool{}
	for _, c := range j.containers {
		for address := range c.networks {
			owned[address] = owned[address] || c.alive
		}
	}
	for _, c := range j.containers {
		for address := range c.networks {
			c.alive = c.alive || j.inUse[address.String()] && !owned[address]
		}
	}
	for _, c := range j.containers {
		for address := range c.networks {
			j.inUse[address.String()] = j.inUse[address.String()] || c.alive || c.unplaced
		}
	}
}

// spares reports whether something of the container, with these addresses and this age, may be live.
func (j *judge) spares(c *container, addresses []netip.Addr, written time.Time) bool {
	if c.alive || c.unplaced || slices.ContainsFunc(addresses, func(address netip.Addr) bool { return j.inUse[address.String()] }) {
		return true
	}
	isYoung := func(at time.Time) bool { return !at.IsZero() && j.now.Sub(at) < j.minAge }
	if isYoung(c.added) || isYoung(written) {
		j.young++
		return true
	}
	return false
}
