package teardown

import (
	"cmp"
	"context"
	"os"
	"time"

	"cni-ledger/internal/claims"
	"cni-ledger/internal/guard"
	"cni-ledger/internal/netconf"
	"cni-ledger/internal/residue"
	"cni-ledger/state"
)

// freeEmptyLeases is for a record of an earlier boot. A power cut leaves
// host-local's newest leases empty, and no DEL finds those.
func (t *attempt) freeEmptyLeases(ctx context.Context) {
	rec := t.Rec
	listing := residue.Leases.List(residue.ScopeOf(rec))
	wanted := claims.Set{Key: rec.Key}
	for _, item := range listing.Items {
		if item.Empty {
			wanted.Addresses = append(wanted.Addresses, item.Addresses...)
		}
	}
	if len(wanted.Addresses) == 0 {
		return
	}
	survey := guard.Take(t.Observer(), rec, wanted)
	if survey.Doubt != nil || survey.KeyTaken {
		return
	}
	outcomes := listing.Remove(ctx, func(item residue.Item) bool {
		return item.Empty && len(claims.Common(item.Addresses, survey.Addresses)) == 0
	})
	var failure error
	for path, err := range outcomes {
		failure = cmp.Or(failure, err)
		if err == nil {
			key := state.Key{Network: rec.Network}
			t.Store.Log(state.Event{Time: time.Now(), Op: "lease", Key: key, Note: "freed the empty lease " + path})
		}
	}
	if failure != nil {
		t.Warn(rec.Key, "empty leases stay on network %s; run `%s audit`: %v", rec.Network, netconf.Type, failure)
	}
}

// forgetCached is for a late teardown that has freed an adopted pod's address.
// Multus and CRI-O would replay their cached result past us, when another pod may have it.
func (t *attempt) forgetCached() {
	rec := t.Rec
	if !rec.Adopted || !t.why.Trigger.isLate() || rec.Steps[rec.Owner].Owed() {
		return
	}
	for e := range t.Observer().Node.Cache() {
		if e != nil && e.Key == rec.Key && e.Written.Equal(rec.Created) {
			_ = os.Remove(e.Path)
		}
	}
	rec.Bypassed = false
}
