package plugin

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"cni-ledger/lock"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// maxTeardowns bounds the delegates that run at once: the reaper may share the
// Multus daemon's 50 MiB.
const maxTeardowns = 4

// A Policy steers a sweep.
type Policy struct {
	DryRun bool
	// Grace, if set, replaces each record's orphanGrace.
	Grace *time.Duration

	// patient is set by the reaper, which sees what the runtime sees and
	// watches a pin without a record for a whole grace before it acts.
	patient bool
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
	Verdict Verdict
	Action  Action
	// Until is the end of the grace, for Wait.
	Until time.Time
	Err   error
}

// Sweep makes one pass over the ledger and tears down what is dead. Unlike the
// reaper, it does not wait for a failed teardown's next retry.
func (l *Ledger) Sweep(ctx context.Context, policy Policy) ([]Outcome, error) {
	names, err := l.allNames()
	if policy.network != "" {
		names = slices.DeleteFunc(names, func(name state.Name) bool { return !name.InNetwork(policy.network) })
	}
	outcomes := make([]Outcome, len(names))
	slots := make(chan struct{}, maxTeardowns)
	var census pin.Census
	var working sync.WaitGroup
	for i, name := range names {
		rec, err := l.store.Read(name)
		outcome := &outcomes[i]
		*outcome = l.plan(name, rec, err, policy, &census)
		if !policy.DryRun && outcome.needsLock() {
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

// allNames lists everything that has a record or a pin.
func (l *Ledger) allNames() ([]state.Name, error) {
	names, err := l.store.Names()
	pins, pinErr := l.store.Pins()
	names = append(names, pins...)
	slices.Sort(names)
	return slices.Compact(names), errors.Join(err, pinErr)
}

// plan says what to do about a name, given what reading its record returned.
// It takes no lock, so reap plans again before it acts.
func (l *Ledger) plan(name state.Name, rec *state.Record, readErr error, policy Policy, census *pin.Census) Outcome {
	outcome := l.planLocked(name, rec, readErr, policy, census)
	// Asked last, as it costs more than finding that an attachment is alive.
	if outcome.Action != Keep && (l.store.Busy(name) || lock.Held(l.store.LockPath(string(name)))) {
		outcome.Verdict, outcome.Action = decide(evidence{busy: true}), Keep
	}
	return outcome
}

func (l *Ledger) planLocked(name state.Name, rec *state.Record, readErr error, policy Policy, census *pin.Census) Outcome {
	outcome := Outcome{Name: name, Record: rec, Action: Keep}
	switch {
	case errors.Is(readErr, state.ErrDamaged):
		outcome.Verdict, outcome.Action = Verdict{Alive, "in doubt: " + readErr.Error()}, SetAside
		return outcome
	case readErr != nil && !errors.Is(readErr, state.ErrNewer) && !policy.patient:
		outcome.Verdict, outcome.Err = Verdict{Alive, "in doubt: its record cannot be read"}, readErr
		return outcome
	case rec == nil && !policy.patient && !l.store.Exists():
		outcome.Verdict = Verdict{Alive, "in doubt: a pin, and no ledger in " + l.store.DataDir}
		return outcome
	case rec == nil:
		return l.planStray(outcome, readErr, census)
	}

	unlisted := policy.listed != nil && !policy.listed[name]
	outcome.Verdict = decide(l.gather(rec, census, unlisted))
	if policy.listed[name] {
		return outcome
	}
	switch outcome.Verdict.Fate {
	case Dead:
		outcome.Action = TearDown
	case Abandoned:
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
	case Alive, InFlight:
	}
	return outcome
}

// planStray deals with a pin that has no record that we can read. No DEL can be
// run for it, but it must not keep a dead pod's interface answering.
func (l *Ledger) planStray(outcome Outcome, readErr error, census *pin.Census) Outcome {
	path := l.store.PinPath(outcome.Name)
	about := "a pin without a record"
	if readErr != nil {
		about = readErr.Error()
	}
	e := evidence{state: state.Attached, named: pin.No, occupied: pin.No}
	if id := pin.Identify(path); id != (pin.ID{}) {
		e.named, e.occupied = pin.MountedElsewhere(id, path), census.Occupied(id)
	} else if !l.store.HasPin(outcome.Name) {
		outcome.Verdict = Verdict{Alive, "in doubt: " + about}
		return outcome
	}
	outcome.Verdict = decide(e)
	outcome.Verdict.Reason = about + "; " + outcome.Verdict.Reason
	if outcome.Verdict.Fate == Abandoned {
		outcome.Action = Unpin
	}
	return outcome
}

// needsLock reports whether there is anything to do or to write down.
func (o Outcome) needsLock() bool {
	switch o.Action {
	case Keep:
		return o.Verdict.Fate == Alive && o.Record != nil && !o.Record.AbandonedSince.IsZero()
	case Wait:
		return o.Record.AbandonedSince.IsZero() || o.Record.AbandonedSince.After(time.Now())
	default:
		return true
	}
}

// reap acts on a name, by a plan made anew under its lock.
func (l *Ledger) reap(ctx context.Context, planned Outcome, policy Policy) Outcome {
	a, err := l.take(noWait, planned.Name)
	if err != nil {
		planned.Action = Keep
		if errors.Is(err, lock.ErrBusy) {
			planned.Verdict = decide(evidence{busy: true})
		} else {
			planned.Err = err
		}
		return planned
	}
	defer a.release()
	outcome := l.planLocked(a.name, a.rec, a.unreadable, policy, new(pin.Census))
	if a.rec == nil && planned.Record != nil && a.unreadable == nil {
		planned.Action, planned.Verdict.Reason = Keep, "it has just been torn down"
		return planned
	}
	if !outcome.needsLock() {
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
		if outcome.Err = pin.Remove(l.store.PinPath(a.name)); outcome.Err == nil {
			l.warn(state.Key{}, "released "+l.store.PinPath(a.name)+" with no DEL: "+outcome.Verdict.Reason)
		}
	case SetAside: // Done by take.
	}
	return outcome
}

// tidy removes what a kill leaves besides records and pins.
func (l *Ledger) tidy() {
	drafts, _ := l.store.Drafts()
	for _, name := range drafts {
		if a, err := l.take(noWait, name); err == nil {
			a.release() // Taking it has removed the draft.
		}
	}
	l.store.RemoveIdleLocks()
}
