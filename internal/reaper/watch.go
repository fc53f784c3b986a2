package reaper

import (
	"syscall"
	"time"

	"cni-ledger/internal/node/kernel"
	"cni-ledger/state"
)

const (
	// debounce lets one look serve a burst of changes.
	debounce = 500 * time.Millisecond
	// operationsInterval is how soon an operation that mounts nothing is noticed.
	operationsInterval = 3 * time.Second
)

// A watch sleeps until a look at the ledger could find something new.
type watch struct {
	kernel.Watch
	changes   chan struct{}
	processes map[state.Name]watchedProcess
}

// A watchedProcess is in a namespace that no mount names. While it runs, that is not abandoned.
type watchedProcess struct {
	path string
	// stop is nil if no process would do.
	stop func()
}

// newWatch starts a watch, for the life of the process.
func newWatch(store state.Store) *watch {
	w := &watch{Watch: kernel.NewWatch(), changes: make(chan struct{}, 1)}
	go w.run(store.LockPath(""))
	return w
}

// run goes by the time of locksDir too, which every operation changes, even one that is then killed.
func (w *watch) run(locksDir string) {
	var seen, now syscall.Stat_t
	for {
		changed := w.Wait(operationsInterval)
		_ = syscall.Stat(locksDir, &now)
		if !changed && now.Mtim == seen.Mtim {
			continue
		}
		time.Sleep(debounce)
		// The look that follows covers all that has happened until now.
		w.Wait(0)
		_ = syscall.Stat(locksDir, &seen)
		select {
		case w.changes <- struct{}{}:
		default:
		}
	}
}

// follow finds a process for each plan that is Unwatched. One that is still there
// at the next look is no passing visitor, and its plan is then watched.
func (w *watch) follow(plans []Outcome, census *kernel.Census) {
	earlier := w.processes
	w.processes = map[state.Name]watchedProcess{}
	var inhabited map[uint64]string
	for i, plan := range plans {
		if !plan.Unwatched {
			continue
		}
		id := plan.Record.Netns.ID
		if known, found := earlier[plan.Name]; found && (known.path == "" || kernel.Holds(known.path, id)) {
			w.processes[plan.Name], plans[i].Unwatched = known, known.stop == nil
			delete(earlier, plan.Name)
			continue
		}
		if inhabited == nil {
			inhabited, _ = census.Inhabited()
		}
		w.processes[plan.Name] = watchedProcess{inhabited[id.Inode], w.Follow(inhabited[id.Inode])}
	}
	for _, gone := range earlier {
		if gone.stop != nil {
			gone.stop()
		}
	}
}
