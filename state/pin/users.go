package pin

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"strconv"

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
			// The oldest thread is the likeliest to stay.
			if c.saw(unix.Stat(path, &stat), path) && c.witness[stat.Ino] == "" {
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
		if InUserNamespace() {
			return false // What we may not inspect cannot be in our namespaces.
		}
		if _, again := os.Stat(path); again != nil {
			err = again
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ESRCH) {
		c.complete = false
	}
	return err == nil
}

// Inhabited returns, by inode, the path of one thread in each network namespace
// that has any, and whether every process could be seen.
func (c *Census) Inhabited() (witnesses map[uint64]string, complete bool) {
	if !c.fresh {
		c.take()
	}
	return maps.Clone(c.witness), c.complete
}
