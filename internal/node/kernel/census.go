package kernel

import (
	"errors"
	"maps"

	"golang.org/x/sys/unix"
)

// A Census finds what keeps network namespaces, reading /proc at most
// once between calls of Expire. The zero value is ready for use.
type Census struct {
	// threads holds, by namespace inode, the path of that namespace in one thread of it.
	threads         map[uint64]string
	fresh, complete bool
	// walk is nil until it is needed.
	walk *walk
}

// Expire makes the next question look at the node anew.
func (c *Census) Expire() { c.fresh, c.walk = false, nil }

// Occupied answers whether any thread of another process is in the namespace.
func (c *Census) Occupied(id ID) Answer {
	if !c.fresh && !Holds(c.threads[id.Inode], id) {
		c.take()
	}
	if thread, found := c.threads[id.Inode]; found {
		return AnswerOf(mayBe(thread, id), nil)
	}
	if c.complete {
		return No
	}
	return Unknown
}

func (c *Census) take() {
	c.threads, c.fresh = map[uint64]string{}, true
	processes, failures := Processes("")
	for _, process := range processes {
		// A process whose first thread has exited shows no namespace of its own.
		threads, err := process.list("task")
		failures = errors.Join(failures, process.unlessExited(err))
		for _, thread := range threads {
			var stat unix.Stat_t
			path := thread + "/ns/net"
			if err := unix.Stat(path, &stat); err != nil {
				failures = errors.Join(failures, Process(thread).unlessExited(err))
			} else if c.threads[stat.Ino] == "" {
				c.threads[stat.Ino] = path // The oldest thread is the likeliest to stay.
			}
		}
	}
	c.complete = failures == nil && procIsOurs()
}

// Inhabited returns, by inode, the path of one thread in each network namespace
// that has any, and whether every process could be seen.
func (c *Census) Inhabited() (threads map[uint64]string, complete bool) {
	if !c.fresh {
		c.take()
	}
	return maps.Clone(c.threads), c.complete
}
