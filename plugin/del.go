package plugin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"cni-ledger/state"
	"cni-ledger/state/pin"
)

func (r *request) del() error {
	if r.nested() {
		return nil // Its ADD was refused.
	}
	ctx := context.Background()
	// A stuck attachment's retry may hang for longer than the runtime waits.
	a, err := r.awaitUnless(ctx, r.name, func(rec *state.Record) bool {
		stuck := rec != nil && rec.State == state.Stuck
		if stuck {
			r.warn(r.key, stuckAdvice(rec))
		}
		return stuck
	})
	if a == nil {
		return err
	}
	defer a.release()
	r.watch(a.rec)
	if a.obstructed() && len(r.config.Chain.Delegates) == 0 {
		return nil // The pin stays, for whoever can read the record.
	}
	if a.rec != nil || r.reconstruct(a) {
		return r.remove(ctx, a)
	}

	switch r.store.Tombstone(r.name) {
	case state.Finished:
		return nil
	case state.Occupied:
		return r.removeUnrecorded(ctx, a, nil)
	case state.NoTombstone:
	}
	if renamed := r.findRenamed(ctx); renamed != nil {
		defer renamed.release()
		r.watch(renamed.rec)
		err := r.remove(ctx, renamed)
		if renamed.rec == nil {
			_ = r.store.Bury(r.name, state.Finished)
		}
		return err
	}
	// The pod predates us.
	netns, _ := pin.Open(r.args.Netns)
	defer netns.Close()
	return r.removeUnrecorded(ctx, a, netns)
}

// remove answers a DEL from a record.
func (r *request) remove(ctx context.Context, a *attachment) error {
	rec := a.rec
	path := absolute(r.args.Netns)
	ours := slices.Contains([]string{"", rec.Netns.Path, rec.Alias}, path)
	if !ours && pin.Holds(path, rec.Netns.ID) && (rec.Pinned() || pin.Identify(path).Proves(rec.Netns.ID)) {
		ours, rec.Alias = true, path
	}
	if !ours && r.judge(rec, new(pin.Census)).Fate == Alive {
		r.warn(r.key, fmt.Sprintf("DEL for namespace %q leaves %s alone, which lives in another", r.args.Netns, rec.Key))
		return nil
	}
	if rec.Result == nil && chainVersion(&rec.Chain) == r.config.version() {
		rec.Result = r.config.prevResult
	}
	if a.file == nil && rec.State == state.Attached {
		a.adopt()
	}

	err := a.teardown(ctx, "the runtime sent DEL")
	switch {
	case err == nil:
	case rec.State == state.Stuck:
		r.warn(r.key, stuckAdvice(rec))
	case !ours || len(rec.Owed()) == 0:
		r.warn(r.key, fmt.Sprintf("%s is not fully torn down and will be retried: %v", rec.Key, err))
	default:
		return fmt.Errorf("%s is not fully torn down and will be retried; see `%s show %s`: %w", rec.Key, Type, rec.ContainerID, err)
	}
	return nil
}

func stuckAdvice(rec *state.Record) string {
	return fmt.Sprintf("%s is stuck, so DEL succeeds though its teardown has not; see `%s show %s`: %s",
		rec.Key, Type, rec.ContainerID, rec.LastError)
}

// findRenamed returns this interface's attachment under another network name.
// One that is busy is no candidate: it may be the outer ledger that is calling.
func (r *request) findRenamed(ctx context.Context) *attachment {
	ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	names, _ := r.store.Names()
	for _, name := range names {
		if name == r.name || !name.SameInterface(r.name) || slices.Contains(r.within, name) {
			continue
		}
		a, err := r.take(ctx, name)
		if err != nil {
			continue
		}
		// An inner ledger's record is for Multus to delete, along with its other networks.
		if a.rec != nil && (!callsMultus(&r.config.Chain) || callsMultus(&a.rec.Chain)) {
			return a
		}
		a.release()
	}
	return nil
}

// removeUnrecorded tears down from the DEL's own config. Without a namespace,
// the delegates get a stand-in.
func (r *request) removeUnrecorded(ctx context.Context, a *attachment, netns *pin.Namespace) error {
	if len(r.config.Chain.Delegates) == 0 {
		return r.config.badChain
	}
	var id pin.ID
	if netns != nil && !netns.IsOwn() {
		id = netns.ID
	}
	a.rec = r.newRecord(id, state.Removing, state.Started)
	a.adopt()
	r.watch(a.rec)
	if id != (pin.ID{}) && a.unlocked == nil {
		if err := pin.Create(netns, a.rec.Pin); err != nil {
			r.warn(r.key, err.Error())
		}
	}
	return r.remove(ctx, a)
}

// reconstruct gives an attachment that has a pin but no record that we can
// read one made from the request, in memory. It reports whether it did.
func (r *request) reconstruct(a *attachment) bool {
	id := pin.Identify(r.store.PinPath(r.name))
	if id == (pin.ID{}) || a.unlocked != nil {
		return false
	}
	a.rec = r.newRecord(id, state.Attached, state.Started)
	if !pin.Holds(r.args.Netns, id) {
		a.rec.Netns.Path = ""
	}
	return true
}

// adopt stores a record that so far is only in memory, so that a teardown that
// fails is retried. On a full disk the teardown goes ahead without.
func (a *attachment) adopt() {
	if a.file != nil || a.unlocked != nil || a.obstructed() {
		return
	}
	err := a.store.PrepareDataDir()
	if err == nil {
		a.file, err = a.store.Create(a.rec, false)
	}
	if err != nil {
		a.warn(a.rec.Key, fmt.Sprintf("tearing down without a record: %v", err))
	}
}
