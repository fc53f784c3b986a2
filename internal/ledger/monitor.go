package ledger

import (
	"context"
	"errors"
	"syscall"
	"time"

	"cni-ledger/internal/liveness"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// A Monitor is a sweep in parts, for a reaper that schedules the work itself.
// Only Reap may be called concurrently.
type Monitor struct {
	ledger   *Ledger
	observer liveness.Observer
	records  map[state.Name]cachedRecord
}

// A cachedRecord saves reading a file that has not changed.
type cachedRecord struct {
	inode   uint64
	changed syscall.Timespec
	rec     *state.Record
}

// Monitor returns a monitor of the ledger.
func (l *Ledger) Monitor() *Monitor { return &Monitor{ledger: l, observer: l.observer()} }

// Plan says what to do about each attachment that this process could ever act on.
func (m *Monitor) Plan() (plans []Outcome, err error) {
	names, err := m.ledger.store.NamesAndPins()
	m.observer.Census.Expire()
	earlier := m.records
	m.records = make(map[state.Name]cachedRecord, len(names))
	for _, name := range names {
		rec, readErr := m.read(name, earlier[name])
		if plan := m.ledger.plan(name, rec, readErr, Policy{}, m.observer); m.concernsUs(plan, readErr) {
			plans = append(plans, plan)
		}
	}
	return plans, err
}

// Reap carries out a plan.
func (m *Monitor) Reap(plan Outcome) Outcome {
	return m.ledger.reap(context.Background(), plan, Policy{})
}

// Tidy removes what a kill leaves besides records and pins.
func (m *Monitor) Tidy() { m.ledger.tidy() }

// concernsUs is false for a record from other namespaces, which have a reaper
// of their own, and for a newer release's.
func (m *Monitor) concernsUs(plan Outcome, readErr error) bool {
	if plan.Record == nil {
		return !errors.Is(readErr, state.ErrNewer) || m.ledger.store.HasPin(plan.Name)
	}
	here, there := pin.CurrentView(), plan.Record.Netns.View
	return !plan.Verdict.MayLive() || here.Net == there.Net && here.PID == there.PID
}

func (m *Monitor) read(name state.Name, cached cachedRecord) (*state.Record, error) {
	var stat syscall.Stat_t
	if syscall.Stat(m.ledger.store.RecordPath(name), &stat) == nil && stat.Ino == cached.inode && stat.Ctim == cached.changed {
		m.records[name] = cached
		return cached.rec, nil
	}
	rec, err := m.ledger.store.Read(name)
	if rec != nil {
		rec.Chain, rec.Result, rec.CNIArgs = state.Chain{}, nil, ""
		// Time stamps are coarse: a second write may follow without changing a young one.
		if time.Since(time.Unix(stat.Ctim.Unix())).Abs() >= time.Second {
			m.records[name] = cachedRecord{stat.Ino, stat.Ctim, rec}
		}
	}
	return rec, err
}
