package reaper

import (
	"path/filepath"

	"cni-ledger/internal/node/kernel"
	"cni-ledger/lock"
	"cni-ledger/state"
)

// SupervisedSees reports whether the agent's reaper can do for a record all that
// one in our own mount namespace could. Ours would run in the caller's cgroup.
func SupervisedSees(store state.Store, rec *state.Record) bool {
	here := kernel.CurrentView()
	if here.Mount == kernel.HostMountNamespace() || !lock.Held(store.SupervisorLockPath(here, kernel.BootID())) {
		return false
	}
	paths := []string{store.DataDir}
	if rec != nil {
		paths = append(filepath.SplitList(rec.CNIPath), store.DataDir, rec.Pin)
	}
	if rec != nil && rec.Netns.Path != "" {
		paths = append(paths, rec.Netns.Path, filepath.Dir(rec.Netns.Path))
	}
	return kernel.SharedWithHost(paths...)
}

// LockPath returns the lock that a reaper in our own namespaces holds.
func LockPath(store state.Store) string {
	return store.ReaperLockPath(kernel.CurrentView(), kernel.BootID())
}
