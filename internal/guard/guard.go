// Package guard says whether a DEL may be sent now, and with what, so that it
// harms no live pod. It changes nothing, and reads the node through an observer.
package guard

import (
	"errors"
	"fmt"
	"net/netip"

	"cni-ledger/internal/claims"
	"cni-ledger/internal/liveness"
	"cni-ledger/state"
)

// A HeldBackError is the answer that a DEL must wait.
type HeldBackError struct{ error }

// A NotOursError is the answer that no DEL may ever be sent.
type NotOursError struct{ error }

// Refused reports whether err is either answer.
func Refused(err error) bool {
	return errors.As(err, new(HeldBackError)) || errors.As(err, new(NotOursError))
}

// A Question is a DEL that is about to be sent.
type Question struct {
	// Late: the plain chain would not be sending it now.
	Late bool
	// Safe: the delegate goes by container ID, CNI_NETNS and prevResult alone.
	Safe bool
	// Exclusive: it is late, and the delegate's ADD runs before a new pod's address is known.
	Exclusive bool
	// Bypassed: the link left the pin before any DEL came to us.
	Bypassed bool
	// ExtraNetns: the runtime's DEL has no namespace, so the pin is more than the plain chain would give.
	ExtraNetns bool
	// ExtraAddresses: prevResult has addresses that our link does not hold, or that the plain chain would not give.
	ExtraAddresses bool
	// DeviceLeft: this is the owner, and its device is not in the pin.
	// DeviceGone: nor may it be touched, as it is in another namespace or we have handed it back.
	DeviceLeft, DeviceGone bool
}

// A Ruling is what the guard allows.
type Ruling struct {
	// Refusal is nil, a HeldBackError or a NotOursError.
	Refusal       error
	Omit          []netip.Addr
	WithholdNetns bool
}

// Ask gives the ruling on a DEL of the record. An ordinary one is spared the look at the node.
func (q Question) Ask(o liveness.Observer, rec *state.Record) Ruling {
	extra := q.DeviceLeft || q.ExtraAddresses || q.ExtraNetns && !q.Safe
	if !q.Late && (!extra || claims.Of(rec).IsEmpty()) {
		return q.rule(Survey{})
	}
	return q.rule(Take(o, rec, claims.Of(rec)))
}

// rule never holds back a DEL that the plain chain would send too. But even that
// is not given what has passed to a live pod.
func (q Question) rule(s Survey) Ruling {
	r := Ruling{Omit: s.Addresses, WithholdNetns: q.DeviceGone || q.DeviceLeft && s.DeviceTaken}
	r.WithholdNetns = r.WithholdNetns || q.ExtraNetns && !q.Safe && s.Successor != ""
	switch {
	case !q.Late:
	case s.KeyTaken:
		r.Refusal = NotOursError{errors.New("a live pod has its key")}
	case s.Doubt != nil:
		r.Refusal = HeldBackError{fmt.Errorf("cannot tell whether a live pod has its claims: %w", s.Doubt)}
	case q.Bypassed && !s.Cached:
		r.Refusal = NotOursError{errors.New("its DEL was run without the ledger")}
	case !q.Safe && s.Successor != "":
		r.Refusal = HeldBackError{errors.New(s.Successor)}
	case q.Exclusive && s.Allocating:
		r.Refusal = HeldBackError{errors.New("an ADD in progress may get its address")}
	}
	return r
}
