package ledger

import (
	"cni-ledger/internal/attachment"
	"cni-ledger/internal/guard"
	"cni-ledger/internal/node/kernel"
	"cni-ledger/state"
)

// checkTombstone takes the tombstone out of a finding if the key has since been
// added without us, so that it does not swallow that pod's DEL. In doubt the link decides.
func (r *Request) checkTombstone(f attachment.Finding) attachment.Finding {
	if f.Tombstone == state.NoTombstone {
		return f
	}
	store, name := r.Config.Store, r.Key.Name()
	observer := r.ledger().Observer()
	stale := observer.AddedWithoutUs(r.Key, store.TombstoneTime(name, f.Tombstone)) == kernel.Yes
	if f.Tombstone == state.Occupied {
		f.Answered = !store.TombstoneTime(name, state.Finished).IsZero()
	} else if id, link := r.linkInNetns(); link != 0 && !stale {
		stale = guard.LinkIsTaken(observer, r.newRecord(id, state.Attached, state.Started), link) != kernel.Yes
	}
	if stale {
		r.removeTombstones()
		f.Tombstone = state.NoTombstone
	}
	return f
}

func (r *Request) removeTombstones() {
	r.Config.Store.RemoveTombstone(r.Key.Name(), state.Finished)
	r.Config.Store.RemoveTombstone(r.Key.Name(), state.Occupied)
}

// linkInNetns returns what CNI_NETNS names, and the index that CNI_IFNAME has there. Either may be zero.
func (r *Request) linkInNetns() (id kernel.ID, link int) {
	netns, err := kernel.Open(r.Netns)
	if err != nil {
		return id, 0
	}
	defer netns.Close()
	link, _ = netns.LinkIndex(r.Key.IfName)
	return netns.ID, link
}
