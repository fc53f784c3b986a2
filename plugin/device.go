package plugin

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// deviceRivals returns the records, other than self, that have one of the
// devices in another pod.
func (l *Ledger) deviceRivals(self state.Name, devices []string, netns pin.ID) []*state.Record {
	if len(devices) == 0 {
		return nil
	}
	return l.others(self, []byte(`"devices":[`), func(other *state.Record) bool {
		samePod := other.Netns.ID == netns && other.Pinned()
		return !samePod && slices.ContainsFunc(other.Devices, func(id string) bool { return slices.Contains(devices, id) })
	})
}

// others returns the records besides self that contain hint and that match.
func (l *Ledger) others(self state.Name, hint []byte, match func(*state.Record) bool) (found []*state.Record) {
	names, _ := l.store.Names()
	for _, name := range names {
		if name == self {
			continue
		}
		rec, _ := l.store.ReadIf(name, func(file []byte) bool { return bytes.Contains(file, hint) })
		if rec != nil && match(rec) {
			found = append(found, rec)
		}
	}
	return found
}

// claimDevices finishes the dead attachments that have our devices. It returns
// every rival locked, so that no DEL resets a device while our ADD takes it.
//
// This cannot deadlock: an attachment is waited for only while it has a record,
// and an ADD waits only while it has none.
func (r *request) claimDevices(ctx context.Context, netns pin.ID) (locked []*attachment, err error) {
	for _, seen := range r.deviceRivals(r.name, devicesOf(&r.config.Chain), netns) {
		rival, err := r.awaitUnless(ctx, seen.Name(), func(rec *state.Record) bool { return rec == nil })
		if err != nil {
			return locked, fmt.Errorf("%s has the same deviceID: %w", seen.Key, err)
		}
		if rival == nil {
			continue
		}
		locked = append(locked, rival)
		if rival.rec == nil {
			continue
		}
		if verdict := r.judge(rival.rec, new(pin.Census)); verdict.Fate != Alive {
			// If the device is really lost, our own delegate will say so.
			if err := rival.teardown(ctx, "its device goes to another pod, and "+verdict.Reason); err != nil {
				r.warn(r.key, fmt.Sprintf("%s had the same deviceID and is not fully torn down: %v", seen.Key, err))
			}
		}
	}
	return locked, nil
}

// deviceHandedOver reports whether a live attachment now has our device.
func (a *attachment) deviceHandedOver() bool {
	var census pin.Census
	return slices.ContainsFunc(a.deviceRivals(a.name, a.rec.Devices, a.rec.Netns.ID), func(rival *state.Record) bool {
		return rival.State == state.Adding && a.store.Busy(rival.Name()) ||
			rival.State == state.Attached && a.judge(rival, &census).Fate == Alive
	})
}
