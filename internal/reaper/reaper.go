// Package reaper decides when to do the teardowns that nobody else will come
// back for. What to do is the ledger's business, and detaching is the caller's.
package reaper

import (
	"context"
	"slices"
	"time"

	"cni-ledger/internal/ledger"
	"cni-ledger/state"
)

const (
	// lookInterval has the reaper notice new work within 5 s.
	lookInterval = 4 * time.Second
	tidyInterval = 20 * time.Second
	// shortestSleep lets one look serve many teardowns that end close together.
	shortestSleep = 100 * time.Millisecond
	maxRetries    = 2
)

// A Ledger is what a reaper works on; see ledger.Monitor.
type Ledger interface {
	Plan() ([]ledger.Outcome, error)
	Reap(plan ledger.Outcome) ledger.Outcome
	Tidy()
}

// A Clock is time.Now and time.After, or a test's replacements.
type Clock struct {
	Now   func() time.Time
	After func(time.Duration) <-chan time.Time
}

// A Reaper schedules one ledger's teardowns.
type Reaper struct {
	ledger Ledger
	clock  Clock
	report func(ledger.Outcome)
	// strayGrace stands in for the orphanGrace of a pin that has no record.
	strayGrace time.Duration

	pacing   map[state.Name]pacing
	running  map[state.Name]job
	queue    []job
	finished chan ledger.Outcome
}

// pacing is the part of a schedule that cannot be written to a record.
type pacing struct{ notBefore, straySince time.Time }

type job struct {
	plan ledger.Outcome
	due  time.Time
	// retry is set for a teardown that has failed twice. Those have slots of
	// their own, so that delegates that are known to hang cannot hold up new work.
	retry bool
}

// New returns a reaper. report gets the outcome of each job, on the goroutine of Run or Wait.
func New(l Ledger, clock Clock, strayGrace time.Duration, report func(ledger.Outcome)) *Reaper {
	return &Reaper{
		ledger: l, clock: clock, report: report, strayGrace: strayGrace,
		running: map[state.Name]job{}, finished: make(chan ledger.Outcome),
	}
}

// Run works until the ledger is empty or ctx ends. Jobs go on after ctx has
// ended, since plugins are not safe to kill; Wait waits for them.
func (r *Reaper) Run(ctx context.Context) {
	defer r.ledger.Tidy()
	var tidied time.Time
	for first := true; ctx.Err() == nil; first = false {
		next, idle := r.look()
		if now := r.clock.Now(); now.Sub(tidied) >= tidyInterval {
			r.ledger.Tidy()
			tidied = now
		}
		// Staying for a second look saves an empty node a new reaper for each call.
		if idle && !first {
			return
		}
		r.sleepUntil(ctx, next)
	}
}

// Wait starts nothing more, and returns when the running jobs have ended.
func (r *Reaper) Wait() {
	for r.queue = nil; len(r.running) > 0; {
		r.finish(<-r.finished)
	}
}

func (r *Reaper) sleepUntil(ctx context.Context, next time.Time) {
	alarm := r.clock.After(max(next.Sub(r.clock.Now()), shortestSleep))
	for shortened := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-alarm:
			return
		case outcome := <-r.finished:
			if r.finish(outcome); !shortened {
				shortened, alarm = true, r.clock.After(shortestSleep)
			}
		}
	}
}

func (r *Reaper) finish(outcome ledger.Outcome) {
	delete(r.running, outcome.Name)
	r.report(outcome)
	r.dispatch()
}

// look starts the work that is due, and returns when to look next.
func (r *Reaper) look() (next time.Time, idle bool) {
	plans, err := r.ledger.Plan()
	now := r.clock.Now()
	next = now.Add(lookInterval)
	earlier := r.pacing
	r.pacing, r.queue = map[state.Name]pacing{}, nil
	for _, plan := range plans {
		pace := earlier[plan.Name]
		if plan.Action != ledger.Unpin {
			pace.straySince = time.Time{}
		} else if pace.straySince.IsZero() {
			pace.straySince = now
		}
		r.pacing[plan.Name] = pace
		_, running := r.running[plan.Name]
		switch due, wanted := r.due(plan, pace, now); {
		case running || !wanted:
		case !due.After(now):
			// Neither the first retry nor the one that ends the hold may wait behind the others.
			rec := plan.Record
			r.queue = append(r.queue, job{plan, due, rec != nil && (rec.State == state.Stuck || rec.Attempts > 1 && !rec.HoldIsOver(now))})
		case due.Before(next):
			next = due
		}
	}
	slices.SortStableFunc(r.queue, func(a, b job) int { return a.due.Compare(b.due) })
	r.dispatch()
	return next, len(plans)+len(r.running) == 0 && err == nil
}

// due returns when a plan should be carried out, if ever.
func (r *Reaper) due(plan ledger.Outcome, pace pacing, now time.Time) (due time.Time, wanted bool) {
	switch {
	case plan.Action == ledger.Unpin:
		due = pace.straySince.Add(r.strayGrace)
	case plan.Action == ledger.Wait && !plan.NeedsLock():
		due = plan.Until
	case !plan.NeedsLock():
		return due, false
	case plan.Action == ledger.TearDown:
		due = plan.Record.RetryDue(now)
	}
	if due.Before(pace.notBefore) {
		due = pace.notBefore
	}
	return due, true
}

func (r *Reaper) dispatch() {
	free := map[bool]int{false: ledger.MaxTeardowns, true: maxRetries}
	for _, running := range r.running {
		free[running.retry]--
	}
	r.queue = slices.DeleteFunc(r.queue, func(next job) bool {
		if free[next.retry]--; free[next.retry] < 0 {
			return false
		}
		r.running[next.plan.Name] = next
		r.pacing[next.plan.Name] = pacing{notBefore: r.clock.Now().Add(time.Second)}
		go func() { r.finished <- r.ledger.Reap(next.plan) }()
		return true
	})
}
