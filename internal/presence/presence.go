// Package presence keeps the evidence that tells a node that is a container, and
// has restarted, from a container that merely has the disk of a running node.
package presence

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"cni-ledger/internal/node/kernel"
	"cni-ledger/state"
)

// Lock takes a lock in dataDir, which lasts until the file is closed. It is on one byte of the
// directory, at the inode number of our network namespace. So it needs no space, and says whose it is.
func Lock(store state.Store) (*os.File, error) {
	dir, err := os.Open(store.DataDir)
	if err != nil {
		return nil, err
	}
	own := unix.Flock_t{Type: unix.F_RDLCK, Start: int64(kernel.CurrentView().Net), Len: 1}
	if err := unix.FcntlFlock(dir.Fd(), unix.F_OFD_SETLK, &own); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

// LockedElsewhere answers whether a process in another network namespace has that lock.
func LockedElsewhere(store state.Store) kernel.Answer {
	dir, err := os.Open(store.DataDir)
	if kernel.Missing(err) {
		return kernel.No
	}
	if err != nil {
		return kernel.Unknown
	}
	defer dir.Close()
	own := int64(kernel.CurrentView().Net)
	for _, others := range []unix.Flock_t{{Type: unix.F_WRLCK, Len: own}, {Type: unix.F_WRLCK, Start: own + 1}} {
		err := unix.FcntlFlock(dir.Fd(), unix.F_OFD_GETLK, &others)
		if err != nil || others.Type != unix.F_UNLCK {
			return kernel.AnswerOf(err == nil, err)
		}
	}
	return kernel.No
}

// An Event is something that has happened in our network and PID namespaces.
type Event string

// The events.
const (
	// Added is a runtime's ADD.
	Added Event = "added"
	// Restarted is the finding that this is a node which has restarted.
	Restarted Event = "restarted"
)

// path is the same for each ledger in a runDir, as the events are the node's.
func (e Event) path(store state.Store) string {
	netns := kernel.CurrentHost().Netns
	name := fmt.Sprintf("%s.%s.%d.%d.%d", e, kernel.BootID(), netns.Inode, netns.Cookie, kernel.CurrentView().PID)
	return filepath.Join(store.RunDir, "host", name)
}

// Note keeps the time of the first such event. If it fails, the event only goes unproven.
func (e Event) Note(store state.Store) {
	path := e.path(store)
	err := unix.Mknod(path, unix.S_IFREG|0o600, 0)
	if errors.Is(err, fs.ErrNotExist) {
		_ = os.Mkdir(filepath.Dir(path), 0o700)
		err = unix.Mknod(path, unix.S_IFREG|0o600, 0)
	}
	// A first ADD beside another's reaper must not come to prove a restart when that reaper is killed.
	if err == nil && e == Added && LockedElsewhere(store) != kernel.No {
		_ = os.Chtimes(path, time.Time{}, time.Unix(0, 0))
	}
}

// NoteWord keeps the operator's word that the node has restarted, unless another's reaper shows otherwise.
func NoteWord(store state.Store) {
	if LockedElsewhere(store) == kernel.No {
		Restarted.Note(store)
	}
}

// First returns that time, or the zero time.
func (e Event) First(store state.Store) time.Time {
	info, err := os.Lstat(e.path(store))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}
