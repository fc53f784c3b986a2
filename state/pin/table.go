package pin

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// A namespaceMount is a network namespace in a mount table.
type namespaceMount struct {
	inode uint64
	path  string
}

// namespaceMounts reads the table of a process, given as its directory in /proc.
func namespaceMounts(process string) (found []namespaceMount, err error) {
	table, err := os.Open(process + "/mountinfo")
	if err != nil {
		return nil, err
	}
	defer table.Close()
	mounts, err := mountinfo.GetMountsFromReader(table, mountinfo.FSTypeFilter("nsfs"))
	for _, mount := range mounts {
		var inode uint64
		if _, notNet := fmt.Sscanf(mount.Root, "net:[%d]", &inode); notNet == nil {
			found = append(found, namespaceMount{inode, mount.Mountpoint})
		}
	}
	return found, err
}

// Named returns, by inode, the paths at which network namespaces are mounted,
// hidden mounts included. Pins, such as the one at pinPath, are left out.
//
// PID 1's table counts too, since a private mount namespace misses later pods.
func Named(pinPath string) (map[uint64][]string, error) {
	// A pin can show under several names, whose directories all end alike.
	pins := "/" + filepath.Base(filepath.Dir(pinPath))
	named := map[uint64][]string{}
	add := func(process, root string) error {
		mounts, err := namespaceMounts(process)
		for _, mount := range mounts {
			if !strings.HasSuffix(filepath.Dir(mount.path), pins) {
				named[mount.inode] = append(named[mount.inode], root+mount.path)
			}
		}
		return err
	}
	err := add("/proc/thread-self", "")
	if host := HostMountNamespace(); host != 0 && host != CurrentView().Mount {
		err = errors.Join(err, add("/proc/1", "/proc/1/root"))
	}
	return named, err
}

// All returns the paths of all network namespaces in our mount table, pins included.
func All() (paths []string) {
	mounts, _ := namespaceMounts("/proc/thread-self")
	for _, mount := range mounts {
		paths = append(paths, mount.path)
	}
	return paths
}

// HeldElsewhere returns, by inode, a path to each network namespace that
// another process has open, or that only its mount table has.
func HeldElsewhere() map[uint64]string {
	held, tables := map[uint64]string{}, map[uint64]bool{CurrentView().Mount: true}
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		files, _ := filepath.Glob(process + "/fd/*")
		for _, file := range files {
			// A plain stat would wait for a file server that is down.
			var stat unix.Statx_t
			if unix.Statx(unix.AT_FDCWD, file, unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &stat) == nil &&
				unix.Mkdev(stat.Dev_major, stat.Dev_minor) == namespaceDevice() && Identify(file) != (ID{}) {
				held[stat.Ino] = file
			}
		}
		if table := fileID(process + "/ns/mnt").Inode; !tables[table] {
			tables[table] = true
			mounts, _ := namespaceMounts(process)
			for _, mount := range mounts {
				held[mount.inode] = process + "/root" + mount.path
			}
		}
	}
	ours, _ := namespaceMounts("/proc/thread-self")
	for _, mount := range ours {
		delete(held, mount.inode)
	}
	return held
}

// MountedElsewhere answers whether the namespace is Named.
func MountedElsewhere(id ID, pinPath string) Answer {
	named, err := Named(pinPath)
	switch {
	case len(named[id.Inode]) > 0:
		return Yes
	case err != nil:
		return Unknown
	}
	return No
}
