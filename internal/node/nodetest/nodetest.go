// Package nodetest is a node in memory, on which decisions are tested without root.
//
//nolint:revive // The methods are documented in node.Node.
package nodetest

import (
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"net/netip"
	"slices"
	"time"

	"cni-ledger/internal/node"
	"cni-ledger/internal/node/kernel"
	"cni-ledger/state"
)

// Boot is the boot ID of a Node.
const Boot = "this boot"

// View is where the runtime and the observer both stand.
var View = kernel.View{PID: 1, Mount: 2, Net: 3}

// A Node answers from its fields. The zero value is an empty node that can be seen whole.
type Node struct {
	Booted time.Time
	// All are the namespaces. One is mounted at its Path if it is Named, and otherwise has a process.
	All []node.Namespace
	// Pins gives the namespace of each pin.
	Pins map[string]kernel.ID
	// Files are the paths that exist, and name no namespace.
	Files   []string
	Entries []*node.Entry
	// InCalls are the containers for which a plugin is running, each with its verb.
	InCalls map[string]string
	// Unread is what the cache gives besides entries. Err fails every other reading.
	Unread []error
	Err    error
	// OnSearch is called at each search for namespaces.
	OnSearch func()
}

var _ node.Node = (*Node)(nil)

func (n *Node) CurrentView() kernel.View { return View }

func (n *Node) BootID() string { return Boot }

func (n *Node) BootTime() time.Time { return n.Booted }

func (n *Node) SeesProcessesOf(pids uint64) bool { return pids == View.PID }

func (n *Node) Blind([]string) error { return nil }

func (n *Node) PinHidden(string) kernel.Answer { return kernel.No }

func (n *Node) Exists(path string) bool { return slices.Contains(n.Files, path) }

func (n *Node) IsLinkless(string) bool { return false }

func (n *Node) ContainersInCalls() (map[string]string, error) { return n.InCalls, n.Err }

func (n *Node) find(wanted func(node.Namespace) bool) node.Namespace {
	if i := slices.IndexFunc(n.All, wanted); i >= 0 && n.Err == nil {
		return n.All[i]
	}
	return node.Namespace{}
}

func (n *Node) Namespace(path string) (node.Namespace, error) {
	if id, pinned := n.Pins[path]; pinned {
		return node.Namespace{ID: id, Path: path}, nil
	}
	return n.find(func(found node.Namespace) bool { return found.Path == path }), n.Err
}

func (n *Node) InodeAt(path string) (uint64, error) {
	found, err := n.Namespace(path)
	return found.ID.Inode, err
}

func (n *Node) StillNamed(ref kernel.Ref, _ string, _ bool) kernel.Answer {
	found, err := n.Namespace(ref.Path)
	return kernel.AnswerOf(found.ID == ref.ID, err)
}

func (n *Node) MountedElsewhere(id kernel.ID, _ string) kernel.Answer {
	return kernel.AnswerOf(n.find(func(found node.Namespace) bool { return found.ID == id }).Named, n.Err)
}

func (n *Node) Occupied(id kernel.ID) kernel.Answer {
	found := n.find(func(found node.Namespace) bool { return found.ID == id && !found.Named })
	return kernel.AnswerOf(found.ID == id, n.Err)
}

func (n *Node) Namespaces(string, node.Reach) ([]node.Namespace, error) {
	if n.OnSearch != nil {
		n.OnSearch()
	}
	return n.All, n.Err
}

func (n *Node) Entry(key state.Key) (*node.Entry, error) {
	if i := slices.IndexFunc(n.Entries, func(e *node.Entry) bool { return e.Key == key }); i >= 0 {
		return n.Entries[i], nil
	}
	return nil, errors.Join(n.Unread...)
}

func (n *Node) Cache() iter.Seq2[*node.Entry, error] {
	return func(yield func(*node.Entry, error) bool) {
		for _, e := range n.Entries {
			if !yield(e, nil) {
				return
			}
		}
		for _, err := range n.Unread {
			if !yield(nil, err) {
				return
			}
		}
	}
}

func (n *Node) Unchanged(e *node.Entry) bool { return slices.Contains(n.Entries, e) }

// Start adds a pod's namespace at /run/netns/ID, with the address on its eth0, and returns its cache entry.
func (n *Node) Start(id, name, address string) *node.Entry {
	link := kernel.Link{Name: "eth0", Addresses: []netip.Addr{netip.MustParseAddr(address)}}
	number := uint64(crc32.ChecksumIEEE([]byte(id)))
	netns := node.Namespace{ID: kernel.ID{Inode: number, Cookie: number}, Path: "/run/netns/" + id, Named: true}
	netns.Links = []kernel.Link{link}
	e := node.ParseEntry(fmt.Appendf(nil, `{"networkName":"pods","containerId":%q,"ifName":"eth0","netns":%q,
		"cniArgs":[["K8S_POD_NAME",%q]],
		"result":{"interfaces":[{"name":"eth0","sandbox":"x"}],"ips":[{"address":"%s/24"}]}}`, id, netns.Path, name, address))
	e.Path, e.Written = "/cache/"+node.EntryName(e.Key), n.Booted.Add(time.Hour)
	n.All, n.Entries = append(n.All, netns), append(n.Entries, e)
	return e
}

// Kill takes the namespace of a pod away, and leaves its entry.
func (n *Node) Kill(e *node.Entry) {
	n.All = slices.DeleteFunc(n.All, func(found node.Namespace) bool { return found.Path == e.Netns })
}

// Record returns the record that the ledger would have of a running pod, and pins its namespace.
func (n *Node) Record(e *node.Entry) *state.Record {
	netns, _ := n.Namespace(e.Netns)
	rec := &state.Record{Progress: state.NewProgress(state.Attached, state.Added, 1)}
	rec.Key, rec.CNIArgs, rec.Result, rec.Created = e.Key, e.CNIArgs, e.Result, e.Written
	rec.BootID, rec.Pin, rec.Netns = Boot, "/pins/"+e.ContainerID, kernel.Ref{Path: e.Netns, ID: netns.ID, View: View}
	if n.Pins == nil {
		n.Pins = map[string]kernel.ID{}
	}
	n.Pins[rec.Pin] = netns.ID
	return rec
}
