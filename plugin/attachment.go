package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"cni-ledger/lock"
	"cni-ledger/plugin/delegate"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// A Ledger acts on the attachments of one store.
type Ledger struct {
	store    state.Store
	messages io.Writer
	// cniPath is searched for delegates before a record's own.
	cniPath string
	// byRuntime is set when a runtime is calling, and not a person or a timer.
	byRuntime bool
}

// NewLedger returns a ledger for use outside a CNI call. Warnings and what
// delegates say on stderr go to messages, possibly from several goroutines.
func NewLedger(store state.Store, messages io.Writer) *Ledger {
	return &Ledger{store: store, messages: messages}
}

func (l *Ledger) warn(key state.Key, text string) {
	l.store.Log(state.Event{Time: time.Now(), Op: "warning", Key: key, Note: text})
	_, _ = fmt.Fprintf(l.messages, "%s: warning: %s\n", Type, state.Printable(text))
}

func (l *Ledger) reaperLockPath() string {
	return l.store.ReaperLockPath(pin.CurrentView(), pin.BootID())
}

// empty reports whether there is nothing for a reaper to watch.
func (l *Ledger) empty() bool {
	names, err := l.allNames()
	return err == nil && len(names) == 0
}

// An attachment is a key that we have locked, and its record.
type attachment struct {
	*Ledger
	name state.Name
	lock *lock.Lock
	// unlocked says why there is no lock. The record's own then has to do,
	// which is enough to tear down but not to create.
	unlocked error
	// rec is nil if there is no record, and file if rec is only in memory.
	rec  *state.Record
	file *state.File
	// unreadable says why a record that was there is not in rec.
	unreadable error
	// link is the lock on the ifname in the namespace; see lockLink.
	link *lock.Lock
}

// noWait makes take fail at once on a busy attachment.
var noWait = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// take locks an attachment and reads its record. It waits until ctx ends, and
// then fails with lock.ErrBusy.
func (l *Ledger) take(ctx context.Context, name state.Name) (*attachment, error) {
	a := &attachment{Ledger: l, name: name, unlocked: l.store.PrepareRunDir()}
	if a.unlocked == nil {
		a.lock, a.unlocked = lock.Acquire(ctx, l.store.LockPath(string(name)))
	}
	if errors.Is(a.unlocked, lock.ErrBusy) {
		return nil, a.unlocked
	}
	if a.lock != nil {
		l.store.RemoveDraft(name)
	}
	err := lock.Retry(ctx, func() (err error) {
		a.file, a.rec, err = l.store.Open(name)
		return err
	})
	switch {
	case errors.Is(err, state.ErrDamaged):
		a.unreadable = err
		l.warn(state.Key{}, fmt.Sprintf("%v; set aside", errors.Join(err, l.store.SetAside(name))))
	case errors.Is(err, lock.ErrBusy):
		a.release()
		return nil, err
	case err != nil:
		a.unreadable = err
		l.warn(state.Key{}, fmt.Sprintf("%v; left untouched", err))
	case a.rec != nil && a.rec.Damage != "":
		l.warn(a.rec.Key, fmt.Sprintf("%s: damaged record: %s; using what is left", l.store.RecordPath(name), a.rec.Damage))
	}
	return a, nil
}

// obstructed reports whether a record that we cannot read is still in place.
func (a *attachment) obstructed() bool {
	return a.unreadable != nil && !errors.Is(a.unreadable, state.ErrDamaged)
}

// lockLink keeps other networks from adding or deleting the ifname in the
// namespace. Around Multus the lock is left to the inner ledger, which may not
// know that it is inside us.
func (a *attachment) lockLink(ctx context.Context, netns pin.ID, ifname string, chain *state.Chain) (err error) {
	if a.link == nil && len(delegate.Owners()) == 0 && !callsMultus(chain) {
		a.link, err = lock.Acquire(ctx, a.store.LockPath(fmt.Sprintf("link.%d.%x", netns.Inode, ifname)))
	}
	return err
}

func (a *attachment) unlockLink() {
	if a.link != nil {
		a.link.Release()
		a.link = nil
	}
}

func (a *attachment) release() {
	a.unlockLink()
	a.closeRecord()
	if a.lock != nil {
		a.lock.Release()
		a.lock = nil
	}
}

func (a *attachment) closeRecord() {
	if a.file != nil {
		a.file.Close()
	}
	a.file, a.rec = nil, nil
}

func (a *attachment) save() error {
	if a.file == nil {
		return nil
	}
	return a.file.Save(&a.rec.Progress)
}

// note saves progress where failing to is no reason to stop: at worst a DEL is repeated.
func (a *attachment) note() { _ = a.save() }
