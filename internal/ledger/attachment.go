package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"cni-ledger/internal/netconf"
	"cni-ledger/lock"
	"cni-ledger/plugin/delegate"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// An attachment is a key that we have locked. docs/architecture.md has the lock order.
type attachment struct {
	ledger *Ledger
	name   state.Name
	// found is what is on disk. store and remove keep it up to date.
	found finding
	// rec is the record in use: the one found, or one made from the request.
	rec  *state.Record
	file *state.File

	// indexEntry is what this process has published in the claims index.
	indexEntry string
	// netnsHeld is set while this process has the record's namespace open, so
	// that its inode number cannot have passed to another.
	netnsHeld bool

	keyLock, linkLock *lock.Lock
	// runDirErr says why there is no keyLock. The record's own lock is enough
	// to tear down, but not to create.
	runDirErr error
}

// take locks an attachment and reads its record. It fails only with
// lock.ErrBusy, once wait is over or ctx has ended.
func (l *Ledger) take(ctx context.Context, name state.Name, wait time.Duration) (*attachment, error) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	a := &attachment{ledger: l, name: name, runDirErr: l.store.PrepareRunDir()}
	if a.runDirErr == nil {
		a.keyLock, a.runDirErr = lock.Acquire(ctx, l.store.LockPath(string(name)))
	}
	if errors.Is(a.runDirErr, lock.ErrBusy) {
		return nil, a.runDirErr
	}
	if a.runDirErr == nil {
		l.store.RemoveDraft(name)
	}
	err := lock.Retry(ctx, func() (err error) {
		a.file, a.rec, err = l.store.Open(name)
		return err
	})
	if errors.Is(err, lock.ErrBusy) {
		a.unlock()
		return nil, err
	}
	a.found = a.classify(err)
	return a, nil
}

// classify also sets a damaged record aside.
func (a *attachment) classify(readErr error) finding {
	l := a.ledger
	if a.rec != nil {
		if a.rec.Damage == "" {
			return finding{kind: stored}
		}
		l.warn(a.rec.Key, "%s: damaged record: %s; using what is left", l.store.RecordPath(a.name), a.rec.Damage)
		return finding{kind: salvaged}
	}
	f := finding{readErr: readErr, tombstone: l.store.Tombstone(a.name)}
	f.pinned = a.runDirErr == nil && pin.Identify(l.store.PinPath(a.name)) != pin.ID{}
	switch {
	case errors.Is(readErr, state.ErrDamaged):
		f.kind = damaged
		l.warn(state.Key{}, "%v; set aside", errors.Join(readErr, l.store.SetAside(a.name)))
	case readErr != nil:
		f.kind = unreadable
		l.warn(state.Key{}, "%v; left untouched", readErr)
	case f.tombstone != state.NoTombstone:
		f.kind = tombstone
	}
	if f.pinned && f.kind != unreadable {
		f.kind = pinOnly
	}
	return f
}

// store writes rec, which so far is only in memory.
func (a *attachment) store(durable bool) (err error) {
	if a.file, err = a.ledger.store.Create(a.rec, durable); err == nil {
		a.found = finding{kind: stored}
	}
	return err
}

func (a *attachment) save() error {
	if !a.found.hasRecord() {
		return nil
	}
	return a.file.Save(&a.rec.Progress)
}

// trySave is for progress whose loss at worst repeats a DEL.
func (a *attachment) trySave() { _ = a.save() }

// publish brings the record's entry in the claims index up to date.
func (a *attachment) publish() {
	index := a.ledger.index()
	entry := index.Entry(a.rec)
	if !a.found.hasRecord() || entry == a.indexEntry {
		return
	}
	if a.indexEntry == "" && a.rec.State != state.Adding {
		index.Withdraw(a.name, "") // Another process's.
	}
	index.Publish(a.indexEntry, entry)
	a.indexEntry = entry
}

// unpin is the only place where a pin is removed.
func (a *attachment) unpin() error {
	if a.rec == nil {
		return pin.Remove(a.ledger.store.PinPath(a.name))
	}
	return pin.Remove(a.rec.Pin)
}

// remove deletes pin and record. The pin goes first, as only a record leads to
// it; the tombstone comes before the record goes, so that a DEL finds one of them.
func (a *attachment) remove(leave state.Tombstone) error {
	if err := a.unpin(); err != nil {
		return err
	}
	return a.removeRecord(leave)
}

func (a *attachment) removeRecord(leave state.Tombstone) error {
	// With no delegates known, a later DEL may have a config that does better.
	if leave != state.NoTombstone && len(a.rec.Steps) > 0 {
		_ = a.ledger.store.WriteTombstoneOf(a.rec, leave)
	}
	if a.found.hasRecord() {
		index := a.ledger.index()
		index.Withdraw(a.name, cmp.Or(a.indexEntry, index.Entry(a.rec)))
		if err := a.file.Remove(); err != nil {
			return err
		}
		a.file.Close()
	}
	a.found, a.indexEntry = finding{kind: nothing}, ""
	return nil
}

// lockLink keeps other networks from adding or deleting the ifname in the
// namespace. Around Multus the lock is left to the inner ledger, which may not
// know that it is inside us.
func (a *attachment) lockLink(ctx context.Context, rec *state.Record, wait time.Duration) (err error) {
	if a.linkLock == nil && len(delegate.Owners()) == 0 && !netconf.RunsNetworks(&rec.Chain) {
		ctx, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		a.linkLock, err = lock.Acquire(ctx, a.ledger.store.LockPath(fmt.Sprintf("link.%d.%x", rec.Netns.ID.Inode, rec.IfName)))
	}
	return err
}

func (a *attachment) unlockLink() {
	a.linkLock.Release()
	a.linkLock = nil
}

func (a *attachment) unlock() {
	a.unlockLink()
	if a.found.hasRecord() {
		a.file.Close()
	}
	a.keyLock.Release()
}
