package main

import (
	"context"

	"cni-ledger/internal/host"
	"cni-ledger/lock"
	"cni-ledger/state/pin"
)

// keepReaper runs the reaper as a process of its own, which the agent's server and clients cannot hold up.
func (a *agent) keepReaper(ctx context.Context) {
	restart(ctx, "the reaper", func() error {
		a.reaping.Store(true)
		defer a.reaping.Store(false)
		return host.Do(a.command(ctx, "reaper", "--supervised").Run)
	})
}

func (a *agent) reaperRuns() (runs bool) {
	_ = host.Do(func() error {
		runs = lock.Held(a.store.SupervisorLockPath(pin.CurrentView(), pin.BootID()))
		return nil
	})
	return runs
}
