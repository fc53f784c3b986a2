package main

import (
	"context"

	"cni-ledger/internal/node/kernel"
	"cni-ledger/lock"
)

// keepReaper runs the reaper as a process of its own, which the agent's server and clients cannot hold up.
func (a *agent) keepReaper(ctx context.Context) {
	restart(ctx, "the reaper", func() error {
		a.reaping.Store(true)
		defer a.reaping.Store(false)
		return kernel.OnHost(a.command(ctx, "reaper", "--supervised").Run)
	})
}

func (a *agent) reaperRuns() (runs bool) {
	_ = kernel.OnHost(func() error {
		runs = lock.Held(a.store.SupervisorLockPath(kernel.CurrentView(), kernel.BootID()))
		return nil
	})
	return runs
}
