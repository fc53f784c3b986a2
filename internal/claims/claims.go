// Package claims answers who has something that an attachment had.
package claims

import (
	"errors"
	"slices"

	"cni-ledger/internal/liveness"
	"cni-ledger/internal/netconf"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// A Holder is the answer to "who has this now?".
type Holder int

// The zero Holder is Unknown, so that a question never asked proves nothing.
const (
	Unknown Holder = iota
	Nobody
	LivePod
)

// SharingDevice returns the other pods' records that have one of rec's device
// IDs. The error names the records that could not be read.
func SharingDevice(store state.Store, rec *state.Record) ([]*state.Record, error) {
	if len(rec.Devices) == 0 {
		return nil, nil
	}
	records, unreadable, err := store.ReadAll()
	return slices.DeleteFunc(records, func(other *state.Record) bool {
		samePod := other.Key == rec.Key || other.Netns.ID == rec.Netns.ID && other.Pinned()
		return samePod || !slices.ContainsFunc(other.Devices, func(id string) bool { return slices.Contains(rec.Devices, id) })
	}), errors.Join(append(unreadable, err)...)
}

// Device says whether another pod has one of rec's devices.
func Device(observer liveness.Observer, rec *state.Record) Holder {
	others, err := SharingDevice(observer.Store, rec)
	return holder(err, slices.ContainsFunc(others, func(other *state.Record) bool {
		return other.RemovingSince.IsZero() && observer.JudgeUnlocked(other).MayLive()
	}))
}

// Link says whether the link with rec's ifname and the given index belongs to another network.
func Link(store state.Store, rec *state.Record, index int) Holder {
	if netconf.RunsNetworks(&rec.Chain) {
		return Nobody
	}
	pins, err := store.Pins()
	var others []*state.Record
	for _, name := range pins {
		if pin.Holds(store.PinPath(name), rec.Netns.ID) && name != rec.Name() {
			other, readErr := store.Read(name)
			if err = errors.Join(err, readErr); other != nil {
				others = append(others, other)
			}
		}
	}
	return holder(err, slices.ContainsFunc(others, func(other *state.Record) bool {
		nested := slices.Contains(other.Within, rec.Name()) || slices.Contains(rec.Within, other.Name()) || netconf.RunsNetworks(&other.Chain)
		has := other.State == state.Attached && other.Link == index || other.State == state.Adding && other.Created.After(rec.Created)
		return has && !nested && other.IfName == rec.IfName
	}))
}

func holder(unread error, found bool) Holder {
	switch {
	case found:
		return LivePod
	case unread != nil:
		return Unknown
	}
	return Nobody
}
