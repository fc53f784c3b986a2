package ledger

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"

	"cni-ledger/internal/claims"
)

func (r ruling) String() string {
	switch {
	case errors.As(r.refusal, new(notOursError)):
		return "drop"
	case errors.As(r.refusal, new(heldBackError)):
		return "wait"
	case r.withholdNetns:
		return "send without a namespace"
	case len(r.omit) > 0:
		return fmt.Sprint("send without ", r.omit)
	}
	return "send"
}

func TestGuard(t *testing.T) {
	late, safe := question{late: true}, question{late: true, safe: true}
	address, unread := []netip.Addr{netip.MustParseAddr("10.0.0.2")}, errors.New("unreadable")
	everything := claims.Survey{KeyTaken: true, Addresses: address, Successor: "a pod", Allocating: true, Doubt: unread}
	for name, c := range map[string]struct {
		question
		claims.Survey
		want string
	}{
		"nobody has anything":             {late, claims.Survey{}, "send"},
		"the link left, and no result":    {question{late: true, bypassed: true}, claims.Survey{}, "drop"},
		"the link left, result cached":    {question{late: true, bypassed: true}, claims.Survey{Cached: true}, "send"},
		"the link left, cache unreadable": {question{late: true, bypassed: true}, claims.Survey{Doubt: unread}, "wait"},
		"the key is taken":                {safe, everything, "drop"},
		"an address, on another network":  {late, claims.Survey{Addresses: address}, "send without [10.0.0.2]"},
		"a successor":                     {late, claims.Survey{Successor: "a pod"}, "wait"},
		"a successor, safe delegate":      {safe, claims.Survey{Addresses: address, Successor: "a pod"}, "send without [10.0.0.2]"},
		"the device ID, device inside":    {safe, claims.Survey{DeviceTaken: true}, "send"},
		"the device ID, device left":      {question{late: true, deviceLeft: true}, claims.Survey{DeviceTaken: true}, "send without a namespace"},
		"the device left, and is free":    {question{late: true, deviceLeft: true}, claims.Survey{}, "send"},
		"the device is elsewhere":         {question{deviceLeft: true, deviceGone: true}, claims.Survey{}, "send without a namespace"},
		"doubt":                           {safe, claims.Survey{Doubt: unread}, "wait"},
		"an ADD is allocating":            {question{late: true, exclusive: true}, claims.Survey{Allocating: true}, "wait"},
		"the same, a later delegate":      {late, claims.Survey{Allocating: true}, "send"},
		"the pin, in place of no netns":   {question{extraNetns: true}, claims.Survey{Successor: "a pod"}, "send without a namespace"},
		"the same, safe delegate":         {question{extraNetns: true, safe: true}, claims.Survey{Successor: "a pod"}, "send"},
		"the runtime's own DEL":           {question{}, everything, "send without [10.0.0.2]"},
	} {
		if got := c.rule(c.Survey).String(); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
