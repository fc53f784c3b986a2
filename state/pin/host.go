package pin

import (
	"path/filepath"

	"cni-ledger/internal/host"
)

// HostMountNamespace returns PID 1's mount namespace, or 0 if we may not look.
func HostMountNamespace() uint64 { return fileID("/proc/1/ns/mnt").Inode }

// sharedWithHost reports whether PID 1 is in another mount namespace, yet has
// the same directory under the same name.
func sharedWithHost(path string) bool {
	if first := HostMountNamespace(); first == 0 || first == ownNamespace("mnt") {
		return false
	}
	return host.Shares(filepath.Dir(path))
}
