package ledger

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"cni-ledger/internal/liveness"
	"cni-ledger/state"
)

// MaxTeardowns bounds the teardowns that one network runs at once: the reaper
// may share the Multus daemon's 50 MiB.
const MaxTeardowns = 4

// HangsAfter is how long a teardown runs before other networks stop waiting for it.
const HangsAfter = 5 * time.Second

// Sweep makes one pass over the ledger and tears down what is dead. Unlike the
// reaper, it does not wait for a failed teardown's next retry.
func (l *Ledger) Sweep(ctx context.Context, policy Policy) ([]Outcome, error) {
	names, err := l.store.NamesAndPins()
	if policy.network != "" {
		names = slices.DeleteFunc(names, func(name state.Name) bool { return !name.InNetwork(policy.network) })
	}
	outcomes := make([]Outcome, len(names))
	observer := l.observer()
	policy.now = time.Now()
	for i, name := range names {
		rec, err := l.store.Read(name)
		outcomes[i] = l.plan(name, rec, err, policy, observer)
	}
	if !policy.DryRun {
		l.carryOut(ctx, outcomes, policy)
		l.tidy()
	}
	return outcomes, err
}

// A networkQueue is one network's share of a sweep.
type networkQueue struct {
	slots    chan struct{}
	finished atomic.Int64
}

// await returns when done is closed, or the network has got nowhere for HangsAfter.
func (q *networkQueue) await(done <-chan struct{}) {
	for seen := int64(-1); seen != q.finished.Load(); {
		seen = q.finished.Load()
		select {
		case <-done:
			return
		case <-time.After(HangsAfter):
		}
	}
}

// carryOut takes one namespace's attachments in turn, newest first, so that a bond goes before its VFs.
func (l *Ledger) carryOut(ctx context.Context, plans []Outcome, policy Policy) {
	namespaces, queues := map[string][]*Outcome{}, map[string]*networkQueue{}
	for i := range plans {
		plan := &plans[i]
		if plan.Abandoned && (plan.Action == TearDown || !policy.now.Before(plan.Until)) {
			_ = l.silence(plan.Record)
		}
		if plan.NeedsLock() {
			namespaces[plan.Namespace()] = append(namespaces[plan.Namespace()], plan)
			queues[plan.Network()] = &networkQueue{slots: make(chan struct{}, MaxTeardowns)}
		}
	}
	var working sync.WaitGroup
	for _, group := range namespaces {
		slices.SortFunc(group, func(a, b *Outcome) int { return newestFirst(a.Record, b.Record) })
		working.Go(func() {
			for _, plan := range group {
				queue, done := queues[plan.Network()], make(chan struct{})
				working.Go(func() {
					queue.slots <- struct{}{}
					*plan = l.reap(ctx, *plan, policy)
					<-queue.slots
					queue.finished.Add(1)
					close(done)
				})
				queue.await(done)
			}
		})
	}
	working.Wait()
}

// reap acts on a name, by a plan made anew under its lock.
func (l *Ledger) reap(ctx context.Context, planned Outcome, policy Policy) Outcome {
	a, err := l.take(ctx, planned.Name, 0)
	if err != nil {
		planned.Verdict, planned.Action = liveness.Busy(), Keep
		return planned
	}
	defer a.unlock()
	policy.now, policy.firstSeen = time.Now(), planned.since
	outcome := l.planLocked(a.name, a.rec, a.found.readErr, policy, l.observer())
	if !a.found.hasRecord() && planned.Record != nil && a.found.readErr == nil {
		planned.Action, planned.Verdict.Reason = Keep, "it has just been torn down"
		return planned
	}
	if !outcome.NeedsLock() {
		return outcome
	}
	switch outcome.Action {
	case Keep:
		a.rec.AbandonedSince = time.Time{}
		outcome.Err = a.save()
	case Wait:
		a.rec.AbandonedSince = outcome.since.UTC()
		outcome.Err = a.save()
	case TearDown:
		a.tearDownAsPlanned(ctx, &outcome)
	case Unpin:
		if outcome.Err = a.unpin(); outcome.Err == nil {
			l.warn(state.Key{}, "released %s with no DEL: %s", l.store.PinPath(a.name), outcome.Verdict.Reason)
		}
	case SetAside: // Done by take.
	}
	return outcome
}

func (a *attachment) tearDownAsPlanned(ctx context.Context, outcome *Outcome) {
	l := a.ledger
	event := state.Event{Time: time.Now(), Op: "reap", Key: a.rec.Key, Note: outcome.Verdict.Reason}
	why := &reason{occasion: unasked, cause: outcome.Verdict.Reason}
	if l.caller == Reaper && outcome.Verdict.Fate == liveness.Abandoned {
		why.since = outcome.Until // The wait for a free slot counts towards maxHold.
	}
	outcome.Err = a.teardown(ctx, why)
	l.store.Log(event.Finish(outcome.Err))
	switch {
	case outcome.Err != nil && a.rec.OnlyWaits():
		outcome.Verdict.Reason += "; " + outcome.Err.Error()
		outcome.Action, outcome.Until, outcome.Err = Wait, a.rec.NextRetry, nil
	case why.disowned:
		outcome.Action = Disown
	case outcome.Err == nil:
		l.store.Count(state.Counters{Reaped: 1})
	}
}

// tidy removes what a kill leaves besides records and pins.
func (l *Ledger) tidy() {
	drafts, _ := l.store.Drafts()
	for _, name := range append(drafts, l.index().Orphans()...) {
		// Taking it removes its draft.
		if a, err := l.take(context.Background(), name, 0); err == nil {
			if !a.found.hasRecord() {
				l.index().Withdraw(name, "")
			}
			a.unlock()
		}
	}
	l.store.RemoveIdleLocks()
}
