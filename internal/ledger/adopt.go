package ledger

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"cni-ledger/internal/claims"
	"cni-ledger/internal/netconf"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// This file takes over attachments that only a runtime's cache knows of.

// ForEntry returns the request that the runtime made for a cache entry, with config in its plugins' place.
func ForEntry(entry *claims.Entry, config *netconf.Config) *Request {
	config.PrevResult = entry.Result
	return &Request{Config: config, Key: entry.Key, Netns: entry.Netns, Args: entry.CNIArgs}
}

// Adopt gives a running pod a record and a pin. It reports false for one that
// has either already, or that fails the test for a live pod. runtimePath is the runtime's PATH, or "".
func (r *Request) Adopt(ctx context.Context, entry *claims.Entry, shimmed bool, runtimePath string) (adopted bool, err error) {
	// Under the lock, no DEL through the ledger can be halfway.
	a, err := New(r.Config.Store, Operator, r.Messages).take(ctx, r.Key.Name(), operatorWait)
	if err != nil {
		return false, err
	}
	defer a.unlock()
	if a.found.kind != nothing && a.found.kind != tombstone || !r.hasChain() {
		return false, nil
	}
	id, err := entry.SurelyLiveIn()
	netns, _ := pin.Open(r.Netns)
	defer netns.Close()
	if err != nil || netns == nil || netns.ID != id || netns.IsOwn() || !entry.Unchanged() {
		return false, err
	}
	rec := r.newRecord(id, state.Attached, state.Added)
	// The operator's PATH must not come before the runtime's, whose iptables may be another.
	rec.Adopted, rec.Created, rec.Path = true, entry.Written.UTC(), runtimePath
	rec.Shimmed, rec.Repeated = shimmed, shimmed
	if rec.Link, err = netns.LinkIndex(rec.IfName); err != nil || rec.Link == 0 && a.found.kind == tombstone {
		return false, err // With no link, only the tombstone shows that its DEL has just come.
	}
	if rec.Link != 0 && claims.Link(r.Config.Store, rec, rec.Link) != claims.Nobody {
		return false, nil
	}
	if err := cmp.Or(a.runDirErr, r.Config.Store.PrepareDataDir()); err != nil {
		return false, err
	}
	event := state.Event{Time: time.Now(), Op: "adopt", Key: r.Key}
	defer func() { r.Config.Store.Log(event.Finish(err)) }()
	a.rec = rec
	if err := a.store(true); err != nil {
		return false, err
	}
	a.publish()
	r.ensureReaper(rec)
	r.removeTombstones()
	if err := pin.Create(netns, rec.Pin); err != nil {
		return false, errors.Join(err, a.remove(state.NoTombstone))
	}
	return true, nil
}

// forgetCached is for a late teardown that has freed an adopted pod's address.
// Multus and CRI-O would replay their cached result past us, when another pod may have it.
func (t *teardown) forgetCached() {
	if rec := t.rec; rec.Adopted && t.why.occasion > runtimeDel && !rec.Steps[rec.Owner].Owed() {
		claims.Forget(rec)
		rec.Bypassed = false
	}
}

// Reclaim sends the DELs of a dead pod's cache entry, late and so through the
// guard. It keeps no record: after a failure the entry is still there to try again from.
func (r *Request) Reclaim(ctx context.Context, stillDead func() error) (err error) {
	l := New(r.Config.Store, Operator, r.Messages)
	a, err := l.take(ctx, r.Key.Name(), operatorWait)
	if err != nil {
		return err
	}
	defer a.unlock()
	if a.found.kind != nothing && a.found.kind != tombstone {
		return errors.New("the ledger has a record or a pin for it; see `" + netconf.Type + " gc`")
	}
	if err := stillDead(); err != nil {
		return err
	}
	// Multus's networks have entries of their own, and it would send their DELs past the guard.
	r.Config.Chain.Delegates = slices.DeleteFunc(r.Config.Chain.Delegates, func(d state.Delegate) bool { return netconf.TraitsOf(d.Type).RunsNetworks })
	if !r.hasChain() {
		return nil
	}
	event := state.Event{Time: time.Now(), Op: "reclaim", Key: r.Key}
	defer func() { l.store.Log(event.Finish(err)) }()
	a.rec = r.newRecord(pin.ID{}, state.Removing, state.Added)
	a.rec.Netns.Path = ""
	// Stored, so that an ADD through the ledger sees these late DELs.
	a.tryStore()
	a.publish()
	why := &reason{occasion: release, cause: "an audit found its pod dead"}
	if err = a.teardown(ctx, why); err != nil {
		return errors.Join(err, a.remove(state.NoTombstone))
	} else if why.disowned {
		return errors.New("a live pod has its key")
	}
	return nil
}
