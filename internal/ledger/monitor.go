package ledger

import (
	"context"
	"errors"
	"syscall"
	"time"

	"cni-ledger/internal/liveness"
	"cni-ledger/lock"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// A Monitor is a sweep in parts, for a reaper that schedules the work itself.
// Only Reap may be called concurrently.
type Monitor struct {
	ledger   *Ledger
	observer liveness.Observer
	records  map[state.Name]cachedRecord
	// abandonedSince needs no lock, unlike the record's, so a DEL that hangs cannot put off the grace.
	abandonedSince map[state.Name]time.Time
	watch          *watch
}

// A cachedRecord saves reading a file that has not changed.
type cachedRecord struct {
	inode   uint64
	changed syscall.Timespec
	rec     *state.Record
}

// Monitor returns a monitor of the ledger, for the life of the process.
func (l *Ledger) Monitor() *Monitor {
	return &Monitor{ledger: l, observer: l.observer(), watch: newWatch(l.store)}
}

// Changes gets a value soon after anything has been mounted or unmounted, an
// operation has run, or a process that kept a namespace has exited.
func (m *Monitor) Changes() <-chan struct{} { return m.watch.changes }

// Plan says what to do about each attachment that is this process's to watch.
func (m *Monitor) Plan(now time.Time) (plans []Outcome, err error) {
	names, err := m.ledger.store.NamesAndPins()
	m.observer.Census.Expire()
	records, since := m.records, m.abandonedSince
	m.records, m.abandonedSince = make(map[state.Name]cachedRecord, len(names)), map[state.Name]time.Time{}
	for _, name := range names {
		rec, readErr := m.read(name, records[name])
		plan := m.ledger.plan(name, rec, readErr, Policy{now: now, firstSeen: since[name]}, m.observer)
		if !plan.since.IsZero() {
			m.abandonedSince[name] = plan.since
		}
		if m.concernsUs(plan, readErr) {
			plans = append(plans, plan)
		}
	}
	m.watch.follow(plans, m.observer.Census)
	return plans, err
}

// Silence keeps an abandoned namespace from answering on the network.
func (m *Monitor) Silence(plan Outcome) { _ = m.ledger.silence(plan.Record) }

// Reap carries out a plan.
func (m *Monitor) Reap(plan Outcome) Outcome {
	return m.ledger.reap(context.Background(), plan, Policy{})
}

// Tidy removes what a kill leaves besides records and pins.
func (m *Monitor) Tidy() { m.ledger.tidy() }

// concernsUs is false for a record that we could never act on, or that another reaper watches.
func (m *Monitor) concernsUs(plan Outcome, readErr error) bool {
	if plan.Record == nil {
		return !errors.Is(readErr, state.ErrNewer) || m.ledger.store.HasPin(plan.Name)
	}
	if supervisedSees(m.ledger.store, plan.Record) {
		return false
	}
	here, there := pin.CurrentView(), plan.Record.Netns.View
	if here == there || !plan.Verdict.MayLive() {
		return true
	}
	// A reaper in some container stays for another's pods only while theirs is gone.
	return here.Net == there.Net && here.PID == there.PID && plan.Verdict.Fate != liveness.InDoubt &&
		(here.Mount == pin.HostMountNamespace() || !lock.Held(m.ledger.store.ReaperLockPath(there, plan.Record.BootID)))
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
