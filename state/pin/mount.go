package pin

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"cni-ledger/internal/host"
)

// Create pins the namespace at path, whose directory must exist.
//
// A mount made in a container that only receives the host's mounts would die
// with that container. So the pin is made in PID 1's mount namespace whenever
// it shows up here from there.
func Create(n *Namespace, path string) error {
	bind := func() error { return unix.Mount(n.Path(), path, "", unix.MS_BIND, "") }
	if sharedWithHost(path) {
		if err := createMountPoint(path, HostMountNamespace()); err != nil {
			return err
		}
		if host.Do(bind) == nil && Holds(path, n.ID) {
			return nil
		}
		_ = host.Do(func() error { return unmount(path) })
	}
	if err := createMountPoint(path, CurrentView().Mount); err != nil {
		return err
	}
	if err := bind(); err != nil {
		return fmt.Errorf("mount pin %s: %w", path, err)
	}
	return nil
}

// createMountPoint makes the file under a pin. It says where the pin is mounted,
// and so is read by exactly those who cannot see the mount.
func createMountPoint(path string, mountNamespace uint64) error {
	if fileID(path).Device == namespaceDevice() {
		return nil // An earlier pin that could not be removed.
	}
	file, err := unix.Open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return fmt.Errorf("create pin %s: %w", path, err)
	}
	_, _ = unix.Write(file, fmt.Appendln(nil, BootID(), CurrentView().PID, mountNamespace))
	_ = unix.Close(file)
	return nil
}

// Hidden answers whether the pin at path is mounted where it was made, but not here.
func Hidden(path string) Answer {
	if fileID(path).Device == namespaceDevice() {
		return No
	}
	var boot string
	var made View
	note, _ := os.ReadFile(path)
	if _, err := fmt.Sscan(string(note), &boot, &made.PID, &made.Mount); err != nil {
		return Unknown
	}
	if boot != BootID() || made.Mount == CurrentView().Mount {
		return No
	}
	if !SeesProcessesOf(made.PID) {
		return Yes
	}
	members, _ := filepath.Glob("/proc/[0-9]*/ns/mnt")
	for _, member := range members {
		if fileID(member).Inode == made.Mount && len(copiesOf(path, filepath.Dir(filepath.Dir(member)))) > 0 {
			return Yes
		}
	}
	return No
}

// copiesOf lists the mounts of the pin at path in one process's table, under any name.
func copiesOf(path, process string) (mountPoints []string) {
	mounts, _ := namespaceMounts(process)
	for _, mount := range mounts {
		if filepath.Base(mount.path) == filepath.Base(path) {
			mountPoints = append(mountPoints, mount.path)
		}
	}
	return mountPoints
}

// Remove releases the pin at path, if there is one. It refuses one that is Hidden.
func Remove(path string) error {
	// Asked first, as a read-only file system refuses to unlink even what it lacks.
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if Hidden(path) == Yes {
		return fmt.Errorf("release pin %s: it is mounted in another mount namespace, and must be released there", path)
	}
	if sharedWithHost(path) && host.Do(func() error { return release(path) }) == nil {
		return nil
	}
	err := release(path)
	if errors.Is(err, unix.EBUSY) {
		// A copy under another name in our own table blocks the unlink.
		for _, other := range copiesOf(path, "/proc/thread-self") {
			_ = unmount(other)
		}
		err = release(path)
	}
	return err
}

func release(path string) error {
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
