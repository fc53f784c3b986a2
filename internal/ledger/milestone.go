package ledger

import (
	"time"

	"cni-ledger/state"
)

// logMilestone logs how an attempt ended, if the pod's owner would want to know.
func (t *teardown) logMilestone(failure error) {
	rec := t.rec
	event := state.Event{Time: time.Now(), Op: "teardown", Key: rec.Key, Pod: rec.PodRef()}
	switch {
	case t.why.disowned, failure == nil && len(rec.Owed()) > 0:
		return
	case failure == nil && t.why.occasion == rollback:
		event.Milestone, event.Delegate = state.RolledBack, lastDelegate(rec, func(step state.Step) bool { return step.AddFailed })
	case failure == nil && t.why.occasion > runtimeDel:
		event.Milestone = state.Reclaimed
	case failure == nil, rec.State != state.Stuck && rec.OnlyWaits():
		return
	default:
		event.Milestone, event.Delegate = state.TeardownFailing, lastDelegate(rec, state.Step.Owed)
		if rec.State == state.Stuck {
			event.Milestone = state.TeardownStuck
		}
	}
	t.attachment.ledger.store.Log(event)
}

func lastDelegate(rec *state.Record, wanted func(state.Step) bool) (plugin string) {
	for position, step := range rec.Steps {
		if wanted(step) {
			plugin = rec.Chain.Delegates[position].Type
		}
	}
	return plugin
}
