package teardown

import (
	"os"

	"cni-ledger/internal/liveness"
	"cni-ledger/internal/node"
	"cni-ledger/internal/node/kernel"
	"cni-ledger/state"
)

// This file deletes the runtime's cache entry, as libcni does after a DEL that it has sent itself.

// forgetAdopted is for a late teardown that has freed an adopted pod's address.
// Multus and CRI-O would replay their cached result past us, when another pod may have it.
func (t *attempt) forgetAdopted() {
	rec := t.Rec
	if rec.Adopted && t.why.Trigger.isLate() && !rec.Steps[rec.Owner].Owed() {
		t.removeEntry(func(e *node.Entry) bool { return e.Written.Equal(rec.Created) })
		rec.Bypassed = false
	}
}

// forgetCached is for a late teardown that is finished. Nobody else would come back for the entry.
func (t *attempt) forgetCached() {
	observer := t.Observer()
	if !t.why.Trigger.isLate() || t.Rec.Netns.ID == (kernel.ID{}) {
		return
	}
	if netns := observer.Netns(t.Rec); netns != liveness.OnlyPinned && netns != liveness.Lost {
		return
	}
	t.removeEntry(func(e *node.Entry) bool {
		// Its path may name the container's next namespace.
		id, err := observer.LiveIn(e)
		return id.Inode == 0 && err == nil && e.Shown.Includes(t.Rec) && hasDeleted(t.Rec, e.Config().Chain.Delegates)
	})
}

// hasDeleted reports whether each of the plugins has had its DEL.
func hasDeleted(rec *state.Record, plugins []state.Delegate) bool {
	deleted := map[string]int{}
	for position, step := range rec.Steps {
		if writtenOff := step.Removed && step.DelFailures > 0; step.Stage == state.Deleted && !writtenOff {
			deleted[rec.Chain.Delegates[position].Type]++
		}
	}
	for _, plugin := range plugins {
		deleted[plugin.Type]--
		if deleted[plugin.Type] < 0 {
			return false
		}
	}
	return len(plugins) > 0
}

func (t *attempt) removeEntry(wanted func(*node.Entry) bool) {
	n := t.Observer().Node
	for e := range n.Cache() {
		if e != nil && e.Key == t.Rec.Key && wanted(e) && n.Unchanged(e) {
			_ = os.Remove(e.Path) // The audit finds one that stays.
		}
	}
}
