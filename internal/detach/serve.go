package detach

import (
	"context"
	"errors"
	"io"
	"os"
	"runtime/debug"
	"time"

	"cni-ledger/internal/ledger"
	"cni-ledger/internal/reaper"
	"cni-ledger/lock"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

const checkInterval = 4 * time.Second

// Serve reaps until the ledger is empty. It returns at once if another reaper is doing so.
func Serve(store state.Store, strayGrace time.Duration, messages io.Writer) error {
	ownPath()
	closeInheritedFiles()
	debug.SetGCPercent(50)
	monitor := ledger.New(store, ledger.Reaper, messages).Monitor()
	r := reaper.New(monitor, reaper.Clock{Now: time.Now, After: time.After}, strayGrace, func(ledger.Outcome) { debug.FreeOSMemory() })
	defer r.Wait()
	for {
		held, err := lockReaper(store)
		if held == nil {
			return err
		}
		ctx, stop := context.WithCancel(context.Background())
		go func() {
			awaitChange(ctx, held)
			stop()
		}()
		r.Run(ctx)
		stop()
		held.Release()
		if binaryReplaced() && Start(store, strayGrace) == nil {
			return nil
		}
		// An ADD that came after the last look saw our lock, and started no reaper.
		if plans, err := monitor.Plan(); len(plans) == 0 && err == nil {
			return nil
		}
	}
}

// lockReaper returns nils if another reaper has the lock.
func lockReaper(store state.Store) (*lock.Lock, error) {
	if err := store.PrepareRunDir(); err != nil {
		return nil, err
	}
	for path := store.ReaperLockPath(pin.CurrentView(), pin.BootID()); ; time.Sleep(time.Millisecond) {
		// Try also fails while someone's lock.Held has a shared lock.
		if held, err := lock.Try(path); !errors.Is(err, lock.ErrBusy) {
			return held, err
		}
		if lock.Held(path) {
			return nil, nil
		}
	}
}

// awaitChange returns when the lock's file is deleted, the binary is replaced or ctx ends.
func awaitChange(ctx context.Context, held *lock.Lock) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(checkInterval):
		}
		if !held.Valid() || binaryReplaced() {
			return
		}
	}
}

func binaryReplaced() bool {
	running, err := os.Stat("/proc/self/exe")
	if err != nil {
		return false
	}
	installed, err := os.Stat(ownPath())
	return err == nil && !os.SameFile(running, installed)
}
