package ledger

import (
	"cni-ledger/internal/claims"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// checkTombstone takes the tombstone out of a finding if the key has since been
// added without us, so that it does not swallow that pod's DEL.
func (r *Request) checkTombstone(f finding) finding {
	if f.tombstone == state.NoTombstone {
		return f
	}
	store, name := r.Config.Store, r.Key.Name()
	stale := claims.AddedWithoutUs(r.Key, store.TombstoneTime(name, f.tombstone))
	if f.tombstone == state.Occupied {
		f.answered = !store.TombstoneTime(name, state.Finished).IsZero()
	} else if id, link := r.linkInNetns(); link != 0 && !stale {
		stale = claims.Link(store, r.newRecord(id, state.Attached, state.Started), link) != claims.LivePod
	}
	if stale {
		r.removeTombstones()
		f.tombstone = state.NoTombstone
	}
	return f
}

func (r *Request) removeTombstones() {
	r.Config.Store.RemoveTombstone(r.Key.Name(), state.Finished)
	r.Config.Store.RemoveTombstone(r.Key.Name(), state.Occupied)
}

// linkInNetns returns what CNI_NETNS names, and the index that CNI_IFNAME has there. Either may be zero.
func (r *Request) linkInNetns() (id pin.ID, link int) {
	netns, err := pin.Open(r.Netns)
	if err != nil {
		return id, 0
	}
	defer netns.Close()
	link, _ = netns.LinkIndex(r.Key.IfName)
	return netns.ID, link
}
