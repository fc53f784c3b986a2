package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"cni-ledger/internal/claims"
	"cni-ledger/internal/liveness"
	"cni-ledger/lock"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// A target chooses the CNI_NETNS for each DEL of one teardown. The wrong one
// does harm, as plugins delete whatever link has the ifname there.
type target struct {
	attachment *attachment
	// chosen is the namespace behind the last answer of netnsFor.
	chosen  *pin.Namespace
	own     *pin.Namespace
	standIn *pin.Namespace
}

// netnsFor returns, by preference: nothing, if a live pod now has the device;
// the pin; the runtime's path, if provably the same namespace; a stand-in.
func (t *target) netnsFor(ctx context.Context, d state.Delegate) (path string, err error) {
	a := t.attachment
	if path, err = t.openOwn(); err != nil {
		return "", err
	}
	// Doubt does not count against a namespace that the device may still be in.
	if holder := claims.Device(a.ledger.observer(), a.rec); holder == claims.LivePod || holder == claims.Unknown && path == "" {
		return "", nil
	}
	if path != "" {
		// Only a busy lock stops us: DEL must work where none can be made.
		if err := a.lockLink(ctx, a.rec, d.Timeout); errors.Is(err, lock.ErrBusy) {
			return "", fmt.Errorf("another network is using %q: %w", t.attachment.rec.IfName, err)
		}
	}
	foreign := path != "" && t.linkIsForeign()
	if path != "" && !foreign {
		t.chosen = t.own
	} else {
		if t.standIn == nil {
			if t.standIn, err = pin.NewStandIn(); err != nil {
				return "", err
			}
		}
		t.chosen, path = t.standIn, t.standIn.Path()
	}
	if d.RuntimePath && !foreign && t.runtimePathIsHarmless() {
		return t.attachment.rec.Netns.Path, nil
	}
	return path, nil
}

// openOwn opens the attachment's namespace and returns its path, or "" if it is lost.
// One that is there but cannot be opened is not lost: a stand-in would hide a leak.
func (t *target) openOwn() (string, error) {
	rec := t.attachment.rec
	pinned := rec.Pinned()
	if liveness.Rebooted(rec) {
		return "", nil // Cookies start again with each boot.
	}
	var failure error
	for _, path := range []string{rec.Pin, rec.Netns.Path, rec.Alias} {
		if !pin.Holds(path, rec.Netns.ID) {
			continue
		}
		if t.own != nil {
			return path, nil
		}
		netns, err := pin.Open(path)
		if err == nil && (pinned && netns.ID == rec.Netns.ID || rec.Netns.ID.Proves(netns.ID)) {
			t.own = netns
			return path, nil
		}
		netns.Close()
		failure = cmp.Or(failure, err)
	}
	return "", failure
}

// runtimePathIsHarmless reports whether the ADD's path names our namespace or none.
func (t *target) runtimePathIsHarmless() bool {
	named := pin.Identify(t.attachment.rec.Netns.Path)
	return t.attachment.rec.Netns.Path != "" && (named == pin.ID{} || t.own != nil && named == t.own.ID)
}

// linkIsForeign reports whether the ifname has passed to another network.
func (t *target) linkIsForeign() bool {
	rec := t.attachment.rec
	link, err := t.own.LinkIndex(rec.IfName)
	if err != nil {
		return false
	}
	// A pod may have replaced its interface. So the first teardown deletes any
	// link of that name that is not another network's. In doubt, only a runtime's
	// call does, as the plain chain would.
	if l := t.attachment.ledger; !rec.LinkChecked && link != rec.Link {
		if holder := claims.Link(l.store, rec, link); link == 0 || holder == claims.Nobody || holder == claims.Unknown && l.caller == Runtime {
			rec.Link = link
		}
	}
	rec.LinkChecked = true
	return link != 0 && link != rec.Link
}

// hasLink reports whether the chosen namespace has, or may have, the link.
func (t *target) hasLink() bool {
	link, err := t.chosen.LinkIndex(t.attachment.rec.IfName)
	return link != 0 || err != nil
}

func (t *target) close() {
	t.attachment.unlockLink()
	t.own.Close()
	t.standIn.Close()
}
