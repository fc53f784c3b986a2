package liveness

import (
	"testing"
	"time"

	"cni-ledger/internal/node/kernel"
	"cni-ledger/state"
)

func TestWhatTheKernelWouldHaveKept(t *testing.T) {
	type verdicts struct {
		// attached is the record's fate before DEL, and afterDel its namespace's condition since.
		attached Fate
		afterDel Netns
		doomed   bool
	}
	for name, c := range map[string]struct {
		by   kernel.Hold
		want verdicts
	}{
		"a thread":                              {kernel.ByThread, verdicts{Alive, InUse, false}},
		"a mount, in any table, covered or not": {kernel.ByMount, verdicts{Alive, OnlyPinned, false}},
		"a descriptor":                          {kernel.ByDescriptor, verdicts{Alive, OnlyPinned, false}},
		"a copy of the pin, or our descriptor":  {kernel.ByLedger, verdicts{Abandoned, OnlyPinned, true}},
	} {
		s, o := newScene(t)
		s.Rehold(s.entry, c.by)
		got := verdicts{attached: o.Judge(s.rec).Fate}
		if pin := o.JudgePin(s.rec.Pin).Fate; pin != c.want.attached {
			t.Errorf("%s: a pin with no record is %s", name, pin)
		}
		if vacant := o.Use(s.rec) == Vacant; vacant != c.want.doomed {
			t.Errorf("%s: an ADD under its key may replace it: %t", name, vacant)
		}
		s.rec.IdleSince = time.Now()
		if netns := o.Netns(s.rec); netns != c.want.afterDel {
			t.Errorf("%s: after one shim's DEL it is %d", name, netns)
		}
		s.rec.State, s.rec.IdleSince = state.Removing, time.Time{}
		got.afterDel, got.doomed = o.Netns(s.rec), o.Doomed(s.rec)
		if got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestUseOfANamespaceThatKeepsItsPath(t *testing.T) {
	s, o := newScene(t)
	if got := o.Use(s.rec); got != Vacant {
		t.Errorf("with only the runtime's path: got %d", got)
	}
	s.Holders = map[kernel.ID]kernel.Hold{s.rec.Netns.ID: kernel.ByDescriptor}
	if got := o.Use(s.rec); got != Kept {
		t.Errorf("with a descriptor too: got %d", got)
	}
}
