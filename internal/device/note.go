package device

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"cni-ledger/internal/node/kernel"
	"cni-ledger/state"
)

// Note describes the host devices that the IDs name: bus addresses, sysfs paths,
// link names or MACs. An ID that names nothing on the host is left out.
func Note(ids []string) (noted []state.HostDevice) {
	if len(ids) == 0 {
		return nil
	}
	links, _ := kernel.Dump(netlink.LinkList)
	for _, id := range ids {
		d, found := noteOne(id, links)
		if found && !slices.ContainsFunc(noted, func(other state.HostDevice) bool { return other.Index == d.Index && other.Bus == d.Bus }) {
			noted = append(noted, d)
		}
	}
	return noted
}

func noteOne(id string, links []netlink.Link) (d state.HostDevice, found bool) {
	dir := sysfsDir(id)
	names := append(linksUnder(dir), id)
	index := slices.IndexFunc(links, func(link netlink.Link) bool {
		attrs := link.Attrs()
		return slices.Contains(names, attrs.Name) || slices.Contains(attrs.AltNames, id) || strings.EqualFold(attrs.HardwareAddr.String(), id)
	})
	if index < 0 {
		// Either it is in some pod, or it has only its VF settings, as under DPDK.
		if !IsLinkless(id) {
			return d, false
		}
		d = state.HostDevice{Bus: filepath.Base(dir), VF: noteVF(dir)}
		return d, d.VF != nil
	}
	link := links[index]
	attrs := link.Attrs()
	d = state.HostDevice{Index: attrs.Index, Name: attrs.Name, MAC: attrs.HardwareAddr.String(), MTU: attrs.MTU, Kind: link.Type(), Parent: attrs.ParentIndex}
	if isPhysical(link) {
		d.Bus = busAddress(attrs.Name)
		d.VF = noteVF(sysfsDir(d.Bus))
	}
	return d, true
}

// IsLinkless reports whether the ID names a device that has no network driver.
func IsLinkless(id string) bool {
	dir := sysfsDir(id)
	_, err := os.Stat(filepath.Join(dir, "net"))
	return dir != "" && err != nil
}

// sysfsDir returns the directory of a device, or "".
func sysfsDir(id string) string {
	candidates := []string{filepath.Join("/sys/bus/pci/devices", id), filepath.Join("/sys/bus/auxiliary/devices", id)}
	if filepath.IsAbs(id) {
		candidates = []string{id}
	}
	for _, candidate := range candidates {
		if dir, err := filepath.EvalSymlinks(candidate); err == nil && id != "" && strings.HasPrefix(dir, "/sys/devices/") {
			return dir
		}
	}
	return ""
}

// linksUnder returns the names of a device's links that are on the host.
func linksUnder(dir string) (names []string) {
	if dir == "" {
		return nil
	}
	for _, pattern := range []string{"net/*", "virtio*/net/*"} {
		paths, _ := filepath.Glob(filepath.Join(dir, pattern))
		for _, path := range paths {
			names = append(names, filepath.Base(path))
		}
	}
	return names
}
