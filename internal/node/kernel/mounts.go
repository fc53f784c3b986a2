package kernel

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// A Mount is a network namespace in a mount table.
type Mount struct {
	Inode uint64
	Path  string
}

// Mounts returns the network namespaces in the process's mount table.
func (p Process) Mounts() (found []Mount, err error) {
	table, err := os.Open(p.Path("mountinfo"))
	if err != nil {
		return nil, err
	}
	defer table.Close()
	mounts, err := mountinfo.GetMountsFromReader(table, mountinfo.FSTypeFilter("nsfs"))
	for _, mount := range mounts {
		var inode uint64
		if _, notNet := fmt.Sscanf(mount.Root, "net:[%d]", &inode); notNet == nil {
			found = append(found, Mount{inode, mount.Mountpoint})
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
	pins := filepath.Base(filepath.Dir(pinPath))
	named := map[uint64][]string{}
	add := func(p Process, root string) error {
		mounts, err := p.Mounts()
		for _, mount := range mounts {
			if filepath.Base(filepath.Dir(mount.Path)) != pins {
				named[mount.Inode] = append(named[mount.Inode], root+mount.Path)
			}
		}
		return err
	}
	err := add(Self, "")
	if InHostMounts() == No {
		err = errors.Join(err, add(First, First.Path("root")))
	}
	return named, err
}

// MountedElsewhere answers whether the namespace is Named.
func MountedElsewhere(id ID, pinPath string) Answer {
	named, err := Named(pinPath)
	return AnswerOf(len(named[id.Inode]) > 0, err)
}

// MountsIn returns what the processes of another mount namespace have mounted. One that is chrooted shows only a part.
func MountsIn(mountNamespace uint64) (all []Mount, failures error) {
	processes, failures := Processes("")
	for _, p := range processes {
		if p.namespace("mnt") == mountNamespace {
			mounts, err := p.Mounts()
			all, failures = append(all, mounts...), errors.Join(failures, p.unlessExited(err))
		}
	}
	return all, failures
}

// HeldElsewhere returns, by inode, a path to each network namespace that
// another process has open, or that only its mount table has.
func HeldElsewhere() (map[uint64]string, error) {
	held, tables := map[uint64]string{}, map[uint64]bool{CurrentView().Mount: true}
	processes, failures := Processes("")
	for _, p := range processes {
		files, err := p.list("fd")
		failures = errors.Join(failures, p.unlessExited(err))
		for _, file := range files {
			// A plain stat would wait for a file server that is down.
			var stat unix.Statx_t
			err := unix.Statx(unix.AT_FDCWD, file, unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &stat)
			isNamespace := err == nil && unix.Mkdev(stat.Dev_major, stat.Dev_minor) == namespaceDevice()
			if isNamespace && Identify(file) != (ID{}) {
				held[stat.Ino] = file
			}
		}
		if table := p.namespace("mnt"); !tables[table] {
			mounts, err := p.Mounts()
			tables[table], failures = err == nil, errors.Join(failures, p.unlessExited(err))
			for _, mount := range mounts {
				held[mount.Inode] = p.Path("root") + mount.Path
			}
		}
	}
	ours, err := Self.Mounts()
	for _, mount := range ours {
		delete(held, mount.Inode)
	}
	return held, errors.Join(failures, err)
}
