package guard

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"
)

func (r Ruling) String() string {
	held, isHeld := errors.AsType[HeldBackError](r.Refusal)
	switch {
	case errors.As(r.Refusal, new(NotOursError)):
		return "drop"
	case held.InDoubt:
		return "wait in doubt"
	case isHeld:
		return "wait"
	case r.WithholdNetns:
		return "send without a namespace"
	case len(r.Omit) > 0:
		return fmt.Sprint("send without ", slices.Compact(r.Omit))
	}
	return "send"
}

func TestGuard(t *testing.T) {
	late, safe := Question{Late: true}, Question{Late: true, Safe: true}
	address, unread := []netip.Addr{netip.MustParseAddr("10.0.0.2")}, errors.New("unreadable")
	everything := Survey{KeyTaken: true, Addresses: address, Successor: "a pod", Allocating: true, Doubt: unread}
	for name, c := range map[string]struct {
		Question
		Survey
		want string
	}{
		"nobody has anything":             {late, Survey{}, "send"},
		"the link left, and no result":    {Question{Late: true, Bypassed: true}, Survey{}, "drop"},
		"the link left, result cached":    {Question{Late: true, Bypassed: true}, Survey{Cached: true}, "send"},
		"the link left, cache unreadable": {Question{Late: true, Bypassed: true}, Survey{Doubt: unread}, "wait in doubt"},
		"the key is taken":                {safe, everything, "drop"},
		"an address, on another network":  {late, Survey{Addresses: address}, "send without [10.0.0.2]"},
		"a successor":                     {late, Survey{Successor: "a pod"}, "wait"},
		"a successor, safe delegate":      {safe, Survey{Addresses: address, Successor: "a pod"}, "send without [10.0.0.2]"},
		"the device ID, device inside":    {safe, Survey{DeviceTaken: true}, "send"},
		"the device ID, device left":      {Question{Late: true, DeviceLeft: true}, Survey{DeviceTaken: true}, "send without a namespace"},
		"the device left, and is free":    {Question{Late: true, DeviceLeft: true}, Survey{}, "send"},
		"the device is elsewhere":         {Question{DeviceLeft: true, DeviceGone: true}, Survey{}, "send without a namespace"},
		"doubt":                           {safe, Survey{Doubt: unread}, "wait in doubt"},
		"an ADD is allocating":            {Question{Late: true, Exclusive: true}, Survey{Allocating: true}, "wait"},
		"the same, a later delegate":      {late, Survey{Allocating: true}, "send"},
		"the pin, in place of no netns":   {Question{ExtraNetns: true}, Survey{Successor: "a pod"}, "send without a namespace"},
		"the same, safe delegate":         {Question{ExtraNetns: true, Safe: true}, Survey{Successor: "a pod"}, "send"},
		"by name, the namesake runs":      {Question{Late: true, Safe: true, ByName: true}, Survey{Successor: "a pod"}, "send"},
		"by name, the namesake starts":    {Question{Late: true, Safe: true, ByName: true}, Survey{NamesakeAllocating: true}, "wait"},
		"a stale path, device taken":      {Question{Late: true, StalePath: true}, Survey{DeviceTaken: true}, "wait"},
		"the same, from the runtime":      {Question{StalePath: true, NeedsPath: true, DeviceLeft: true}, Survey{DeviceTaken: true}, "send"},
		"no path, device taken":           {Question{NeedsPath: true, NoPath: true, DeviceOnHost: true}, Survey{DeviceTaken: true}, "wait"},
		"no path, device elsewhere":       {Question{NeedsPath: true, NoPath: true}, Survey{}, "wait in doubt"},
		"no path, device free":            {Question{NeedsPath: true, NoPath: true, DeviceOnHost: true}, Survey{}, "send"},
		"the runtime's own DEL":           {Question{}, everything, "send without [10.0.0.2]"},
	} {
		if got := c.rule(c.Survey).String(); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
