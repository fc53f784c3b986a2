package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"

	"cni-ledger/lock"
	"cni-ledger/plugin/delegate"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// An admission is what an ADD holds once nothing stands in its way.
type admission struct {
	attachment *attachment
	netns      *pin.Namespace
	// repeated is set if the attachment's record already answers this ADD.
	repeated bool
	// rivals are the other attachments with the same device.
	rivals []*attachment
}

func (e *admission) release() {
	for _, rival := range e.rivals {
		rival.release()
	}
	e.netns.Close()
	e.attachment.release()
}

var errOccupied = errors.New("already exists in the namespace")

// admit makes every check that can be made before a delegate runs, and clears
// away the attachment's predecessors.
func (r *request) admit(ctx context.Context) (*admission, error) {
	if r.nested() {
		return nil, invalidConfig("delegates", fmt.Errorf("the call for %s is nested inside itself; give the inner network another name", r.key))
	}
	a, err := r.await(ctx, r.name)
	if err != nil {
		return nil, err
	}
	entry := &admission{attachment: a}
	if err := r.clearTheWay(ctx, entry); err != nil {
		defer entry.release()
		return nil, r.refuse(a, err)
	}
	return entry, nil
}

func (r *request) clearTheWay(ctx context.Context, entry *admission) (err error) {
	a := entry.attachment
	if err := r.checkConfig(); err != nil {
		return err
	}
	if entry.netns, err = pin.Open(r.args.Netns); err != nil {
		return withCode(types.ErrInvalidNetNS, fmt.Errorf("CNI_NETNS: %w", err))
	}
	if entry.netns.IsOwn() {
		return withCode(types.ErrInvalidNetNS, fmt.Errorf("CNI_NETNS: %q is the plugin's own network namespace", r.args.Netns))
	}
	if err := cmp.Or(a.unlocked, r.store.PrepareDataDir()); err != nil {
		return ioFailure(err)
	}
	if entry.repeated, err = r.settlePredecessor(ctx, a, entry.netns); err != nil || entry.repeated {
		return err
	}
	if entry.rivals, err = r.claimDevices(ctx, entry.netns.ID); err != nil {
		return err
	}
	return r.claimIfName(ctx, entry)
}

func (r *request) checkConfig() error {
	if err := cmp.Or(r.config.Err(), r.config.MissingDelegate(r.cniPath)); err != nil {
		return err
	}
	err := r.config.UndeclaredCapability()
	if err != nil && r.config.Capabilities == nil {
		// The specification lets a runtime strip the key.
		r.warn(r.key, err.Error())
		return nil
	}
	return err
}

// refuse leaves word for the DEL that follows a refused ADD.
func (r *request) refuse(a *attachment, reason error) error {
	r.watch(a.rec)
	switch {
	case a.rec != nil || a.unlocked != nil || a.unreadable != nil:
	case errors.Is(reason, errOccupied):
		_ = r.store.Bury(r.name, state.Occupied)
	default:
		_ = r.store.Bury(r.name, state.Finished)
	}
	return reason
}

// settlePredecessor deals with a record under the same key. It reports whether
// that record already answers the ADD; if not, the record is gone.
func (r *request) settlePredecessor(ctx context.Context, a *attachment, netns *pin.Namespace) (repeated bool, err error) {
	if a.obstructed() {
		return false, tryAgain(fmt.Errorf("%s has a record that cannot be read: %w", r.key, a.unreadable))
	}
	if a.rec == nil && !r.reconstruct(a) {
		if a.unreadable == nil {
			return false, nil
		}
		// Pin and record are both lost. An interface may still show that the
		// pod lives; otherwise its address has to be freed first.
		if link, err := netns.LinkIndex(r.key.IfName); link != 0 || err != nil {
			return false, err
		}
		a.rec = r.newRecord(pin.ID{}, state.Removing, state.Started)
	}
	old := a.rec
	r.watch(old)
	verdict := r.judge(old, new(pin.Census))
	if shownAgain := netns.ID == old.Netns.ID && old.Pinned(); verdict.Fate == Alive || verdict.Fate == Abandoned && shownAgain {
		link, err := netns.LinkIndex(old.IfName)
		switch {
		case err != nil:
			return false, err
		case netns.ID != old.Netns.ID:
			return false, tryAgain(fmt.Errorf("%s is still attached in another namespace (%s); DEL it first", r.key, verdict.Reason))
		case old.Result == nil || a.file == nil:
			return false, tryAgain(fmt.Errorf("%s is already attached, but its record is damaged; DEL it first", r.key))
		case !sameChain(&old.Chain, &r.config.Chain):
			return false, tryAgain(fmt.Errorf("%s is already attached with another config; DEL it first", r.key))
		case link != 0 || old.Link == 0:
			return true, a.rememberAlias(absolute(r.args.Netns))
		}
		verdict.Reason = "its interface is gone"
	}
	return false, a.makeWay(ctx, verdict)
}

func (a *attachment) rememberAlias(path string) error {
	if path == a.rec.Netns.Path {
		return nil
	}
	a.rec.Alias = path
	return ioFailure(a.save())
}

// makeWay tears a predecessor down, and gives it up if waiting cannot help.
func (a *attachment) makeWay(ctx context.Context, verdict Verdict) error {
	old := a.rec
	err := a.teardown(ctx, "a new ADD found that "+verdict.Reason)
	if err == nil {
		return nil
	}
	owed := old.Owed()
	onlyItsTypo := len(owed) == 1 && old.Steps[owed[0]].AddFailed
	if old.Call == nil && ctx.Err() == nil && (old.State == state.Stuck || onlyItsTypo) {
		if err = a.abandon("a new ADD replaces it"); err == nil {
			return nil
		}
	}
	return tryAgain(fmt.Errorf("the earlier %s is still being torn down; try again: %w", old.Key, err))
}

// claimIfName refuses an ifname that is taken: plugins delete whatever link has
// the name, so a rollback would delete another network's.
func (r *request) claimIfName(ctx context.Context, entry *admission) error {
	ctx, cancel := r.patience(ctx)
	defer cancel()
	if err := entry.attachment.lockLink(ctx, entry.netns.ID, r.key.IfName, &r.config.Chain); errors.Is(err, lock.ErrBusy) {
		return tryAgain(fmt.Errorf("CNI_IFNAME %q %w, or is about to: %w", r.key.IfName, errOccupied, err))
	} else if err != nil {
		return ioFailure(fmt.Errorf("runDir: %w", err))
	}
	link, err := entry.netns.LinkIndex(r.key.IfName)
	if err != nil || link == 0 || r.key.IfName == "lo" || r.inPrevResult() {
		return err
	}
	return withCode(types.ErrInvalidEnvironmentVariables,
		fmt.Errorf("CNI_IFNAME %q %w %s; choose another name, or DEL its network first", r.key.IfName, errOccupied, r.args.Netns))
}

func (r *request) inPrevResult() bool {
	previous, err := delegate.DecodeResult(r.config.prevResult)
	if err != nil {
		return false
	}
	// Results before 0.3.0 cannot name their interface.
	return !atLeast(r.config.version(), "0.3.0") ||
		slices.ContainsFunc(previous.Interfaces, func(link *types100.Interface) bool { return link.Name == r.key.IfName })
}
