package claims

import (
	"errors"
	"slices"

	"cni-ledger/internal/netconf"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// Siblings returns the other records whose pins hold rec's namespace.
func Siblings(store state.Store, rec *state.Record) (siblings []*state.Record, err error) {
	pins, err := store.Pins()
	for _, name := range pins {
		if pin.Holds(store.PinPath(name), rec.Netns.ID) && name != rec.Name() {
			other, readErr := store.Read(name)
			if err = errors.Join(err, readErr); other != nil {
				siblings = append(siblings, other)
			}
		}
	}
	return siblings, err
}

// nested reports whether one of two records in a namespace may be a ledger around the other.
func nested(a, b *state.Record) bool {
	return slices.Contains(a.Within, b.Name()) || slices.Contains(b.Within, a.Name()) || netconf.RunsNetworks(&a.Chain) || netconf.RunsNetworks(&b.Chain)
}

// Link says whether the link with rec's ifname and the given index belongs to another network.
func Link(store state.Store, rec *state.Record, index int) Holder {
	siblings, err := Siblings(store, rec)
	switch {
	case slices.ContainsFunc(siblings, func(other *state.Record) bool {
		has := other.Link == index || other.State == state.Adding && other.Created.After(rec.Created)
		return has && other.IfName == rec.IfName && !nested(rec, other)
	}):
		return LivePod
	case err != nil:
		return Unknown
	}
	return Nobody
}

// CachedLink is Link for a network that does not pass through the ledger.
func CachedLink(rec *state.Record) Holder {
	entries, err := otherEntries(rec.Key)
	for _, e := range entries {
		if e.IfName != rec.IfName || e.RunsNetworks || netconf.RunsNetworks(&rec.Chain) {
			continue
		}
		id, readErr := e.LiveIn()
		if err = errors.Join(err, readErr); id == rec.Netns.ID {
			return LivePod
		}
	}
	if err != nil {
		return Unknown
	}
	return Nobody
}
