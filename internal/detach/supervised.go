package detach

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"cni-ledger/internal/netconf"
	"cni-ledger/internal/node/kernel"
	"cni-ledger/internal/reaper"
	"cni-ledger/lock"
	"cni-ledger/plugin/delegate"
	"cni-ledger/state"
)

// ServeSupervised is Serve for a process that something restarts. It takes the
// place of a reaper that a call started, and stays until it is told to stop.
func ServeSupervised(store state.Store, strayGrace time.Duration) error {
	if kernel.CurrentView().Mount != kernel.HostMountNamespace() {
		return errors.New("a supervised reaper must be in the mount namespace of PID 1")
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	// What plugins say may hold secrets, and is not for a pod's log. Warnings are in the event log too.
	r, _ := newReaper(store, strayGrace, io.Discard)
	r.Stays = true
	// The locks go first, so that calls start a reaper again while our last jobs end.
	defer r.Wait()
	for ctx.Err() == nil {
		supervisor, held, err := takeOver(store)
		if errors.Is(err, lock.ErrBusy) {
			// Another agent's reaper has the node.
			sleep(ctx, time.Second)
			continue
		} else if err != nil {
			return err
		}
		runWhile(ctx, r, func() bool { return supervisor.Valid() && held.Valid() })
		supervisor.Release()
		held.Release()
	}
	return leaveSuccessor(store, strayGrace)
}

// leaveSuccessor starts the reaper that a call would have, since no call may
// come. It ends when the ledger is empty, or when the next agent takes over.
func leaveSuccessor(store state.Store, strayGrace time.Duration) error {
	records, _, err := store.ReadAll()
	for _, rec := range records {
		if binary, missing := delegate.Find(netconf.Type, rec.CNIPath); missing == nil && rec.Options.Reaper {
			pid, err := start(binary, store, strayGrace)
			if err == nil {
				err = kernel.MoveToHostCgroups(pid)
			}
			return err
		}
	}
	return err
}

// takeOver deletes the lock of a reaper that a call started. Every release takes
// that for the sign to finish its jobs and go, and until then the two are kept
// apart by each attachment's own lock.
func takeOver(store state.Store) (supervisor, held *lock.Lock, err error) {
	if err := store.PrepareRunDir(); err != nil {
		return nil, nil, err
	}
	supervisor, err = lock.Try(store.SupervisorLockPath(kernel.CurrentView(), kernel.BootID()))
	if err != nil {
		return nil, nil, err
	}
	for held == nil && err == nil {
		held, err = lockReaper(store)
		if held == nil && err == nil {
			err = os.Remove(reaper.LockPath(store))
		}
	}
	if err != nil {
		supervisor.Release()
	}
	return supervisor, held, err
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
