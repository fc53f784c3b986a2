package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"cni-ledger/internal/claims"
	"cni-ledger/internal/cnierr"
	"cni-ledger/internal/liveness"
	"cni-ledger/lock"
	"cni-ledger/plugin/delegate"
	"cni-ledger/state"
)

// settleLimit is all the time that predecessors under other keys may cost one
// ADD. It leaves a second of the promised five for ending their calls.
const settleLimit = 4 * time.Second

var errSuccessorWaits = errors.New("a new pod cannot wait any longer")

// A settlement is one ADD's dealings with the dead attachments that share a claim with it.
type settlement struct {
	ledger *Ledger
	left   time.Duration
	tried  map[state.Name]bool
	// published is set once this call has published its claims.
	published bool
	// outlasted are the records whose exclusive DEL was still running when our first delegate started.
	outlasted []*state.Record
}

func newSettlement(l *Ledger) *settlement {
	return &settlement{ledger: l, left: settleLimit, tried: map[state.Name]bool{}}
}

// spend runs work within the time that is left.
func (s *settlement) spend(ctx context.Context, work func(context.Context)) {
	began := time.Now()
	ctx, cancel := context.WithTimeoutCause(ctx, s.left, errSuccessorWaits)
	defer cancel()
	work(ctx)
	s.left -= time.Since(began)
}

func (s *settlement) rivals(ours claims.Set) []*state.Record {
	// Doubt cannot refuse an ADD. The guard of the unreadable record's DEL sees our claims.
	rivals, _ := s.ledger.index().Rivals(ours, claims.InExclusiveDel)
	slices.SortFunc(rivals, newestFirst)
	return rivals
}

// clear tears down the predecessors while the ADD has no record, and so holds no
// claim that would make their DELs wait.
func (s *settlement) clear(ctx context.Context, rec *state.Record) {
	if ours := claims.Of(rec); !ours.IsEmpty() {
		s.settle(ctx, ours, s.rivals(ours))
	}
}

// claim publishes the ADD's claims, if they have changed. It returns once no
// late DEL that may have missed them is running, and no dead pod answers for them.
func (s *settlement) claim(ctx context.Context, a *attachment) (err error) {
	if a.ledger.index().Entry(a.rec) == a.indexEntry {
		return nil
	}
	first := !s.published
	if s.published = true; !first {
		if err := a.save(); err != nil {
			return cnierr.IO(err)
		}
	}
	a.publish()
	ours := claims.Of(a.rec)
	for _, other := range s.outlasted {
		if ours.SharesAddress(claims.Of(other)) && !s.endCall(other, time.Now()) {
			return cnierr.TryAgain(fmt.Errorf("a DEL for %s, which had this address, overlapped the ADD; try again", other.Key))
		}
	}
	s.outlasted = slices.DeleteFunc(s.outlasted, func(other *state.Record) bool { return ours.SharesAddress(claims.Of(other)) })
	rivals := s.rivals(ours)
	s.spend(ctx, func(ctx context.Context) { err = s.awaitLateCalls(ctx, ours, rivals, first) })
	if err == nil {
		s.settle(ctx, ours, rivals)
	}
	return err
}

func (s *settlement) awaitLateCalls(ctx context.Context, ours claims.Set, rivals []*state.Record, first bool) error {
	deadline, _ := ctx.Deadline()
	for _, other := range rivals {
		switch {
		case !inLateCall(other):
		case ours.Shares(claims.Of(other)):
			if !s.awaitStart(other, deadline) {
				return cnierr.TryAgain(fmt.Errorf("a DEL for its predecessor %s is about to start; try again", other.Key))
			}
			s.endCall(other, deadline)
		case first && other.CallInfo.Exclusive:
			// One that hangs must not cost every ADD on the network its time.
			if s.await(other, minTime(deadline, other.CallInfo.Began.Add(settleLimit))) != nil {
				s.outlasted = append(s.outlasted, other)
			}
		}
	}
	return nil
}

func minTime(a, b time.Time) time.Time { return slices.MinFunc([]time.Time{a, b}, time.Time.Compare) }

// sameCall returns the record as it is now, if the call that seen shows is still in it.
func (s *settlement) sameCall(seen *state.Record) *state.Record {
	now, _ := s.ledger.store.Read(seen.Name())
	if now == nil || now.Call == nil || now.Call.Token != seen.Call.Token {
		return nil
	}
	return now
}

// await is sameCall, after waiting for the call's teardown to get past it.
func (s *settlement) await(seen *state.Record, deadline time.Time) *state.Record {
	for ; ; time.Sleep(10 * time.Millisecond) {
		// Asked first, so that a teardown that ends in between is not taken for a killed one.
		busy := s.ledger.store.Busy(seen.Name())
		if now := s.sameCall(seen); now == nil || !busy || time.Now().After(deadline) {
			return now
		}
	}
}

// awaitStart waits while a call is with its guard, and so has no process to end.
// It may use the spare second, since a killed DEL is at once followed by the next try.
func (s *settlement) awaitStart(seen *state.Record, deadline time.Time) bool {
	for limit := time.Now().Add(max(0, time.Until(deadline)) + time.Second); time.Now().Before(limit); time.Sleep(10 * time.Millisecond) {
		if now := s.sameCall(seen); now == nil || now.Call.PID != 0 || !s.ledger.store.Busy(seen.Name()) {
			return true
		}
	}
	return false
}

// endCall kills a late DEL that is still running at the deadline, and reports whether it was.
func (s *settlement) endCall(seen *state.Record, deadline time.Time) bool {
	now := s.await(seen, deadline)
	if now == nil {
		return false
	}
	// Its caller may have been killed, and the DEL be running on as an orphan.
	left := time.Until(deadline)
	if err := delegate.Trace(*now.Call).End(delegate.Grace{Idle: left, Total: left}); err != nil {
		s.ledger.warn(seen.Key, "a late DEL for %s could not be ended: %v", seen.Key, err)
	}
	return true
}

func (s *settlement) settle(ctx context.Context, ours claims.Set, rivals []*state.Record) {
	observer := s.ledger.observer()
	for _, other := range rivals {
		inFlight := other.State == state.Adding && s.ledger.store.Busy(other.Name())
		if s.tried[other.Name()] || inFlight || !ours.Shares(claims.Of(other)) || observer.Judge(other).MayLive() {
			continue
		}
		// One namespace's attachments go newest first, so that a bond goes before its VFs.
		group := []*state.Record{other}
		if observer.Netns(other) == liveness.OnlyPinned {
			siblings, _ := claims.Siblings(s.ledger.store, other)
			group = append(group, slices.DeleteFunc(siblings, func(r *state.Record) bool { return r.Attempts > 0 || r.Created.Before(other.Created) })...)
			slices.SortFunc(group, newestFirst)
		}
		for _, rec := range group {
			s.tried[rec.Name()] = true
			s.spend(ctx, func(ctx context.Context) { s.settleOne(ctx, ours, rec) })
		}
	}
}

func newestFirst(a, b *state.Record) int { return b.Created.Compare(a.Created) }

// lockLink takes the ifname for the ADD. A late DEL of another network that has
// it is a predecessor too, and is ended when the time is up.
func (s *settlement) lockLink(ctx context.Context, a *attachment, rec *state.Record) error {
	const moment = 100 * time.Millisecond
	for deadline := time.Now().Add(s.ledger.lockWait); ; s.left -= moment {
		if err := a.lockLink(ctx, rec, moment); !errors.Is(err, lock.ErrBusy) || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
		siblings, _ := claims.Siblings(s.ledger.store, rec)
		for _, other := range siblings {
			if s.left <= 0 && other.IfName == rec.IfName && inLateCall(other) {
				s.endCall(other, time.Now())
			}
		}
	}
}

func inLateCall(rec *state.Record) bool { return rec.Call != nil && rec.CallInfo.Late }

// settleOne never fails the ADD. If the predecessor really is in its way, a delegate will say so.
func (s *settlement) settleOne(ctx context.Context, ours claims.Set, seen *state.Record) {
	l, needsDevice := s.ledger, ours.SharesDevice(claims.Of(seen))
	// A sandbox that keeps failing leaves many of these, and the reaper has their schedule.
	backingOff := !seen.CameUp() && time.Now().Before(seen.RetryDue(time.Now()))
	if backingOff && !needsDevice && (seen.Vacated || !seen.Pinned()) {
		return
	}
	a, err := l.take(ctx, seen.Name(), settleLimit)
	if err != nil {
		switch now, _ := l.store.Read(seen.Name()); {
		case now == nil:
		case l.observer().Netns(now) == liveness.OnlyPinned:
			l.vacate(now)
		case needsDevice && inLateCall(now):
			// The runtime's own DEL is left to finish, as the plain chain's would be.
			s.endCall(now, time.Now())
			l.sendDevicesHomeOrWarn(now)
		}
		return
	}
	defer a.unlock()
	if !a.found.hasRecord() {
		return
	}
	verdict := l.observer().Judge(a.rec)
	if verdict.MayLive() {
		return
	}
	if err := a.teardown(ctx, &reason{occasion: unasked, cause: "a new pod takes its place, and " + verdict.Reason}); err != nil {
		l.warn(seen.Key, "%s shares a claim with a new pod and is not fully torn down: %v", seen.Key, err)
		if needsDevice && a.rec.Call == nil {
			l.sendDevicesHomeOrWarn(a.rec)
			a.trySave()
		}
	}
}
