package reaper

import (
	"maps"
	"slices"
	"time"

	"cni-ledger/internal/ledger"
	"cni-ledger/state"
)

// A lane is a kind of job with slots of its own.
type lane int

const (
	fresh lane = iota
	// retry is for a teardown that has failed twice, so that delegates that are known to hang cannot hold up new work.
	retry
	// urgent jobs need no slot. They call no delegate, or end a hold and give each only seconds.
	urgent
)

var slots = [...]int{fresh: ledger.MaxTeardowns, retry: 2}

type job struct {
	plan         ledger.Outcome
	lane         lane
	due, started time.Time
}

func laneOf(plan ledger.Outcome, now time.Time) lane {
	switch rec := plan.Record; {
	case plan.Action != ledger.TearDown:
		return urgent
	case rec.State == state.Stuck:
		return retry
	case rec.HoldIsOver(now), rec.State == state.Attached && plan.Abandoned && now.Sub(plan.Until) >= max(rec.Options.MaxHold, ledger.HangsAfter):
		return urgent
	case rec.Attempts > 1 && (rec.Vacated || !plan.Abandoned):
		return retry
	}
	return fresh
}

// dispatch starts the queued jobs that have a slot. A lane's slots are shared by
// all networks, but a job that hangs keeps only its own network's, and a network
// with no job running always gets one.
func (r *Reaper) dispatch() {
	type place struct {
		lane    lane
		network string
	}
	now := r.clock.Now()
	own, shared, hanging := map[place]int{}, map[lane]int{}, map[string]bool{}
	occupy := func(j job) {
		if own[place{j.lane, j.plan.Network()}]++; now.Sub(j.started) < ledger.HangsAfter {
			shared[j.lane]++
		} else {
			hanging[j.plan.Network()] = true
		}
	}
	for _, j := range r.running {
		occupy(j)
	}
	newest := r.newestOfEachNamespace(hanging)
	r.queue = slices.DeleteFunc(r.queue, func(j job) bool {
		if taken := own[place{j.lane, j.plan.Network()}]; j.lane != urgent &&
			(taken >= slots[j.lane] || taken > 0 && shared[j.lane] >= slots[j.lane] || newest[j.plan.Namespace()].After(j.plan.Record.Created)) {
			return false
		}
		j.started = now
		occupy(j)
		r.running[j.plan.Name] = j
		r.pacing[j.plan.Name] = pacing{notBefore: now.Add(time.Second), silenced: r.pacing[j.plan.Name].silenced}
		go func() { r.finished <- r.ledger.Reap(j.plan) }()
		return true
	})
}

// newestOfEachNamespace says which first attempts the older attachments wait
// for, so that a bond goes before its VFs.
func (r *Reaper) newestOfEachNamespace(hanging map[string]bool) map[string]time.Time {
	newest := map[string]time.Time{}
	for _, j := range slices.AppendSeq(slices.Clip(r.queue), maps.Values(r.running)) {
		rec := j.plan.Record
		if rec != nil && rec.Attempts == 0 && !hanging[rec.Network] && rec.Created.After(newest[j.plan.Namespace()]) {
			newest[j.plan.Namespace()] = rec.Created
		}
	}
	return newest
}
