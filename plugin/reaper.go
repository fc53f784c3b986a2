package plugin

import (
	"context"
	"errors"
	"os"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"cni-ledger/lock"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

const (
	// lookInterval has the reaper notice new work within 5 s. Each look costs
	// three stat calls for each attachment, which is all that an idle reaper does.
	lookInterval = 4 * time.Second
	tidyInterval = 20 * time.Second
	// shortestSleep lets one look serve many teardowns that end close together.
	shortestSleep = 100 * time.Millisecond
	maxRetries    = 2
)

// A reaper does the teardowns that nobody else will come back for.
type reaper struct {
	*Ledger
	// strayGrace stands in for the orphanGrace of a pin that has no record.
	strayGrace time.Duration
	census     pin.Census
	known      map[state.Name]*watched
	finished   chan job
	// Retries have a lane of their own, so that delegates that are known to
	// hang cannot hold up new work.
	fresh, retries lane
}

// A lane runs a bounded number of jobs at once. Each look fills its queue anew.
type lane struct {
	limit, running int
	queue          []job
}

type job struct {
	planned Outcome
	due     time.Time
	lane    *lane
}

var reaperPolicy = Policy{patient: true}

// watched spares the reaper from reading a record that has not changed.
type watched struct {
	stamp   fileStamp
	rec     *state.Record
	readErr error
	working bool
	// notBefore paces the work whose schedule cannot be written to a record.
	notBefore  time.Time
	straySince time.Time
}

type fileStamp struct {
	inode   uint64
	changed syscall.Timespec
}

// RunReaper watches the ledger until it is empty. It returns at once if another
// reaper is doing so.
func (l *Ledger) RunReaper(strayGrace time.Duration) error {
	ownPath()
	closeInheritedFiles()
	debug.SetGCPercent(50)
	r := &reaper{
		Ledger: l, strayGrace: strayGrace, known: map[state.Name]*watched{},
		finished: make(chan job), fresh: lane{limit: maxTeardowns}, retries: lane{limit: maxRetries},
	}
	defer r.finishWork()
	for {
		held, err := r.takeOffice()
		if held == nil {
			return err
		}
		replaced := r.serve(held)
		held.Release()
		if replaced && l.startReaper(strayGrace) == nil {
			return nil
		}
		// An ADD that saw our lock after our last look relies on this one.
		if _, busy := r.look(); !busy {
			return nil
		}
		if replaced {
			time.Sleep(lookInterval) // The new binary does not start yet.
		}
	}
}

func (r *reaper) takeOffice() (*lock.Lock, error) {
	if err := r.store.PrepareRunDir(); err != nil {
		return nil, err
	}
	for {
		held, err := lock.Try(r.reaperLockPath())
		if !errors.Is(err, lock.ErrBusy) {
			return held, err
		}
		// What turned us away may only have been someone asking.
		if lock.Held(r.reaperLockPath()) {
			return nil, nil
		}
		time.Sleep(time.Millisecond)
	}
}

// serve returns when nothing is left to watch, the lock is lost or the binary is replaced.
func (r *reaper) serve(held *lock.Lock) (replaced bool) {
	defer r.tidy()
	tidied := time.Time{}
	for first := true; ; first = false {
		next, busy := r.look()
		// On a node that always has pods, the reaper never gets to its exit.
		if time.Since(tidied) >= tidyInterval {
			r.tidy()
			tidied = time.Now()
		}
		// Staying for a second look saves an empty node a new reaper for each call.
		if !busy && !first {
			return false
		}
		r.sleepUntil(next)
		if !held.Valid() {
			return false
		}
		if binaryReplaced() {
			return true
		}
	}
}

func (r *reaper) sleepUntil(next time.Time) {
	timer := time.NewTimer(max(time.Until(next), shortestSleep))
	defer timer.Stop()
	for soon := false; ; {
		select {
		case <-timer.C:
			return
		case finished := <-r.finished:
			r.done(finished)
			if !soon {
				soon = true
				timer.Reset(shortestSleep)
			}
		}
	}
}

func (r *reaper) working() bool { return r.fresh.running+r.retries.running > 0 }

func (r *reaper) done(finished job) {
	w := r.known[finished.planned.Name]
	*w = watched{notBefore: w.notBefore}
	finished.lane.running--
	if r.dispatch(finished.lane); !r.working() {
		debug.FreeOSMemory()
	}
}

func (r *reaper) finishWork() {
	for r.fresh.queue, r.retries.queue = nil, nil; r.working(); {
		r.done(<-r.finished)
	}
}

// look starts the work that is due. It returns when to look next, and whether
// anything is left to watch.
func (r *reaper) look() (next time.Time, busy bool) {
	now := time.Now()
	next = now.Add(lookInterval)
	names, err := r.allNames()
	r.census.Expire()
	r.fresh.queue, r.retries.queue = nil, nil
	for _, name := range names {
		w := r.refresh(name)
		if w.working {
			continue
		}
		outcome := r.plan(name, w.rec, w.readErr, reaperPolicy, &r.census)
		busy = busy || r.concernsUs(outcome, w.readErr)
		if due, wanted := r.due(w, outcome, now); wanted && !due.After(now) {
			r.enqueue(outcome, due)
		} else if wanted && due.Before(next) {
			next = due
		}
	}
	for name, w := range r.known {
		if _, exists := slices.BinarySearch(names, name); !exists && !w.working {
			delete(r.known, name)
		}
	}
	r.dispatch(&r.fresh)
	r.dispatch(&r.retries)
	return next, busy || r.working() || err != nil
}

// concernsUs is false for what we could never act on: a record from other
// namespaces, which has a reaper of its own, and a newer release's.
func (r *reaper) concernsUs(outcome Outcome, readErr error) bool {
	if outcome.Record == nil {
		return !errors.Is(readErr, state.ErrNewer) || r.store.HasPin(outcome.Name)
	}
	here, there := pin.CurrentView(), outcome.Record.Netns.View
	return outcome.Verdict.Fate != Alive || here.Net == there.Net && here.PID == there.PID
}

func (r *reaper) refresh(name state.Name) *watched {
	w := r.known[name]
	if w == nil {
		w = new(watched)
		r.known[name] = w
	}
	var stat syscall.Stat_t
	err := syscall.Stat(r.store.RecordPath(name), &stat)
	stamp := fileStamp{stat.Ino, stat.Ctim}
	if w.working || err == nil && stamp == w.stamp && w.rec != nil {
		return w
	}
	w.rec, w.readErr = r.store.Read(name)
	if w.rec != nil {
		w.rec.Chain, w.rec.Result, w.rec.CNIArgs = state.Chain{}, nil, ""
	}
	// Time stamps are coarse: a second write may follow without changing a young one.
	if w.stamp = stamp; time.Since(time.Unix(stat.Ctim.Unix())).Abs() < time.Second {
		w.stamp = fileStamp{}
	}
	return w
}

// due returns when the outcome should be acted on, if ever.
func (r *reaper) due(w *watched, outcome Outcome, now time.Time) (due time.Time, wanted bool) {
	if outcome.Action != Unpin {
		w.straySince = time.Time{}
	} else if w.straySince.IsZero() {
		w.straySince = now
	}
	switch {
	case outcome.Action == Unpin:
		due = w.straySince.Add(r.strayGrace)
	case outcome.Action == Wait && !outcome.needsLock():
		due = outcome.Until
	case !outcome.needsLock():
		return due, false
	case outcome.Action == TearDown && w.rec.NextRetry.Before(now.Add(slowestOfStuck)):
		due = w.rec.NextRetry // Any later one means that the clock was set back.
	}
	if due.Before(w.notBefore) {
		due = w.notBefore
	}
	return due, true
}

func (r *reaper) enqueue(planned Outcome, due time.Time) {
	to := &r.fresh
	// Neither the first retry nor the one that ends the hold may wait behind the others.
	if rec := planned.Record; rec != nil && (rec.State == state.Stuck || rec.Attempts > 1 && !holdIsOver(rec)) {
		to = &r.retries
	}
	to.queue = append(to.queue, job{planned, due, to})
}

func (r *reaper) dispatch(from *lane) {
	slices.SortStableFunc(from.queue, func(a, b job) int { return a.due.Compare(b.due) })
	for ; from.running < from.limit && len(from.queue) > 0; from.queue = from.queue[1:] {
		next := from.queue[0]
		w := r.known[next.planned.Name]
		w.working, w.notBefore = true, time.Now().Add(time.Second)
		from.running++
		go func() {
			r.reap(context.Background(), next.planned, reaperPolicy)
			r.finished <- next
		}()
	}
}

// binaryReplaced reports whether another file now has our binary's path.
func binaryReplaced() bool {
	running, err := os.Stat("/proc/self/exe")
	if err != nil {
		return false
	}
	installed, err := os.Stat(ownPath())
	return err == nil && !os.SameFile(running, installed)
}
