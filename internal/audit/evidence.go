package audit

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"cni-ledger/internal/claims"
	"cni-ledger/internal/hostlocal"
	"cni-ledger/internal/liveness"
	"cni-ledger/internal/netconf"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// evidence is all that the verdicts rest on.
type evidence struct {
	// leases and rules were there both before and after the look for pods.
	leases []hostlocal.Lease
	rules  []*ruleSet
	// busy are the containers that a plugin is working on, or has got a new lease for meanwhile.
	busy       map[string]bool
	namespaces []namespace
	entries    []cached
	damaged    []*damagedEntry
	records    []record
	// chains are all that are known of each network: from configs, entries and records.
	chains   map[string][]state.Chain
	failures []string
	now      time.Time
}

// A cached is an entry, and the inode of the namespace that its path names now, or 0.
type cached struct {
	*claims.Entry
	inode uint64
}

type damagedEntry struct {
	path string
	info fs.FileInfo
	// unreadable is set if the file may well be whole.
	unreadable bool
}

type record struct {
	*state.Record
	store           state.Store
	mayLive, pinned bool
}

// gather reads in the order in which a pod that starts meanwhile cannot be
// missed. Its namespace exists before its lease does. Its plugin runs until its
// address is on a link, and its entry comes last.
func (a *Auditor) gather() (*evidence, error) {
	e := &evidence{chains: map[string][]state.Chain{}, busy: map[string]bool{}}
	for name, chain := range a.Networks {
		e.chains[name] = []state.Chain{chain}
	}
	// These are read twice: first only for the directories that they name.
	e.readEntries()
	e.readRecords(a.Stores)
	leaseDirs := e.leaseDirs()
	leases, rules := e.readLeases(leaseDirs), e.readRules()
	err := liveness.Blind(e.files(leases))
	if err == nil {
		maps.Copy(e.busy, containersInCalls())
		e.namespaces, err = readNamespaces(a.Stores[0])
	}
	if err != nil {
		return nil, fmt.Errorf("cannot see the whole node from here, so nothing is judged or fixed: %w; run it as root on the node itself", err)
	}
	e.failures = nil
	e.readEntries()
	e.readRecords(a.Stores)

	before := map[string]hostlocal.Lease{}
	for _, lease := range leases {
		before[lease.Path] = lease
	}
	for _, lease := range e.readLeases(leaseDirs) {
		if lease.Same(before[lease.Path]) {
			e.leases = append(e.leases, lease)
		} else {
			e.busy[lease.ContainerID] = true
		}
	}
	e.rules, e.now = unchanged(rules, e.readRules()), time.Now()
	delete(e.busy, "")
	return e, nil
}

func (e *evidence) fail(what string, err error) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		e.failures = append(e.failures, fmt.Sprintf("%s: %v", what, err))
	}
}

func (e *evidence) files(leases []hostlocal.Lease) (paths []string) {
	for _, lease := range leases {
		paths = append(paths, lease.Path, filepath.Join(filepath.Dir(lease.Path), "lock"))
	}
	for _, entry := range e.entries {
		paths = append(paths, entry.Path)
	}
	return paths
}

func (e *evidence) noteChain(network string, chain state.Chain) {
	shape := func(c state.Chain) (text string) {
		for _, d := range c.Delegates {
			text += d.Type + string(d.Config["ipam"])
		}
		return text
	}
	if !slices.ContainsFunc(e.chains[network], func(known state.Chain) bool { return shape(known) == shape(chain) }) {
		e.chains[network] = append(e.chains[network], chain)
	}
}

// eachDelegate goes through the networks by name.
func (e *evidence) eachDelegate(do func(network string, d state.Delegate)) {
	for _, network := range slices.Sorted(maps.Keys(e.chains)) {
		for _, chain := range e.chains[network] {
			for _, d := range chain.Delegates {
				do(network, d)
			}
		}
	}
}

func (e *evidence) readEntries() {
	dirs := slices.Clone(claims.CacheDirs)
	e.eachDelegate(func(_ string, d state.Delegate) {
		if netconf.TraitsOf(d.Type).RunsNetworks {
			dirs = append(dirs, filepath.Join(multusDir(d), "results"))
		}
	})
	e.entries, e.damaged = nil, nil
	for _, dir := range distinctDirs(dirs) {
		files, err := os.ReadDir(dir)
		e.fail("the cache", err)
		for _, file := range files {
			path := filepath.Join(dir, file.Name())
			info, gone := os.Lstat(path)
			switch entry, err := claims.ReadEntry(path); {
			case entry != nil:
				e.entries = append(e.entries, cached{entry, namespaceOf(entry)})
				e.noteChain(entry.Network, entry.Config().Chain)
			case gone == nil && exists(path):
				e.damaged = append(e.damaged, &damagedEntry{path, info, errors.As(err, new(*fs.PathError)) || !info.Mode().IsRegular()})
			}
		}
	}
}

// multusDir holds Multus's cache, and a file for each container with its networks.
func multusDir(d state.Delegate) string {
	return cmp.Or(netconf.Text(d, "cniDir"), "/var/lib/cni/multus")
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func distinctDirs(dirs []string) []string {
	for i, dir := range dirs {
		resolved, _ := filepath.EvalSymlinks(dir)
		dirs[i] = cmp.Or(resolved, dir)
	}
	return slices.Compact(slices.Sorted(slices.Values(dirs)))
}

func (e *evidence) readRecords(stores []state.Store) {
	e.records = nil
	for _, store := range stores {
		observer := liveness.Observer{Store: store, Census: new(pin.Census)}
		records, unreadable, err := store.ReadAll()
		e.fail("the ledger", errors.Join(append(unreadable, err)...))
		for _, rec := range records {
			// A teardown in progress says nothing of its pod.
			mayLive := observer.Judge(rec).MayLive() || rec.State == state.Adding && store.Busy(rec.Name())
			e.records = append(e.records, record{rec, store, mayLive, rec.Pinned()})
			e.noteChain(rec.Network, rec.Chain)
		}
	}
}

// leaseDirs returns every network's directory in each dataDir: one whose config has gone still has its leases.
func (e *evidence) leaseDirs() (dirs []string) {
	dataDirs := []string{hostlocal.DefaultDataDir}
	e.eachDelegate(func(network string, d state.Delegate) {
		if config, found := netconf.HostLocalOf(d); found {
			dirs = append(dirs, filepath.Join(config.DataDir, network))
			dataDirs = append(dataDirs, config.DataDir)
		}
	})
	for _, dataDir := range distinctDirs(dataDirs) {
		networks, err := os.ReadDir(dataDir)
		e.fail("host-local's leases", err)
		for _, network := range networks {
			dir := filepath.Join(dataDir, network.Name())
			// Another dataDir may be shared with other programs.
			if strings.HasSuffix(dataDir, hostlocal.DefaultDataDir) || exists(filepath.Join(dir, "last_reserved_ip.0")) {
				dirs = append(dirs, dir)
			}
		}
	}
	return distinctDirs(dirs)
}

func (e *evidence) readLeases(dirs []string) (all []hostlocal.Lease) {
	for _, dir := range dirs {
		leases, err := hostlocal.Read(dir)
		e.fail("host-local's leases", err)
		all = append(all, leases...)
	}
	return all
}

// containersInCalls returns the containers for which a plugin is running.
func containersInCalls() map[string]bool {
	containers := map[string]bool{}
	paths, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, path := range paths {
		environment, _ := os.ReadFile(path)
		if _, rest, found := strings.Cut("\x00"+string(environment), "\x00CNI_CONTAINERID="); found {
			id, _, _ := strings.Cut(rest, "\x00")
			containers[id] = true
		}
	}
	return containers
}

func (e *evidence) unchecked() []string {
	var items []string
	e.eachDelegate(func(network string, d state.Delegate) {
		if what := netconf.Unaudited(d.Type); what != "" {
			items = append(items, fmt.Sprintf("%s: %s's %s", network, d.Type, what))
		}
		if ipam := netconf.IPAMOf(d); ipam != "" && netconf.Unaudited(ipam) != "" {
			items = append(items, fmt.Sprintf("%s: %s's addresses", network, ipam))
		}
	})
	return slices.Compact(slices.Sorted(slices.Values(append(items, e.failures...))))
}
