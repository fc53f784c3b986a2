package ledger

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"cni-ledger/internal/liveness"
	"cni-ledger/lock"
	"cni-ledger/state"
)

// MaxTeardowns bounds the delegates that run at once: the reaper may share the
// Multus daemon's 50 MiB.
const MaxTeardowns = 4

// A Policy steers a sweep.
type Policy struct {
	DryRun bool
	// Grace, if set, replaces each record's orphanGrace.
	Grace *time.Duration

	// network, if set, is the only one to sweep.
	network string
	// listed, if not nil, is the runtime's word on which attachments are valid.
	listed map[state.Name]bool
}

// An Action is what a sweep did, or in a dry run would do.
type Action string

// The actions.
const (
	Keep     Action = "keep"
	Wait     Action = "wait"
	TearDown Action = "tear down"
	Unpin    Action = "unpin"
	SetAside Action = "set aside"
)

// An Outcome is what a sweep made of one name.
type Outcome struct {
	Name state.Name
	// Record is nil for a pin without one, or one that cannot be read.
	Record  *state.Record
	Verdict liveness.Verdict
	Action  Action
	// Until is the end of the grace, for Wait.
	Until time.Time
	Err   error
}

// Sweep makes one pass over the ledger and tears down what is dead. Unlike the
// reaper, it does not wait for a failed teardown's next retry.
func (l *Ledger) Sweep(ctx context.Context, policy Policy) ([]Outcome, error) {
	names, err := l.store.NamesAndPins()
	if policy.network != "" {
		names = slices.DeleteFunc(names, func(name state.Name) bool { return !name.InNetwork(policy.network) })
	}
	outcomes := make([]Outcome, len(names))
	slots := make(chan struct{}, MaxTeardowns)
	observer := l.observer()
	var working sync.WaitGroup
	for i, name := range names {
		rec, err := l.store.Read(name)
		outcome := &outcomes[i]
		*outcome = l.plan(name, rec, err, policy, observer)
		if !policy.DryRun && outcome.NeedsLock() {
			working.Go(func() {
				slots <- struct{}{}
				defer func() { <-slots }()
				*outcome = l.reap(ctx, *outcome, policy)
			})
		}
	}
	working.Wait()
	if !policy.DryRun {
		l.tidy()
	}
	return outcomes, err
}

// plan says what to do about a name, given what reading its record returned.
// It takes no lock, so reap plans again before it acts.
func (l *Ledger) plan(name state.Name, rec *state.Record, readErr error, policy Policy, observer liveness.Observer) Outcome {
	outcome := l.planLocked(name, rec, readErr, policy, observer)
	// Asked last, as it costs more than finding that an attachment is alive.
	if outcome.Action != Keep && (l.store.Busy(name) || lock.Held(l.store.LockPath(string(name)))) {
		outcome.Verdict, outcome.Action = liveness.Busy(), Keep
	}
	return outcome
}

func (l *Ledger) planLocked(name state.Name, rec *state.Record, readErr error, policy Policy, observer liveness.Observer) Outcome {
	outcome := Outcome{Name: name, Record: rec, Action: Keep}
	switch {
	case errors.Is(readErr, state.ErrDamaged):
		outcome.Verdict, outcome.Action = liveness.Unreadable(readErr), SetAside
		return outcome
	case readErr != nil && !errors.Is(readErr, state.ErrNewer) && l.caller != Reaper:
		outcome.Verdict, outcome.Err = liveness.Unreadable(errors.New("its record cannot be read")), readErr
		return outcome
	case rec == nil && l.caller != Reaper && !l.store.Exists():
		outcome.Verdict = liveness.Unreadable(errors.New("a pin, and no ledger in " + l.store.DataDir))
		return outcome
	case rec == nil:
		return l.planStray(outcome, readErr, observer)
	case policy.listed != nil && !policy.listed[name]:
		outcome.Verdict = observer.JudgeUnlisted(rec)
	default:
		outcome.Verdict = observer.Judge(rec)
	}
	if policy.listed[name] {
		return outcome
	}
	switch outcome.Verdict.Fate {
	case liveness.Dead:
		outcome.Action = TearDown
	case liveness.Abandoned:
		grace, since := rec.Options.OrphanGrace, time.Now()
		if policy.Grace != nil {
			grace = *policy.Grace
		}
		if !rec.AbandonedSince.IsZero() && rec.AbandonedSince.Before(since) {
			since = rec.AbandonedSince
		}
		outcome.Action, outcome.Until = TearDown, since.Add(grace)
		if time.Now().Before(outcome.Until) {
			outcome.Action = Wait
		}
	}
	return outcome
}

// planStray deals with a pin that has no record that we can read. No DEL can be
// run for it, but it must not keep a dead pod's interface answering.
func (l *Ledger) planStray(outcome Outcome, readErr error, observer liveness.Observer) Outcome {
	about := cmp.Or(readErr, errors.New("a pin without a record"))
	if !l.store.HasPin(outcome.Name) {
		outcome.Verdict = liveness.Unreadable(about)
		return outcome
	}
	outcome.Verdict = observer.JudgePin(l.store.PinPath(outcome.Name))
	outcome.Verdict.Reason = about.Error() + "; " + outcome.Verdict.Reason
	if !outcome.Verdict.MayLive() {
		outcome.Action = Unpin
	}
	return outcome
}

// NeedsLock reports whether there is anything to do or to write down.
func (o Outcome) NeedsLock() bool {
	switch o.Action {
	case Keep:
		return o.Verdict.MayLive() && o.Verdict.Fate != liveness.InFlight && o.Record != nil && !o.Record.AbandonedSince.IsZero()
	case Wait:
		return o.Record.AbandonedSince.IsZero() || o.Record.AbandonedSince.After(time.Now())
	default:
		return true
	}
}

// reap acts on a name, by a plan made anew under its lock.
func (l *Ledger) reap(ctx context.Context, planned Outcome, policy Policy) Outcome {
	a, err := l.take(ctx, planned.Name, 0)
	if err != nil {
		planned.Verdict, planned.Action = liveness.Busy(), Keep
		return planned
	}
	defer a.unlock()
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
		a.rec.AbandonedSince = time.Now().UTC()
		outcome.Err = a.save()
	case TearDown:
		event := state.Event{Time: time.Now(), Op: "reap", Key: a.rec.Key, Note: outcome.Verdict.Reason}
		if outcome.Err = a.teardown(ctx, outcome.Verdict.Reason); outcome.Err == nil {
			l.store.Count(state.Counters{Reaped: 1})
		}
		l.store.Log(event.Finish(outcome.Err))
	case Unpin:
		if outcome.Err = a.unpin(); outcome.Err == nil {
			l.warn(state.Key{}, "released %s with no DEL: %s", l.store.PinPath(a.name), outcome.Verdict.Reason)
		}
	case SetAside: // Done by take.
	}
	return outcome
}

// tidy removes what a kill leaves besides records and pins.
func (l *Ledger) tidy() {
	drafts, _ := l.store.Drafts()
	for _, name := range drafts {
		if a, err := l.take(context.Background(), name, 0); err == nil {
			a.unlock() // Taking it has removed the draft.
		}
	}
	l.store.RemoveIdleLocks()
}
