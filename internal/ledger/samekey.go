package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"cni-ledger/internal/cnierr"
	"cni-ledger/internal/device"
	"cni-ledger/internal/liveness"
	"cni-ledger/internal/netconf"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

var errOtherConfig = errors.New("already attached with another config")

// settleKey deals with what an ADD found under its own key. It reports whether
// that already answers the ADD; if not, the key is free.
func (r *Request) settleKey(ctx context.Context, a *attachment, netns *pin.Namespace) (repeated bool, err error) {
	switch onAdd(a.found) {
	case addAnew:
		return false, nil
	case addRefuse:
		return false, cnierr.TryAgain(fmt.Errorf("%s has a record that cannot be read: %w", r.Key, a.found.readErr))
	case addAfterPin:
		a.rec = r.recordForPin()
	case addAfterLoss:
		if link, err := netns.LinkIndex(r.Key.IfName); link != 0 || err != nil {
			return false, err
		}
		a.rec = r.newRecord(pin.ID{}, state.Removing, state.Started)
	case addAfterRecord:
	}
	old := a.rec
	r.ensureReaper(old)
	observer := a.ledger.observer()
	verdict := observer.Judge(old)
	if netns.ID != old.Netns.ID || liveness.Rebooted(old) {
		// With no process in the old namespace, this ADD is the runtime's word that it is dead.
		vacant := observer.Vacant(old)
		if verdict.MayLive() && !vacant {
			return false, cnierr.TryAgain(fmt.Errorf("%s is still attached in another namespace, where a process is or may be; DEL it first", r.Key))
		}
		return false, a.replace(ctx, &reason{occasion: replacement, cause: "a new ADD has its key", podIsDead: vacant}, nil)
	}

	link, err := netns.LinkIndex(old.IfName)
	switch {
	case err != nil:
		return false, err
	case old.Shimmed && !r.isShim() && r.Config.PrevResult != nil && old.State == state.Attached:
		// A key has one record, and the entry's delegates need it.
		return false, cnierr.IO(a.disown("a ledger entry follows its shims"))
	case verdict.Fate == liveness.Dead, verdict.Fate == liveness.Abandoned && !old.Pinned():
	case old.PartlyDeleted():
		verdict.Reason = "its DELs were broken off"
	case link == 0 && old.Link != 0:
		// Someone may have run its DEL without us, so a failure of ours proves nothing.
		old.Alias = Absolute(r.Netns)
		return false, a.replace(ctx, &reason{occasion: replacement, cause: "a new ADD found that its interface is gone"}, nil)
	case verdict.Fate == liveness.Abandoned && isDown(netns, link):
		verdict.Reason = "it has been silenced"
	case old.Result == nil || !a.found.hasRecord():
		return false, cnierr.TryAgain(fmt.Errorf("%s is already attached, but its record is damaged; DEL it first", r.Key))
	case r.isShim():
		return r.beginPass(a)
	case !netconf.SameChain(&old.Chain, &r.Config.Chain):
		return false, cnierr.TryAgain(fmt.Errorf("%s is %w; DEL it first", r.Key, errOtherConfig))
	default:
		return true, a.saveAlias(Absolute(r.Netns))
	}
	// The runtime has shown the namespace again, so it is not abandoned.
	old.Alias = Absolute(r.Netns)
	return false, a.replace(ctx, &reason{occasion: replacement, cause: "a new ADD found that " + verdict.Reason}, netns)
}

func isDown(netns *pin.Namespace, index int) bool {
	links, _ := device.LinksOf(netns)
	return slices.ContainsFunc(links, func(link device.Link) bool { return link.Index == index && !link.Up })
}

func (a *attachment) saveAlias(path string) error {
	if path == a.rec.Netns.Path {
		return nil
	}
	a.rec.Alias = path
	return cnierr.IO(a.save())
}

// replace tears down the key's earlier attachment. If that fails, the ADD is
// refused only where the plain chain's would have failed too. sameNetns is nil
// if the old link cannot be in the ADD's way.
func (a *attachment) replace(ctx context.Context, why *reason, sameNetns *pin.Namespace) error {
	old := a.rec
	err := a.teardown(ctx, why)
	if err == nil {
		return nil
	}
	blocked := old.Call != nil || ctx.Err() != nil
	if sameNetns != nil && !blocked {
		link, _ := sameNetns.LinkIndex(old.IfName)
		// The plain chain's DEL would have stopped at a failure above the owner, and left the link.
		blocked = link != 0 || old.State != state.Stuck && slices.ContainsFunc(old.Owed(), func(position int) bool {
			step := old.Steps[position]
			return position > old.Owner && !step.AddUnfinished() && !step.Removed && step.Waiting == ""
		})
	}
	if !blocked {
		// The new pin can be mounted over one that will not go.
		if err = a.drop("a new ADD replaces it"); err == nil || a.removeRecord(state.NoTombstone) == nil {
			return nil
		}
	}
	return cnierr.TryAgain(fmt.Errorf("the earlier %s is still being torn down; try again: %w", old.Key, err))
}
