package pin

import (
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

// HostMountNamespace returns PID 1's mount namespace, or 0 if we may not look.
func HostMountNamespace() uint64 { return fileID("/proc/1/ns/mnt").Inode }

// sharedWithHost reports whether PID 1 is in another mount namespace, yet has
// the same directory under the same name.
func sharedWithHost(path string) bool {
	host := HostMountNamespace()
	if host == 0 || host == ownNamespace("mnt") {
		return false
	}
	dir := fileID(filepath.Dir(path))
	shared := false
	_ = onHost(func() error {
		shared = dir != FileID{} && dir == fileID(filepath.Dir(path))
		return nil
	})
	return shared
}

// onHost calls do in PID 1's mount namespace, on a thread that is then discarded.
func onHost(do func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot be discarded. While we hold it, the
			// next goroutine gets another.
			defer runtime.UnlockOSThread()
			done <- onHost(do)
			return
		}
		err := enterHost()
		if err == nil {
			err = do()
		}
		done <- err
	}()
	return <-done
}

func enterHost() error {
	host, err := os.Open("/proc/1/ns/mnt")
	if err != nil {
		return err
	}
	defer host.Close()
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	return unix.Setns(int(host.Fd()), unix.CLONE_NEWNS)
}
