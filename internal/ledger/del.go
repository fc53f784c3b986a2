package ledger

import (
	"context"
	"fmt"
	"slices"
	"time"

	"cni-ledger/internal/claims"
	"cni-ledger/internal/cnierr"
	"cni-ledger/internal/netconf"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// Del answers a DEL.
func (r *Request) Del(ctx context.Context) error {
	if r.nested() {
		return nil // Its ADD was refused.
	}
	// A retry that is not this DEL's business may hang for longer than the runtime waits.
	a, err := r.take(ctx, r.Key.Name(), func(rec *state.Record) bool {
		return rec != nil && r.covers(rec) && (r.warnIfStuck(rec) || r.isAnswered(rec))
	})
	if a == nil {
		return err
	}
	defer a.unlock()
	r.ensureReaper(a.rec)

	if a.found.hasRecord() && r.mayBeForAnother(a.rec) && claims.Superseded(a.rec) {
		if err := a.disown("its key has been added again without the ledger"); err != nil {
			return cnierr.IO(err)
		}
	}
	if r.isShim() {
		return r.delStep(ctx, a)
	}
	switch onDel(r.checkTombstone(a.found), r.hasChain()) {
	case delNothing:
		return nil
	case delWithPin:
		a.rec = r.recordForPin()
	case delWithoutNetns:
		return r.delFromConfig(ctx, a, nil)
	case delUnrecorded:
		if renamed := r.findRenamed(ctx); renamed != nil {
			defer renamed.unlock()
			r.ensureReaper(renamed.rec)
			err := r.delFromRecord(ctx, renamed, &r.Config.Chain, 0)
			if !renamed.found.hasRecord() {
				_ = r.Config.Store.WriteTombstone(a.name, state.Finished)
			}
			return err
		}
		// The pod predates us.
		netns, _ := pin.Open(r.Netns)
		defer netns.Close()
		return r.delFromConfig(ctx, a, netns)
	case delFromRecord:
	}
	return r.delFromRecord(ctx, a, &r.Config.Chain, 0)
}

// delFromRecord tears down the delegates from floor on. callerChain is the chain as the DEL shows it.
func (r *Request) delFromRecord(ctx context.Context, a *attachment, callerChain *state.Chain, floor int) error {
	rec := a.rec
	path := Absolute(r.Netns)
	ours := slices.Contains([]string{"", rec.Netns.Path, rec.Alias}, path)
	if !ours && pin.Holds(path, rec.Netns.ID) && (rec.Pinned() || pin.Identify(path).Proves(rec.Netns.ID)) {
		ours, rec.Alias = true, path
	}
	if !ours && a.ledger.observer().Judge(rec).MayLive() {
		r.warn("DEL for namespace %q leaves %s alone, which lives in another", r.Netns, rec.Key)
		return nil
	}
	if rec.Result == nil && netconf.ChainVersion(&rec.Chain) == r.Config.Version() {
		rec.Result = r.Config.PrevResult
	}
	if rec.State == state.Attached {
		a.tryStore()
	}

	why := &reason{occasion: runtimeDel, cause: "the runtime sent DEL", callerChain: callerChain, floor: floor, withoutNetns: !pin.Holds(path, rec.Netns.ID)}
	if !ours {
		why = &reason{occasion: unasked, cause: "the runtime sent DEL for another namespace"}
	}
	err := a.teardown(ctx, why)
	// The runtime is not kept waiting for what the plain chain would not have failed.
	failed := slices.ContainsFunc(rec.Steps[floor:], func(step state.Step) bool { return step.Owed() && step.Waiting == "" && !step.Removed })
	switch {
	case err == nil, r.warnIfStuck(rec):
	case !ours || !failed:
		r.warn("%s is not fully torn down and will be retried: %v", rec.Key, err)
	default:
		return fmt.Errorf("%s is not fully torn down and will be retried; see `%s show %s`: %w", rec.Key, netconf.Type, rec.ContainerID, err)
	}
	return nil
}

// isAnswered reports whether an unfinished teardown has done all that this DEL asks for.
func (r *Request) isAnswered(rec *state.Record) bool {
	asked := func(position int) bool {
		_, present := netconf.Counterpart(&rec.Chain, position, &r.Config.Chain)
		return present
	}
	if r.isShim() {
		asked = func(position int) bool { return position == r.stepToDelete(rec) }
	}
	owed := rec.Owed()
	return rec.State == state.Removing && r.hasChain() && len(owed) > 0 && !slices.ContainsFunc(owed, asked) &&
		slices.ContainsFunc(owed, func(position int) bool { return rec.Steps[position].DelFailures > 0 }) && !claims.Superseded(rec)
}

// mayBeForAnother is false if the DEL names the record's namespace, with its link in place.
func (r *Request) mayBeForAnother(rec *state.Record) bool {
	id, link := r.linkInNetns()
	return id != rec.Netns.ID || link != rec.Link || rec.State != state.Attached
}

func (r *Request) warnIfStuck(rec *state.Record) bool {
	if rec.State == state.Stuck {
		r.warn("%s is stuck, so DEL succeeds though its teardown has not; see `%s show %s`: %s", rec.Key, netconf.Type, rec.ContainerID, rec.LastError)
	}
	return rec.State == state.Stuck
}

// findRenamed returns this interface's attachment under another network name.
// One that is busy is no candidate: it may be the outer ledger that is calling.
func (r *Request) findRenamed(ctx context.Context) *attachment {
	own := r.Key.Name()
	names, _ := r.Config.Store.Names()
	for _, name := range names {
		if name == own || !name.SameInterface(own) || slices.Contains(r.Within, name) {
			continue
		}
		a, err := r.ledger().take(ctx, name, 100*time.Millisecond)
		if err != nil {
			continue
		}
		// An inner ledger's record is for Multus to delete, along with its other networks.
		if a.found.hasRecord() && (!netconf.RunsNetworks(&r.Config.Chain) || netconf.RunsNetworks(&a.rec.Chain)) {
			return a
		}
		a.unlock()
	}
	return nil
}

// delFromConfig tears down what has no record. netns may be nil.
func (r *Request) delFromConfig(ctx context.Context, a *attachment, netns *pin.Namespace) error {
	if !r.hasChain() {
		return r.Config.BadChain()
	}
	var id pin.ID
	link := 0
	if netns != nil && (!netns.IsOwn() || r.NetnsOverride) {
		id, a.netnsHeld = netns.ID, true
		link, _ = netns.LinkIndex(r.Key.IfName)
	}
	a.rec = r.newRecord(id, state.Removing, state.Started)
	a.rec.NeverUp = link == 0 && r.Config.PrevResult == nil
	a.tryStore()
	r.ensureReaper(a.rec)
	if id != (pin.ID{}) && a.runDirErr == nil {
		if err := r.pin(netns, a.rec); err != nil {
			r.warn("%v", err)
		}
	}
	return r.delFromRecord(ctx, a, &r.Config.Chain, 0)
}

// tryStore stores a record made from the request, so that a teardown that fails
// is retried. On a full disk the teardown goes ahead without.
func (a *attachment) tryStore() {
	if a.found.hasRecord() || a.found.kind == unreadable || a.runDirErr != nil {
		return
	}
	err := a.ledger.store.PrepareDataDir()
	if err == nil {
		err = a.store(false)
	}
	if err != nil {
		a.ledger.warn(a.rec.Key, "tearing down without a record: %v", err)
	}
}
