package claims

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"cni-ledger/internal/liveness"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// A Survey says who has an attachment's claims now.
type Survey struct {
	// KeyTaken: a live pod has the same key.
	KeyTaken bool
	// Cached: a runtime's cache holds the attachment's result.
	Cached bool
	// Addresses are those that live pods have.
	Addresses []netip.Addr
	// DeviceTaken: a live pod has one of its device IDs.
	DeviceTaken bool
	// Successor names a live pod that has its name, or an address and is not
	// known to be on another network.
	Successor string
	// Allocating: an ADD on its network has yet to learn its address.
	Allocating bool
	// Doubt is the evidence that could not be read.
	Doubt error
}

// A surveyor fills in a Survey.
type surveyor struct {
	Survey
	rec    *state.Record
	claims Set
	// own is the namespace of a record that names none, if the cache knows it.
	own pin.ID
	// explained holds the addresses whose network a record or an entry gives, by namespace.
	explained map[pin.ID][]netip.Addr
}

// Take looks at the node, the caches and the ledger, in the order in which an
// ADD that overlaps the survey is least likely to be missed.
func Take(observer liveness.Observer, rec *state.Record) Survey {
	return TakeOf(observer, rec, Of(rec))
}

// TakeOf is Take for other claims than the record's own.
func TakeOf(observer liveness.Observer, rec *state.Record, claims Set) Survey {
	s := &surveyor{rec: rec, claims: claims, explained: map[pin.ID][]netip.Addr{}}
	assigned, err := findAddresses(rec, s.claims.Addresses)
	s.doubt(err)
	s.askCacheForKey()
	s.askCache()
	s.askLedger(observer)
	for _, a := range assigned {
		if s.isOwn(a.netns) {
			continue
		}
		s.Addresses = append(s.Addresses, a.address)
		if !slices.Contains(s.explained[a.netns], a.address) {
			s.Successor = cmp.Or(s.Successor, fmt.Sprintf("the pod in %s has its address %s", a.path, a.address))
		}
	}
	return s.Survey
}

func (s *surveyor) doubt(err error) { s.Doubt = errors.Join(s.Doubt, err) }

func (s *surveyor) isOwn(id pin.ID) bool { return id == s.own || isOwn(s.rec, id) }

func (s *surveyor) askCacheForKey() {
	e, err := entryFor(s.rec.Key)
	if s.doubt(err); e == nil {
		return
	}
	id, err := e.LiveIn()
	s.doubt(err)
	s.Cached = e.holds(s.rec)
	if s.rec.Netns.ID == (pin.ID{}) && e.Written.Before(s.rec.Created) {
		s.own = id // A DEL with no namespace, for a pod that predates us.
	}
	ours := e.Wrapped && s.Cached
	s.KeyTaken = id != pin.ID{} && !ours && (!s.isOwn(id) || e.supersedes(s.rec))
}

func (s *surveyor) askCache() {
	if s.claims.IsEmpty() {
		return
	}
	entries, err := otherEntries(s.rec.Key)
	s.doubt(err)
	for _, e := range entries {
		if !s.claims.Shares(e.Set) {
			continue
		}
		id, err := e.LiveIn()
		if s.doubt(err); id != (pin.ID{}) && !s.isOwn(id) {
			s.note(e.Set, id)
		}
	}
}

func (s *surveyor) askLedger(observer liveness.Observer) {
	rivals, err := Index{observer.Store}.Rivals(s.claims, InAllocation)
	s.doubt(err)
	for _, other := range rivals {
		// A busy record that is not being added is judged by its pod, not by who works on it.
		adding := other.State == state.Adding && observer.Store.Busy(other.Name())
		if !adding && (other.State != state.Attached || !observer.Judge(other).MayLive()) || isOwn(s.rec, other.Netns.ID) && nested(s.rec, other) {
			continue
		}
		s.Allocating = s.Allocating || other.Network == s.rec.Network && Allocating(other)
		s.note(Of(other), other.Netns.ID)
	}
}

// note takes in the claims of a live pod.
func (s *surveyor) note(live Set, netns pin.ID) {
	shared := common(s.claims.Addresses, live.Addresses)
	s.Addresses = append(s.Addresses, shared...)
	s.explained[netns] = append(s.explained[netns], shared...)
	s.DeviceTaken = s.DeviceTaken || s.claims.SharesDevice(live)
	if s.claims.sharesName(live) {
		s.Successor = cmp.Or(s.Successor, live.owner()+" has its name")
	} else if len(shared) > 0 && live.Network == s.claims.Network {
		s.Successor = cmp.Or(s.Successor, fmt.Sprintf("%s has its address %s", live.owner(), shared[0]))
	}
}
