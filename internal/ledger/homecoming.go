package ledger

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"cni-ledger/internal/claims"
	"cni-ledger/internal/device"
	"cni-ledger/state"
)

// eachDeviceInside calls do for each noted device that is still in the record's namespace.
func eachDeviceInside(rec *state.Record, do func(*device.Namespace, *device.Device, state.HostDevice) error) error {
	// A device that is inside after our link has left came back for someone else.
	if len(rec.HostDevices) == 0 || len(rec.HostDevices) == 1 && rec.LinkLeft {
		return nil
	}
	return inNetns(rec, func(inside *device.Namespace) (failures error) {
		for _, noted := range rec.HostDevices {
			found, err := inside.Find(noted, rec.Link)
			if found != nil {
				err = do(inside, found, noted)
			}
			failures = errors.Join(failures, err)
		}
		return failures
	})
}

// restoreIfName lets the delegate's DEL find a device that the workload has renamed.
func (a *attachment) restoreIfName() {
	err := eachDeviceInside(a.rec, func(_ *device.Namespace, d *device.Device, _ state.HostDevice) error {
		if d.Index() != a.rec.Link {
			return nil
		}
		return d.Rename(a.rec.IfName)
	})
	if err != nil {
		a.ledger.warn(a.rec.Key, "the device of %s keeps the name that its workload gave it: %v", a.rec.Key, err)
	}
}

// restoreDevices gives the devices their own MAC and MTU while they are still inside.
func (a *attachment) restoreDevices() {
	err := eachDeviceInside(a.rec, func(_ *device.Namespace, d *device.Device, _ state.HostDevice) error { return d.RestoreLink() })
	if err != nil {
		a.ledger.warn(a.rec.Key, "the device of %s keeps some of its pod's settings: %v", a.rec.Key, err)
	}
}

// sendDevicesHome puts the noted devices back as they were, if the delegates
// have not. The caller knows that the pod's DEL has come, or that it is abandoned.
func (l *Ledger) sendDevicesHome(rec *state.Record) error {
	unsettled := !rec.SentHome
	err := eachDeviceInside(rec, func(inside *device.Namespace, d *device.Device, noted state.HostDevice) error {
		// A setting that will not go back is no reason to lose the device.
		if err := d.Restore(); err != nil {
			l.warn(rec.Key, "device %s keeps some of its pod's settings: %v", noted.Name, err)
		}
		name, err := inside.SendHome(d)
		if err == nil {
			rec.SentHome, unsettled = true, false
			l.logMove(rec, fmt.Sprintf("brought device %s home as %s", noted.Name, name))
		}
		return err
	})
	if unsettled && err == nil && len(rec.HostDevices) > 0 && rec.Pinned() {
		l.resetDevicesOutside(rec)
	}
	return err
}

// resetDevicesOutside is for a device that never went in: one whose ADD was cut
// off halfway, or a VF with no link whose DEL has not succeeded.
func (l *Ledger) resetDevicesOutside(rec *state.Record) {
	cutOff := slices.ContainsFunc(rec.Steps, state.Step.AddUnfinished)
	for _, noted := range rec.HostDevices {
		if !cutOff && (noted.Index != 0 || !rec.Steps[rec.Owner].Owed()) {
			continue
		}
		if s := claims.Take(l.observer(), rec); s.DeviceTaken || s.KeyTaken || s.Doubt != nil {
			return
		}
		onHost, err := device.FindOnHost(noted)
		if onHost != nil {
			err = errors.Join(onHost.Restore(), onHost.Rename(noted.Name))
		} else if noted.Index == 0 {
			err = device.RestoreLinkless(noted)
		}
		if rec.SentHome = true; err != nil {
			l.warn(rec.Key, "device %s%s keeps some of its pod's settings: %v", noted.Name, noted.Bus, err)
		}
	}
}

func (l *Ledger) logMove(rec *state.Record, note string) {
	l.store.Log(state.Event{Time: time.Now(), Op: "device", Key: rec.Key, Note: note})
}
