package guard

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"cni-ledger/internal/liveness"
	"cni-ledger/internal/netconf"
	"cni-ledger/internal/node"
	"cni-ledger/internal/node/kernel"
	"cni-ledger/state"
)

// nested reports whether one of two records in a namespace may be a ledger around the other.
func nested(a, b *state.Record) bool {
	around := func(outer, inner *state.Record) bool {
		return slices.Contains(inner.Within, outer.Name()) || netconf.RunsNetworks(&outer.Chain)
	}
	return around(a, b) || around(b, a)
}

// LinkIsTaken answers whether the link with rec's ifname and the given index is that of another network in the ledger.
func LinkIsTaken(o liveness.Observer, rec *state.Record, index int) kernel.Answer {
	siblings, err := o.Siblings(rec)
	taken := slices.ContainsFunc(siblings, func(other *state.Record) bool {
		has := other.Link == index || other.State == state.Adding && other.Created.After(rec.Created)
		return has && other.IfName == rec.IfName && !nested(rec, other)
	})
	return kernel.AnswerOf(taken, err)
}

// CachedLinkIsTaken is LinkIsTaken for a network that does not pass through the ledger.
func CachedLinkIsTaken(o liveness.Observer, rec *state.Record) kernel.Answer {
	if netconf.RunsNetworks(&rec.Chain) {
		return kernel.No
	}
	var doubt error
	for e, err := range o.Node.Cache() {
		file, isFile := errors.AsType[*node.FileError](err)
		// A damaged file can be this link's only if it is named for this container.
		if o.MayHidePod(err) && (!isFile || file.Err != nil || strings.Contains(file.Path, "-"+rec.ContainerID+"-")) {
			doubt = err
		}
		if e == nil || e.Key == rec.Key || e.IfName != rec.IfName || e.RunsNetworks {
			continue
		}
		id, err := o.LiveIn(e)
		if id == rec.Netns.ID {
			return kernel.Yes
		}
		doubt = cmp.Or(doubt, err)
	}
	return kernel.AnswerOf(false, doubt)
}
