package ledger

import (
	"context"
	"path/filepath"
	"slices"
	"time"

	"cni-ledger/internal/claims"
	"cni-ledger/internal/hostlocal"
	"cni-ledger/internal/netconf"
	"cni-ledger/state"
)

// freeEmptyLeases is for a record of an earlier boot. A power cut leaves
// host-local's newest leases empty, and no DEL finds those.
func (l *Ledger) freeEmptyLeases(ctx context.Context, rec *state.Record) {
	for _, d := range rec.Chain.Delegates {
		config, found := netconf.HostLocalOf(d)
		if !found {
			continue
		}
		leases, _ := hostlocal.Read(filepath.Join(config.DataDir, rec.Network))
		if leases = slices.DeleteFunc(leases, func(lease hostlocal.Lease) bool { return !lease.Empty }); len(leases) == 0 {
			continue
		}
		wanted := claims.Set{Key: rec.Key}
		for _, lease := range leases {
			wanted.Addresses = append(wanted.Addresses, lease.Address)
		}
		survey := claims.TakeOf(l.observer(), rec, wanted)
		removed, err := hostlocal.Remove(ctx, slices.DeleteFunc(leases, func(lease hostlocal.Lease) bool {
			return survey.Doubt != nil || survey.KeyTaken || slices.Contains(survey.Addresses, lease.Address)
		}))
		if err != nil {
			l.warn(rec.Key, "empty leases stay on network %s; run `%s audit`: %v", rec.Network, netconf.Type, err)
		}
		for _, lease := range removed {
			l.store.Log(state.Event{Time: time.Now(), Op: "lease", Key: state.Key{Network: rec.Network}, Note: "freed the empty lease " + lease.Path})
		}
	}
}
