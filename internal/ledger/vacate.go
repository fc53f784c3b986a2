package ledger

import (
	"errors"
	"fmt"
	"slices"

	"cni-ledger/internal/claims"
	"cni-ledger/internal/device"
	"cni-ledger/internal/liveness"
	"cni-ledger/internal/netconf"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// Without our pin, the kernel would have destroyed an abandoned namespace and
// its links. This file does as much, short of what a later DEL needs. Nothing
// here needs the attachment's lock, since a DEL that hangs may hold it.

// inNetns calls do in the record's namespace, unless that is lost or is the host's.
func inNetns(rec *state.Record, do func(*device.Namespace) error) error {
	netns, err := openNetns(rec, false)
	if netns == nil {
		return err
	}
	defer netns.Close()
	if netns.IsOwn() {
		return nil
	}
	inside, err := device.Enter(netns)
	if err != nil {
		return err
	}
	defer inside.Close()
	return do(inside)
}

// doomed reports whether an abandoned namespace has nothing but pins to hold it.
// If another mount does, its other links are not ours to touch.
func doomed(rec *state.Record) bool { return pin.MountedElsewhere(rec.Netns.ID, rec.Pin) == pin.No }

// silence keeps an abandoned namespace from answering on the network.
func (l *Ledger) silence(rec *state.Record) error {
	all := doomed(rec)
	err := inNetns(rec, func(inside *device.Namespace) error {
		return inside.Silence(func(name string) bool { return all || name == rec.IfName })
	})
	if err != nil {
		l.warn(rec.Key, "the abandoned namespace of %s may still answer: %v", rec.Key, err)
	}
	return err
}

// vacateIfAbandoned is for a teardown that is left unfinished.
func (a *attachment) vacateIfAbandoned() {
	if a.rec.Pinned() && a.ledger.observer().Netns(a.rec) == liveness.OnlyPinned {
		a.rec.Vacated = true
		a.ledger.vacate(a.rec)
	}
}

// vacate frees whatever an abandoned namespace holds on the host.
func (l *Ledger) vacate(rec *state.Record) {
	_ = l.silence(rec)
	err := l.sendDevicesHome(rec)
	siblings, unread := claims.Siblings(l.store, rec)
	// Any link may be that of a ledger around Multus, or of an ADD in progress.
	unclear := unread != nil || slices.ContainsFunc(siblings, func(r *state.Record) bool { return netconf.RunsNetworks(&r.Chain) || r.State == state.Adding })
	if !unclear && doomed(rec) {
		err = errors.Join(err, inNetns(rec, func(inside *device.Namespace) error { return l.evictLinks(inside, rec, siblings) }))
	}
	if err != nil {
		l.warn(rec.Key, "the abandoned namespace of %s still holds links: %v", rec.Key, err)
	}
}

func (l *Ledger) evictLinks(inside *device.Namespace, rec *state.Record, siblings []*state.Record) error {
	takesDevice := len(claims.Of(rec).Devices) > 0
	moved, err := inside.Evict(func(index int, name string, physical bool) bool {
		has := func(r *state.Record) bool { return r.Link == index || r.IfName == name }
		if slices.ContainsFunc(siblings, has) || has(rec) && (len(rec.HostDevices) > 0 || takesDevice && !physical) {
			return true
		}
		// A device that was never noted goes as the kernel would send it, under the pod's name for it.
		rec.SentHome = rec.SentHome || has(rec) && physical
		return false
	})
	for _, name := range moved {
		l.logMove(rec, fmt.Sprintf("moved %s from the abandoned namespace to the host", name))
	}
	return err
}
