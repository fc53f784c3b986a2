package kernel

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// A Mount is a namespace in a mount table.
type Mount struct {
	Inode uint64
	Path  string
	kind  string
}

// Mounts returns the network namespaces in the process's mount table.
func (p Process) Mounts() ([]Mount, error) {
	mounts, err := p.namespaceMounts()
	return slices.DeleteFunc(mounts, func(m Mount) bool { return m.kind != "net" }), err
}

func (p Process) namespaceMounts() ([]Mount, error) {
	file, err := os.Open(p.Path("mountinfo"))
	if err != nil {
		return nil, err
	}
	return parseMounts(file)
}

// parseMounts closes the file.
func parseMounts(file *os.File) (found []Mount, err error) {
	defer file.Close()
	mounts, err := mountinfo.GetMountsFromReader(file, mountinfo.FSTypeFilter("nsfs"))
	for _, mount := range mounts {
		m := Mount{Path: mount.Mountpoint}
		if _, other := fmt.Sscanf(mount.Root, "%3s:[%d]", &m.kind, &m.Inode); other == nil {
			found = append(found, m)
		}
	}
	return found, err
}

// IsPin reports whether a path ends in the name of a pin, as its copies under any directory do.
func IsPin(path string) bool {
	tag, name, _ := strings.Cut(filepath.Base(path), ".")
	container, network, _ := strings.Cut(name, "-")
	return len(tag) == 8 && len(container) == 32 && len(network) == 24
}

// Named returns, by inode, the paths at which network namespaces are mounted,
// hidden mounts included. Pins, such as the one at pinPath, are left out.
//
// PID 1's table counts too, since a private mount namespace misses later pods.
func Named(pinPath string) (map[uint64][]string, error) {
	named := map[uint64][]string{}
	add := func(p Process, root string) error {
		mounts, err := p.Mounts()
		for _, mount := range mounts {
			if !IsPin(mount.Path) && filepath.Dir(mount.Path) != filepath.Dir(pinPath) {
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
