package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"cni-ledger/lock"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// A target chooses the CNI_NETNS for each DEL of one teardown. The wrong one
// does harm, as plugins delete whatever link has the ifname there.
type target struct {
	*attachment
	// chosen is the namespace behind the last answer of netnsFor.
	chosen  *pin.Namespace
	own     *pin.Namespace
	standIn *pin.Namespace
}

// netnsFor returns, by preference: nothing, if a live pod now has the device;
// the pin; the runtime's path, if provably the same namespace; a stand-in.
func (t *target) netnsFor(ctx context.Context, d state.Delegate) (path string, err error) {
	if t.deviceHandedOver() {
		return "", nil
	}
	if path, err = t.openOwn(); err != nil {
		return "", err
	}
	if path != "" {
		ctx, cancel := context.WithTimeout(ctx, d.Timeout)
		defer cancel()
		// Only a busy lock stops us: DEL must work where none can be made.
		if err := t.lockLink(ctx, t.own.ID, t.rec.IfName, &t.rec.Chain); errors.Is(err, lock.ErrBusy) {
			return "", fmt.Errorf("another network is using %q: %w", t.rec.IfName, err)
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
		return t.rec.Netns.Path, nil
	}
	return path, nil
}

// openOwn opens the attachment's namespace and returns its path, or "" if it is lost.
// One that is there but cannot be opened is not lost: a stand-in would hide a leak.
func (t *target) openOwn() (string, error) {
	rec := t.rec
	pinned := rec.Pinned()
	if rebooted(rec, pinned) {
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
	named := pin.Identify(t.rec.Netns.Path)
	return t.rec.Netns.Path != "" && (named == pin.ID{} || t.own != nil && named == t.own.ID)
}

// linkIsForeign reports whether the ifname has passed to another network.
func (t *target) linkIsForeign() bool {
	rec := t.rec
	link, err := t.own.LinkIndex(rec.IfName)
	if err != nil {
		return false
	}
	// Pods do replace their interface, so the first teardown takes whatever it
	// finds for its own, as it would without us, unless the ledger knows better.
	if !rec.LinkChecked && (link == 0 || link == rec.Link || !t.claimedByAnother(link)) {
		rec.Link = link
	}
	rec.LinkChecked = true
	return link != 0 && link != rec.Link
}

func (t *target) claimedByAnother(link int) bool {
	rec := t.rec
	if callsMultus(&rec.Chain) {
		return false
	}
	hint := fmt.Appendf(nil, `"inode":%d`, rec.Netns.ID.Inode)
	return len(t.others(t.name, hint, func(other *state.Record) bool {
		nested := slices.Contains(other.Within, t.name) || slices.Contains(rec.Within, other.Name()) || callsMultus(&other.Chain)
		claims := other.State == state.Attached && other.Link == link || other.State == state.Adding && other.Created.After(rec.Created)
		return claims && !nested && other.Netns.ID == rec.Netns.ID && other.IfName == rec.IfName && other.Pinned()
	})) > 0
}

// hasLink reports whether the chosen namespace has, or may have, the link.
func (t *target) hasLink() bool {
	link, err := t.chosen.LinkIndex(t.rec.IfName)
	return link != 0 || err != nil
}

func (t *target) close() {
	t.unlockLink()
	t.own.Close()
	t.standIn.Close()
}
