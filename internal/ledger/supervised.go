package ledger

import (
	"path/filepath"

	"cni-ledger/internal/host"
	"cni-ledger/lock"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// supervisedSees reports whether the agent's reaper can do for a record all that
// one in our own mount namespace could. Ours would run in the caller's cgroup.
func supervisedSees(store state.Store, rec *state.Record) bool {
	here := pin.CurrentView()
	if here.Mount == pin.HostMountNamespace() || !lock.Held(store.SupervisorLockPath(here, pin.BootID())) {
		return false
	}
	paths := []string{store.DataDir}
	if rec != nil {
		paths = append(filepath.SplitList(rec.CNIPath), store.DataDir, rec.Pin)
	}
	if rec != nil && rec.Netns.Path != "" {
		paths = append(paths, rec.Netns.Path, filepath.Dir(rec.Netns.Path))
	}
	return host.Shares(paths...)
}
