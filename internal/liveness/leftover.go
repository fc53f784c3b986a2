package liveness

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"cni-ledger/internal/claims"
	"cni-ledger/state"
)

// A Leftover is something on the node that a plugin or a runtime keeps for a container.
type Leftover struct {
	// Set is whose it is, as far as it says.
	claims.Set
	// CutID is set if the container ID may have been cut short.
	CutID bool
	// Candidates are for one that names no owner: the keys whose it could be.
	Candidates []state.Key
	// Written is its mtime and Changed its ctime, if it is a file.
	Written, Changed time.Time
	// Unreadable is set if it may well be whole.
	Unreadable bool
}

// A Finding is the verdict on a leftover.
type Finding struct {
	// Spared: it may be a live pod's. Young: that is only for its age.
	// Waits: it is not, but its DEL is held back for one, which is no leak.
	Spared, Young, Waits bool
	// Network, ContainerID, Pod and Since say more of its owner than the leftover may.
	Network, ContainerID, Pod string
	Since                     time.Time
	// Reason says why it is taken for dead, and Doubt why it must be kept even so.
	Reason, Doubt string
	// AwaitsDel is set while an entry or a record of its container can still reach it.
	AwaitsDel bool
}

// Judge says whether a leftover is a dead pod's. It spares whatever is younger than minAge.
func (all *Containers) Judge(l Leftover, minAge time.Duration) Finding {
	if l.Candidates != nil {
		return all.judgeOwnerless(l, minAge)
	}
	id, namesakeLives := all.wholeID(l)
	c := all.get(id)
	inUse := slices.ContainsFunc(l.Addresses, func(address netip.Addr) bool { return all.inUse[address.String()] })
	switch {
	case l.Unreadable:
	case namesakeLives || c.alive || c.unplaced || inUse:
		return Finding{Spared: true}
	case c.waits:
		return Finding{Spared: true, Waits: true}
	case all.isYoung(c.added, minAge) || all.isYoung(l.Written, minAge):
		return Finding{Spared: true, Young: true}
	}

	f := Finding{Network: l.Network, ContainerID: id, Pod: c.pod, Since: cmp.Or(l.Written, c.added)}
	if f.Network == "" && len(l.Addresses) > 0 {
		f.Network = c.networks[l.Addresses[0]]
	}
	f.AwaitsDel = slices.Contains(c.reachable, f.Network) || f.Network == "" && len(c.reachable) > 0
	f.Reason = "its namespace " + c.gone + " is gone"
	if len(c.reachable) == 0 {
		f.Reason = "no cache has its container, and no pod its address"
	}
	ofEarlierBoot := earlierBoot(l.Changed, all.Booted) || l.Changed.IsZero() && all.byID[id] != nil && !c.ofThisBoot
	const mayBeIt = " and shows no pod's address, so it may be this pod's"
	switch {
	case l.Unreadable:
		f.Doubt = mayBeLive
	case all.unexplained != "" && len(c.reachable) == 0:
		f.Doubt = "the namespace " + all.unexplained + " has no cache entry" + mayBeIt
	case all.nameless != "" && !ofEarlierBoot:
		f.Doubt = "the namespace in " + all.nameless + " has no name" + mayBeIt
	}
	return f
}

const mayBeLive = "it may be a live pod's"

func (all *Containers) isYoung(written time.Time, minAge time.Duration) bool {
	return !written.IsZero() && all.Now.Sub(written) < minAge
}

// wholeID takes an ID that was cut short for each that begins so.
func (all *Containers) wholeID(l Leftover) (id string, anyAlive bool) {
	id = l.ContainerID
	first, _ := slices.BinarySearch(all.ids, id)
	for _, whole := range all.ids[first:] {
		if !l.CutID || !strings.HasPrefix(whole, l.ContainerID) {
			break
		}
		id, anyAlive = whole, anyAlive || all.byID[whole].alive
	}
	return id, anyAlive
}

func (all *Containers) judgeOwnerless(l Leftover, minAge time.Duration) Finding {
	if all.isYoung(l.Written, minAge) {
		return Finding{Spared: true, Young: true} // It may be half written.
	}
	f := Finding{Since: l.Written}
	for _, key := range l.Candidates {
		if all.byID[key.ContainerID] != nil {
			f.Network, f.ContainerID = key.Network, key.ContainerID
		}
	}
	switch {
	case l.Unreadable:
		f.Doubt = mayBeLive
	case all.get(f.ContainerID).alive:
		f.Doubt = "its pod is alive, and its DEL will remove it"
	case f.ContainerID == "" && all.uncached != "" && !earlierBoot(l.Changed, all.Booted):
		f.Doubt = "the namespace " + all.uncached + " has no cache entry, so it may be this one's"
	}
	return f
}
