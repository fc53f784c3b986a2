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
	// lookInterval has the reaper notice new work within 5 s, with time to spare.
	lookInterval = 3 * time.Second
	// shortestSleep lets one look serve many teardowns that end close together.
	shortestSleep = 100 * time.Millisecond
	// Retries have slots of their own, so that delegates that are known to hang
	// cannot hold up new work.
	maxRetries = 2
)

// A reaper does the teardowns that nobody else will come back for.
type reaper struct {
	*Ledger
	// strayGrace stands in for the orphanGrace of a pin that has no record.
	strayGrace time.Duration
	census     pin.Census
	known      map[state.Name]*watched
	working    int
	finished   chan state.Name
	fresh      chan struct{}
	retries    chan struct{}
}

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
	debug.SetGCPercent(25)
	r := &reaper{
		Ledger: l, strayGrace: strayGrace, known: map[state.Name]*watched{},
		finished: make(chan state.Name), fresh: make(chan struct{}, maxTeardowns), retries: make(chan struct{}, maxRetries),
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
		held, err := lock.Try(r.store.ReaperLockPath())
		if !errors.Is(err, lock.ErrBusy) {
			return held, err
		}
		// What turned us away may only have been someone asking.
		if r.store.ReaperRuns() {
			return nil, nil
		}
		time.Sleep(time.Millisecond)
	}
}

// serve returns when nothing is left to watch, the lock is lost or the binary is replaced.
func (r *reaper) serve(held *lock.Lock) (replaced bool) {
	defer r.tidy()
	for first := true; ; first = false {
		next, busy := r.look()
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
		case name := <-r.finished:
			r.done(name)
			if !soon {
				soon = true
				timer.Reset(shortestSleep)
			}
		}
	}
}

func (r *reaper) done(name state.Name) {
	*r.known[name] = watched{notBefore: r.known[name].notBefore}
	if r.working--; r.working == 0 {
		debug.FreeOSMemory()
	}
}

func (r *reaper) finishWork() {
	for r.working > 0 {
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
	for _, name := range names {
		w := r.refresh(name)
		if w.working {
			continue
		}
		outcome := r.plan(name, w.rec, w.readErr, Policy{}, &r.census)
		// A newer release's record is not ours to wait for, though its pin is.
		busy = busy || !errors.Is(w.readErr, state.ErrNewer) || r.store.HasPin(name)
		if due, wanted := r.due(w, outcome, now); wanted && !due.After(now) {
			r.start(w, outcome)
		} else if wanted && due.Before(next) {
			next = due
		}
	}
	for name, w := range r.known {
		if _, exists := slices.BinarySearch(names, name); !exists && !w.working {
			delete(r.known, name)
		}
	}
	return next, busy || r.working > 0 || err != nil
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

func (r *reaper) start(w *watched, planned Outcome) {
	slots := r.fresh
	// The attempt that ends the hold must not queue behind the stuck.
	if rec := w.rec; rec != nil && rec.LastError != "" && (rec.State == state.Stuck || !holdIsOver(rec)) {
		slots = r.retries
	}
	w.working, w.notBefore = true, time.Now().Add(time.Second)
	r.working++
	go func() {
		slots <- struct{}{}
		r.reap(context.Background(), planned, Policy{})
		<-slots
		r.finished <- planned.Name
	}()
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
