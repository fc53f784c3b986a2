package ledger

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"cni-ledger/internal/claims"
	"cni-ledger/internal/device"
	"cni-ledger/state"
)

// eachDeviceInside calls do for each noted device that is still in the record's namespace.
func eachDeviceInside(rec *state.Record, do func(*device.Namespace, *device.Device, state.HostDevice) error) error {
	// A device that is inside after our link has left came back for someone else.
	if len(rec.HostDevices) == 0 || len(rec.HostDevices) == 1 && (rec.LinkLeft || rec.SentHome) {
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
	err := eachDeviceInside(rec, func(inside *device.Namespace, d *device.Device, noted state.HostDevice) error {
		// A setting that will not go back is no reason to lose the device.
		if err := d.Restore(); err != nil {
			l.warn(rec.Key, "device %s keeps some of its pod's settings: %v", noted.Name, err)
		}
		name, err := inside.SendHome(d)
		if err == nil {
			if rec.SentHome = true; d.Index() == rec.Link || len(rec.HostDevices) == 1 {
				rec.LoseLink()
			}
			l.logMove(rec, fmt.Sprintf("brought device %s home as %s", noted.Name, name))
		}
		return err
	})
	if len(rec.HostDevices) > 0 && rec.Steps[rec.Owner].Owed() {
		// A VF with no link has nothing to move, only its settings.
		l.resetOnHost(rec, func(noted state.HostDevice) bool { return noted.Index == 0 })
	}
	return err
}

func (l *Ledger) sendDevicesHomeOrWarn(rec *state.Record) {
	if err := l.sendDevicesHome(rec); err != nil {
		l.warn(rec.Key, "the device of %s stays in its namespace: %v", rec.Key, err)
	}
}

// resetUnmovedDevices is for an ADD that was cut off after it had changed a device, but before that went in.
func (l *Ledger) resetUnmovedDevices(rec *state.Record) {
	if len(rec.HostDevices) > 0 && rec.Steps[rec.Owner].AddUnfinished() {
		l.resetOnHost(rec, func(state.HostDevice) bool { return true })
	}
}

// resetOnHost resets, once, the wanted devices that are on the host and are no other pod's.
func (l *Ledger) resetOnHost(rec *state.Record, wanted func(state.HostDevice) bool) {
	if rec.SentHome || rec.Call != nil || !rec.Pinned() {
		return
	}
	for _, noted := range rec.HostDevices {
		onHost, err := device.FindOnHost(noted)
		if !wanted(noted) || onHost == nil && noted.Index != 0 {
			continue
		}
		if s := claims.Take(l.observer(), rec); s.DeviceTaken || s.KeyTaken || s.Doubt != nil {
			return
		}
		if onHost != nil {
			err = errors.Join(onHost.Restore(), onHost.Rename(noted.Name))
		} else if err == nil {
			err = device.RestoreLinkless(noted)
		}
		if rec.SentHome = true; err != nil {
			l.warn(rec.Key, "device %s keeps some of its pod's settings: %v", cmp.Or(noted.Name, noted.Bus), err)
		}
	}
}

func (l *Ledger) logMove(rec *state.Record, note string) {
	l.store.Log(state.Event{Time: time.Now(), Op: "device", Key: rec.Key, Note: note})
	l.store.Count(state.Counters{DevicesHome: 1})
}
