package pin

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

// Create pins the namespace at path, whose directory must exist.
//
// A mount made in a container that only receives the host's mounts would die
// with that container. So the pin is made in PID 1's mount namespace whenever
// it shows up here from there.
func Create(n *Namespace, path string) error {
	file, err := unix.Open(path, unix.O_RDONLY|unix.O_CREAT|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return fmt.Errorf("create pin %s: %w", path, err)
	}
	_ = unix.Close(file)

	bind := func() error { return unix.Mount(n.Path(), path, "", unix.MS_BIND, "") }
	if sharedWithHost(path) && onHost(bind) == nil {
		if Holds(path, n.ID) {
			return nil
		}
		_ = onHost(func() error { return unmount(path) })
	}
	if err := bind(); err != nil {
		return fmt.Errorf("mount pin %s: %w", path, err)
	}
	return nil
}

// Remove releases the pin at path, if there is one.
func Remove(path string) error {
	// Asked first, as a read-only file system refuses to unlink even what it lacks.
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if sharedWithHost(path) {
		_ = onHost(func() error { return unmount(path) })
	}
	unmountErr := unmount(path)
	// Only unlinking detaches the copies that other mount namespaces have taken.
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("release pin: %w", errors.Join(unmountErr, err))
	}
	return nil
}

// Holds reports whether path is a mount of the namespace. For a pin the inode
// is proof enough: the mount itself keeps the number from being reused.
func Holds(path string, id ID) bool {
	var stat unix.Stat_t
	return path != "" && unix.Stat(path, &stat) == nil && stat.Ino == id.Inode && stat.Dev == namespaceDevice()
}

func unmount(path string) error {
	for {
		err := unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// sharedWithHost reports whether PID 1 is in another mount namespace, yet has
// the same directory under the same name.
func sharedWithHost(path string) bool {
	host := fileID("/proc/1/ns/mnt").Inode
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
