package ledger

import (
	"errors"
	"fmt"
	"net/netip"

	"cni-ledger/internal/claims"
	"cni-ledger/internal/netconf"
)

// A heldBackError is the guard's answer that a DEL must wait.
type heldBackError struct{ error }

// A notOursError is the guard's answer that no DEL may ever be sent.
type notOursError struct{ error }

func fromGuard(err error) bool {
	return errors.As(err, new(heldBackError)) || errors.As(err, new(notOursError))
}

// A question is a DEL that is about to be sent.
type question struct {
	late bool
	// safe: the delegate goes by container ID, CNI_NETNS and prevResult alone.
	safe bool
	// exclusive: it is late, and the delegate's ADD runs before a new pod's address is known.
	exclusive bool
	// bypassed: the link left the pin before any DEL came to us.
	bypassed bool
	// extraNetns: the runtime's DEL has no namespace, so the pin is more than the plain chain would give.
	extraNetns bool
	// extraAddresses: prevResult has addresses that our link does not hold, or that the plain chain would not give.
	extraAddresses bool
	// deviceLeft: this is the owner, and its device is not in the pin.
	// deviceGone: nor may it be touched, as it is in another namespace or we have handed it back.
	deviceLeft, deviceGone bool
}

// A ruling is what the guard allows.
type ruling struct {
	// refusal is nil, a heldBackError or a notOursError.
	refusal       error
	omit          []netip.Addr
	withholdNetns bool
}

// rule is the guard. A DEL that the plain chain would send too is never held
// back, but even that is not given what has passed to a live pod.
func (q question) rule(s claims.Survey) ruling {
	r := ruling{omit: s.Addresses, withholdNetns: q.deviceGone || q.deviceLeft && s.DeviceTaken}
	r.withholdNetns = r.withholdNetns || q.extraNetns && !q.safe && s.Successor != ""
	switch {
	case !q.late:
	case s.KeyTaken:
		r.refusal = notOursError{errors.New("a live pod has its key")}
	case s.Doubt != nil:
		r.refusal = heldBackError{fmt.Errorf("cannot tell whether a live pod has its claims: %w", s.Doubt)}
	case q.bypassed && !s.Cached:
		r.refusal = notOursError{errors.New("its DEL was run without the ledger")}
	case !q.safe && s.Successor != "":
		r.refusal = heldBackError{errors.New(s.Successor)}
	case q.exclusive && s.Allocating:
		r.refusal = heldBackError{errors.New("an ADD in progress may get its address")}
	}
	return r
}

func (d *deletion) question() question {
	t, rec := d.teardown, d.teardown.rec
	plugin := rec.Chain.Delegates[d.position]
	known, addressed := netconf.KnownSafe(plugin), len(claims.Of(rec).Addresses) > 0
	q := question{
		late: d.late, safe: known || plugin.SafeLateDel, bypassed: rec.Bypassed, extraNetns: t.why.withoutNetns && t.target.own != nil,
		// No plugin in the table both gets an address and removes things by it.
		exclusive:      d.late && addressed && !known && !rec.Steps[d.position].GotAddress,
		extraAddresses: addressed && (t.target.own == nil || rec.LinkLeft || !rec.CameUp()),
	}
	if d.position == rec.Owner {
		q.deviceLeft, q.deviceGone = t.target.deviceWhereabouts(d.late || q.extraNetns)
	}
	return q
}

// survey spares an ordinary DEL the look at the node.
func (d *deletion) survey(q question) claims.Survey {
	if q.late || q.deviceLeft || q.extraAddresses || q.extraNetns && !q.safe {
		return claims.Take(d.teardown.attachment.ledger.observer(), d.teardown.rec)
	}
	return claims.Survey{}
}
