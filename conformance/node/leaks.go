package node

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"
)

// Leases returns host-local's reservations: the owner of each address.
func Leases() map[string]string {
	leases := map[string]string{}
	for _, path := range Glob("/var/lib/cni/networks/*/*") {
		if owner, err := os.ReadFile(path); err == nil && net.ParseIP(filepath.Base(path)) != nil {
			leases[filepath.Base(path)] = string(owner)
		}
	}
	return leases
}

// Pins returns the namespace mounts in runDir.
func Pins() (paths []string) {
	table, _ := os.ReadFile("/proc/thread-self/mountinfo")
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); strings.HasPrefix(fields[3], "net:") && strings.Contains(fields[4], "/pins/") {
			paths = append(paths, fields[4])
		}
	}
	return paths
}

// Records returns the files in the default ledger's records directory.
func Records() []string { return Glob(DataDir + "/records/*") }

func links() (names []string) {
	all, _ := net.Interfaces()
	for _, link := range all {
		names = append(names, link.Name)
	}
	return names
}

// Answering returns the links that are up in namespaces that only pins hold.
// It knows of names in /run/netns, of processes, and of the test's own descriptors.
func Answering() []string {
	return pinnedLinks(func(link netlink.Link) bool {
		return link.Attrs().Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp
	})
}

// Routed returns the links there, up or not, that keep their far end and its routes on the host.
func Routed() []string {
	return pinnedLinks(func(link netlink.Link) bool { return link.Type() == "veth" })
}

func pinnedLinks(wanted func(netlink.Link) bool) (found []string) {
	named := map[uint64]bool{}
	for _, path := range slices.Concat(Glob("/run/netns/*"), Glob("/proc/[0-9]*/ns/net"), Glob("/proc/self/fd/*")) {
		named[Pod{Netns: path}.Inode()] = true
	}
	for _, path := range Pins() {
		if named[Pod{Netns: path}.Inode()] {
			continue
		}
		_ = ns.WithNetNSPath(path, func(ns.NetNS) error {
			all, err := netlink.LinkList()
			for _, link := range all {
				if wanted(link) {
					found = append(found, link.Attrs().Name+" in "+path)
				}
			}
			return err
		})
	}
	return found
}

// podRule matches the rules and chains that plugins make for one pod. The tests'
// networks are all in 10.80.0.0/12.
var podRule = regexp.MustCompile(`10\.[89]\d\.\d+\.\d+/32|CNI-(DN-)?[0-9a-f]{20}`)

// Rules returns the NAT and filter rules that belong to a pod.
func Rules() (rules []string) {
	saved, err := exec.Command("iptables-save").Output()
	if err != nil {
		return []string{"unknown: iptables-save: " + err.Error()}
	}
	for line := range strings.Lines(string(saved)) {
		if podRule.MatchString(line) {
			rules = append(rules, strings.TrimSpace(line))
		}
	}
	return rules
}

// Leaks lists everything on the node that belongs to a pod, as "kind: which".
// It asks the kernel and the plugins' own files, and not the ledger.
func (n *Node) Leaks() (leaks []string) {
	add := func(kind string, items ...string) {
		for _, item := range items {
			leaks = append(leaks, kind+": "+item)
		}
	}
	for address, owner := range Leases() {
		add("address", fmt.Sprintf("%s of %q", address, owner))
	}
	present := links()
	for _, link := range present {
		if strings.HasPrefix(link, "veth") || strings.HasPrefix(link, "bwp") || strings.HasPrefix(link, "cali") {
			add("link", link)
		}
	}
	for _, device := range n.devices {
		if !slices.Contains(present, device) {
			add("device", device+" is missing")
		}
	}
	add("rule", Rules()...)
	if n.OtherLeaks != nil {
		leaks = append(leaks, n.OtherLeaks()...)
	}
	pins := append(Pins(), Glob(RunDir+"/pins/*")...)
	slices.Sort(pins)
	add("pin", slices.Compact(pins)...)
	add("record", Records()...)
	return leaks
}

// Clean requires that nothing of any pod is on the node now.
func (n *Node) Clean() {
	n.T.Helper()
	leaks := n.Leaks()
	// The kernel destroys a namespace's links some time after its last user has gone.
	if len(leaks) > 0 && !slices.ContainsFunc(leaks, func(leak string) bool { return !strings.HasPrefix(leak, "link: ") }) {
		n.AwaitClean()
		return
	}
	n.Empty(leaks)
}

// AwaitClean waits until the node has become clean by itself.
func (n *Node) AwaitClean() {
	n.T.Helper()
	n.Await("the node is clean", func() bool { return len(Records()) == 0 && len(n.Leaks()) == 0 })
}
