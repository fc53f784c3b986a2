package pin

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// A Census finds the processes in network namespaces, reading /proc at most
// once between calls of Expire. The zero value is ready for use.
type Census struct {
	// witness holds, by namespace inode, the /proc path of one thread in it.
	witness         map[uint64]string
	fresh, complete bool
}

// Expire makes the next question look at the node anew.
func (c *Census) Expire() { c.fresh = false }

// Occupied answers whether any thread of another process is in the namespace.
func (c *Census) Occupied(id ID) Answer {
	if !c.fresh && !Holds(c.witness[id.Inode], id) {
		c.take()
	}
	if witness, found := c.witness[id.Inode]; found {
		// Without a pin, the inode number may have passed to another pod.
		if seen := Identify(witness); seen.Inode != id.Inode || seen == id {
			return Yes
		}
		return No
	}
	if c.complete {
		return No
	}
	return Unknown
}

func (c *Census) take() {
	c.witness, c.fresh = map[uint64]string{}, true
	// A /proc of another PID namespace lists other processes.
	self, _ := os.Readlink("/proc/self")
	c.complete = self == strconv.Itoa(os.Getpid())
	for _, pid := range c.list("/proc") {
		if pid == self || pid[0] < '0' || pid[0] > '9' {
			continue
		}
		// Threads count: a process whose first thread has exited shows no
		// namespace of its own.
		for _, tid := range c.list("/proc/" + pid + "/task") {
			path := "/proc/" + pid + "/task/" + tid + "/ns/net"
			var stat unix.Stat_t
			if c.saw(unix.Stat(path, &stat), path) {
				c.witness[stat.Ino] = path
			}
		}
	}
}

func (c *Census) list(dir string) []string {
	file, err := os.Open(dir)
	if !c.saw(err, dir) {
		return nil
	}
	defer file.Close()
	names, err := file.Readdirnames(-1)
	c.saw(err, dir)
	return names
}

// saw reports whether a look at path succeeded. A failure spoils the census,
// unless the process has just exited, which can also show as EACCES.
func (c *Census) saw(err error, path string) bool {
	if errors.Is(err, fs.ErrPermission) {
		if _, again := os.Stat(path); again != nil {
			err = again
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ESRCH) {
		c.complete = false
	}
	return err == nil
}

// MountedElsewhere answers whether our mount table has the namespace anywhere
// but at pinPath, hidden mounts included.
func MountedElsewhere(id ID, pinPath string) Answer {
	root := fmt.Sprintf("net:[%d]", id.Inode)
	// A pin can show under several names, which all end alike.
	pins := "/" + filepath.Base(filepath.Dir(pinPath))
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return m.Root != root || strings.HasSuffix(filepath.Dir(m.Mountpoint), pins), false
	})
	switch {
	case err != nil:
		return Unknown
	case len(mounts) > 0:
		return Yes
	}
	return No
}
