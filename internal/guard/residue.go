package guard

import (
	"errors"
	"fmt"
	"net/netip"

	"cni-ledger/internal/claims"
	"cni-ledger/internal/liveness"
	"cni-ledger/state"
)

// AskResidue gives the ruling on removing what a record's DELs have left, which has
// those addresses. inOwnAdd is set if the teardown is part of an ADD of that container.
func AskResidue(o liveness.Observer, rec *state.Record, addresses []netip.Addr, inOwnAdd bool) Ruling {
	// An ADD that bypasses the ledger runs until it has its cache entry, so this is asked first.
	inCalls, callsErr := o.Node.ContainersInCalls()
	s := Take(o, rec, claims.Set{Key: rec.Key, Addresses: addresses})
	taken, err := idIsTaken(o, rec)
	r := Ruling{Omit: s.Addresses}
	switch doubt := errors.Join(s.Doubt, err, callsErr); {
	case s.KeyTaken:
		r.Refusal = NotOursError{errors.New("a live pod has its key")}
	case taken:
		r.Refusal = Wait("a live pod has its container ID")
	case inCalls[rec.ContainerID] == "ADD" && !inOwnAdd:
		r.Refusal = Wait("an ADD with its container ID is in progress")
	case doubt != nil:
		r.Refusal = Doubt(fmt.Errorf("cannot tell whether a live pod has it: %w", doubt))
	}
	return r
}

// idIsTaken reports whether another attachment of the container is alive. Some rules go by its ID alone.
func idIsTaken(o liveness.Observer, rec *state.Record) (taken bool, doubt error) {
	records, _, doubt := o.Store.ReadAll()
	for _, other := range records {
		if other.ContainerID == rec.ContainerID && other.Key != rec.Key && mayLive(o, other) && !nested(rec, other) {
			return true, nil
		}
	}
	for e := range o.Node.Cache() {
		// Loopback's entry has no link to lose, and Multus's own stands for its networks'.
		if e == nil || e.ContainerID != rec.ContainerID || e.Key == rec.Key || e.IfName == "lo" || e.RunsNetworks {
			continue
		}
		id, err := o.LiveIn(e)
		if id.Inode != 0 {
			return true, nil
		}
		doubt = errors.Join(doubt, err)
	}
	return false, doubt
}
