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
	// holders is nil until it is needed. known has the one that was last found for each namespace.
	holders    map[uint64][]Holder
	holdersErr error
	known      map[ID]Holder
}

// Expire makes the next question look at the node anew.
func (c *Census) Expire() {
	c.fresh, c.holders = false, nil
	maps.DeleteFunc(c.known, func(id ID, holder Holder) bool { return !holder.holds(id) })
}

// Held answers whether anything but the ledger keeps the namespace, and gives one such holder.
func (c *Census) Held(id ID) (Holder, Answer) {
	if holder, found := c.known[id]; found {
		return holder, Yes
	}
	occupied := c.Occupied(id)
	if occupied == Yes {
		return Holder{By: ByThread, Path: c.threads[id.Inode]}, Yes
	}
	if c.holders == nil {
		c.holders, c.holdersErr = findHolders()
	}
	for _, holder := range c.holders[id.Inode] {
		if holder.By == ByLedger || !mayBe(holder.Path, id) {
			continue
		}
		if c.known == nil {
			c.known = map[ID]Holder{}
		}
		c.known[id] = holder
		return holder, Yes
	}
	if c.holdersErr != nil {
		return Holder{}, Unknown
	}
	return Holder{}, occupied
}

// MountedHere reports whether Held has found the namespace in our own mount table, whose changes a Watch sees.
func (c *Census) MountedHere(id ID) bool { return c.known[id].table.process == Self }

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
