package liveness

import (
	"testing"

	"cni-ledger/state"
	"cni-ledger/state/pin"
)

func TestDecide(t *testing.T) {
	const attached, yes, no = state.Attached, pin.Yes, pin.No
	for name, c := range map[string]struct {
		evidence
		want Fate
	}{
		"running pod":                    {evidence{state: attached, named: yes, occupied: yes}, Alive},
		"pod with no process yet":        {evidence{state: attached, named: yes, occupied: no}, Alive},
		"path gone, process inside":      {evidence{state: attached, named: no, occupied: yes}, Alive},
		"path gone, processes unseen":    {evidence{state: attached, named: no}, InDoubt},
		"path unseen, no process":        {evidence{state: attached, occupied: no}, InDoubt},
		"nothing known":                  {evidence{}, InDoubt},
		"path gone, no process":          {evidence{state: attached, named: no, occupied: no}, Abandoned},
		"abandoned, seen from elsewhere": {evidence{state: attached, named: no, occupied: no, misplaced: true}, InDoubt},
		"unlisted, no process":           {evidence{state: attached, named: yes, occupied: no, unlisted: true}, Dead},
		"unlisted, process inside":       {evidence{state: attached, named: no, occupied: yes, unlisted: true}, Alive},
		"unlisted, processes unseen":     {evidence{state: attached, named: no, unlisted: true}, InDoubt},
		"unlisted, in flight":            {evidence{state: state.Adding, busy: true, unlisted: true}, InFlight},
		"ADD in flight":                  {evidence{state: state.Adding, busy: true}, InFlight},
		"ADD interrupted":                {evidence{state: state.Adding, named: yes, occupied: yes}, Dead},
		"half removed":                   {evidence{state: state.Removing, named: yes}, Dead},
		"half removed, from elsewhere":   {evidence{state: state.Removing, misplaced: true}, InDoubt},
		"unreadable record":              {evidence{unreadable: state.ErrDamaged, named: no, occupied: no}, InDoubt},
		"stuck":                          {evidence{state: state.Stuck}, Dead},
		"earlier boot":                   {evidence{state: attached, rebooted: true, misplaced: true, named: yes}, Dead},
		"earlier boot, in flight":        {evidence{state: attached, rebooted: true, busy: true}, InFlight},
	} {
		if got := decide(c.evidence); got.Fate != c.want || got.Reason == "" {
			t.Errorf("%s: got %+v, want %s", name, got, c.want)
		}
	}
}

func TestNetns(t *testing.T) {
	const yes, no = pin.Yes, pin.No
	for name, c := range map[string]struct {
		evidence
		want Netns
	}{
		"named":               {evidence{pinned: true, named: yes}, InUse},
		"inhabited":           {evidence{named: no, occupied: yes}, InUse},
		"abandoned":           {evidence{pinned: true, named: no, occupied: no}, OnlyPinned},
		"abandoned, in DEL":   {evidence{state: state.Removing, busy: true, pinned: true, named: no, occupied: no}, OnlyPinned},
		"path unseen":         {evidence{pinned: true, occupied: no}, Unseen},
		"processes unseen":    {evidence{pinned: true, named: no}, Unseen},
		"seen from elsewhere": {evidence{pinned: true, named: no, occupied: no, misplaced: true}, Unseen},
		"no pin either":       {evidence{named: no, occupied: no}, Lost},
		"earlier boot":        {evidence{rebooted: true, named: yes}, Lost},
	} {
		if got := c.netns(); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
