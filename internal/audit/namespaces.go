package audit

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"cni-ledger/internal/claims"
	"cni-ledger/internal/device"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// A namespace is a network namespace that something other than a pin holds.
type namespace struct {
	inode uint64
	path  string
	links []device.Link
	// named: it is mounted. notPod: it is the host's, or a systemd service's.
	named, notPod bool
}

// namedBy returns the inode of the namespace at path, or 0.
func namedBy(path string) uint64 {
	var system unix.Statfs_t
	var stat unix.Stat_t
	if unix.Statfs(path, &system) != nil || system.Type != unix.NSFS_MAGIC || unix.Stat(path, &stat) != nil {
		return 0
	}
	return stat.Ino
}

// namespaceOf is namedBy for an entry. A PID in its path may have passed to a process of the host.
func namespaceOf(entry *claims.Entry) uint64 {
	if inode := namedBy(entry.Netns); inode != pin.CurrentView().Net || !strings.HasPrefix(entry.Netns, "/proc/") {
		return inode
	}
	return 0
}

// A survey finds namespaces, and checks them off against the host's links.
type survey struct {
	found map[uint64]namespace
	// hidden are the links that lead into namespaces that have not been found, by their IDs for those.
	hidden map[int]string
}

// settleLimit is how long the kernel may take to destroy a namespace that nothing holds.
const settleLimit = 5 * time.Second

// readNamespaces fails if a link leads into a namespace that cannot be found from here.
func readNamespaces(store state.Store) ([]namespace, error) {
	peers, err := device.PeerNamespaces()
	if err != nil {
		return nil, err
	}
	s := &survey{found: map[uint64]namespace{}, hidden: peers}
	for began := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		again, err := s.look(store.PinPath("any"))
		if err == nil && len(s.hidden) > 0 {
			err = s.dropPinnedAndGone()
		}
		switch {
		case err != nil:
			return nil, err
		case len(s.hidden) == 0 && !again:
			return slices.Collect(maps.Values(s.found)), nil
		case time.Since(began) > settleLimit:
			return nil, fmt.Errorf("links %v lead into namespaces that no visible process or mount holds, though a closing socket may for a minute",
				slices.Sorted(maps.Values(s.hidden)))
		}
	}
}

// look reads the namespaces that are named, inhabited or otherwise held. It asks for another look
// if the one thread that it knew in a namespace has left, since others may stay.
func (s *survey) look(pinPath string) (again bool, err error) {
	mounts, err := pin.Named(pinPath)
	witnesses, complete := new(pin.Census).Inhabited()
	if !complete {
		err = errors.Join(err, errors.New("the node's processes cannot all be seen"))
	}
	host := pin.CurrentView().Net
	err = errors.Join(err, s.read(namespace{inode: host, notPod: true}, "/proc/thread-self/ns/net"))
	for inode, paths := range mounts {
		err = errors.Join(err, s.read(namespace{inode: inode, named: true}, paths...))
	}
	for inode, witness := range witnesses {
		if _, known := s.found[inode]; !known {
			err = errors.Join(err, s.read(namespace{inode: inode, notPod: inService(witness)}, witness))
			again = again || s.found[inode].inode == 0
		}
	}
	for inode, path := range pin.HeldElsewhere() {
		err = errors.Join(err, s.read(namespace{inode: inode}, path))
	}
	return again, err
}

func (s *survey) dropPinnedAndGone() error {
	peers, err := device.PeerNamespaces()
	maps.DeleteFunc(s.hidden, func(id int, link string) bool { return peers[id] != link })
	for _, path := range pin.All() {
		if netns, notOpen := pin.Open(path); notOpen == nil {
			delete(s.hidden, device.PeerID(netns))
			netns.Close()
		}
	}
	return err
}

// read notes the namespace if one of the paths still names it.
func (s *survey) read(n namespace, paths ...string) error {
	if _, known := s.found[n.inode]; known {
		return nil
	}
	for _, n.path = range paths {
		netns, err := pin.Open(n.path)
		if err == nil {
			defer netns.Close()
			n.links, err = device.LinksOf(netns)
		}
		if err != nil && namedBy(n.path) == n.inode {
			return err
		} else if err == nil && netns.ID.Inode == n.inode {
			s.found[n.inode] = n
			delete(s.hidden, device.PeerID(netns))
			return nil
		}
	}
	return nil
}

// inService reports whether a thread belongs to another systemd service than ours, as one with PrivateNetwork does.
func inService(witness string) bool {
	theirs, _ := os.ReadFile(filepath.Join(filepath.Dir(filepath.Dir(witness)), "cgroup"))
	ours, _ := os.ReadFile("/proc/self/cgroup")
	return strings.HasSuffix(strings.TrimSpace(string(theirs)), ".service") && string(theirs) != string(ours)
}
