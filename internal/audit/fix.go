package audit

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/containernetworking/cni/pkg/utils"

	"cni-ledger/internal/claims"
	"cni-ledger/internal/hostlocal"
	"cni-ledger/internal/ledger"
	"cni-ledger/internal/netconf"
	"cni-ledger/plugin/delegate"
	"cni-ledger/state"
)

// Fix gives back what has leaked. It returns what it has removed, and what is left.
func (a *Auditor) Fix(ctx context.Context) (fixed []Leak, left *Report, err error) {
	f := &fixer{Auditor: a, failures: map[string]string{}}
	var first []Leak
	proven := map[string]Leak{}
	// Each stage acts on a look of its own, so that no verdict is old. Rules go
	// before leases, as no new pod can have an address that is still leased.
	for i, stage := range []func(context.Context, *judge, []Leak){f.sendDels, f.removeRules, f.removeFiles} {
		e, err := a.gather()
		if err != nil {
			return nil, nil, err
		}
		j := newJudge(e, a.MinAge)
		leaks := j.leaks()
		if i == 0 {
			first = slices.DeleteFunc(slices.Clone(leaks), func(l Leak) bool { return l.Kept != "" })
			for _, l := range first {
				proven[l.identity()] = l
			}
		}
		if len(first) == 0 {
			return nil, j.report(leaks), nil
		}
		// The entry that proved a leak dead has gone with its DEL, but the proof stands.
		stage(ctx, j, slices.DeleteFunc(leaks, func(l Leak) bool {
			earlier := proven[l.identity()]
			return l.Kept != "" && (!earlier.awaitsDel || l.lease != nil && !l.lease.Same(*earlier.lease))
		}))
	}
	if left, err = a.Run(); err != nil {
		return nil, nil, err
	}
	remaining := map[string]bool{}
	for i, l := range left.Leaks {
		if remaining[l.identity()] = true; l.Kept == "" {
			left.Leaks[i].Kept = f.whyLeft(l)
		}
	}
	return slices.DeleteFunc(first, func(l Leak) bool { return remaining[l.identity()] }), left, nil
}

func (l Leak) identity() string {
	switch {
	case l.lease != nil:
		return l.lease.Path
	case l.entry != nil:
		return l.entry.Path
	case l.damaged != nil:
		return l.damaged.path
	}
	return l.rules.tool.command[0] + l.rules.removal[0]
}

type fixer struct {
	*Auditor
	// failures are by a leak's identity, or by the ID of a container whose DEL failed.
	failures map[string]string
}

func (f *fixer) fail(key string, err error) {
	if err != nil {
		f.failures[key] = err.Error()
	}
}

func (f *fixer) whyLeft(l Leak) string {
	for _, key := range []string{l.identity(), l.ContainerID} {
		if f.failures[key] != "" {
			return f.failures[key]
		}
	}
	if l.awaitsDel {
		return "its DEL is held back, as something else of its container may be in use"
	}
	return "it has changed meanwhile; run this again"
}

// sendDels takes the ledger's own records first, and then the entries, newest
// first, so that a bond goes before its VFs. Multus's own comes last.
func (f *fixer) sendDels(ctx context.Context, j *judge, leaks []Leak) {
	leaking := map[string]bool{}
	for _, l := range leaks {
		leaking[l.ContainerID] = true
	}
	tornDown := map[state.Key][]state.Delegate{}
	for _, rec := range j.records {
		if leaking[rec.ContainerID] {
			err := ledger.New(rec.store, ledger.Operator, f.Messages).Release(ctx, rec.Key, ledger.ReleaseOptions{})
			if f.fail(rec.ContainerID, err); err == nil {
				tornDown[rec.Key] = rec.Chain.Delegates
			}
		}
	}
	leaks = slices.DeleteFunc(leaks, func(l Leak) bool { return l.entry == nil })
	slices.SortFunc(leaks, func(a, b Leak) int { return b.Since.Compare(a.Since) })
	for _, last := range []bool{false, true} {
		for _, l := range leaks {
			if l.entry.RunsNetworks == last && (!last || f.failures[l.ContainerID] == "") {
				f.fail(l.ContainerID, f.reclaim(ctx, l.entry, tornDown[l.entry.Key]))
			}
		}
	}
}

// reclaim ends as libcni's DEL does, by deleting the entry.
func (f *fixer) reclaim(ctx context.Context, entry *claims.Entry, tornDown []state.Delegate) error {
	stillDead := func() error {
		if !entry.Unchanged() || namespaceOf(entry) != 0 || containersInCalls()[entry.ContainerID] {
			return errors.New("its container is in use again")
		}
		return nil
	}
	config := entry.Config()
	if !entry.Wrapped {
		config.Store = f.Stores[0]
	}
	var scratch []string
	for _, d := range config.Chain.Delegates {
		if netconf.TraitsOf(d.Type).RunsNetworks && utils.ValidateContainerID(entry.ContainerID) == nil {
			scratch = append(scratch, filepath.Join(multusDir(d), entry.ContainerID))
		}
	}
	config.Chain.Delegates = slices.DeleteFunc(config.Chain.Delegates, func(d state.Delegate) bool {
		return hasType(tornDown, d.Type) || f.isUninstalled(d.Type)
	})
	request := ledger.ForEntry(entry, config)
	request.CNIPath, request.Messages = f.CNIPath, f.Messages
	if err := request.Reclaim(ctx, stillDead); err != nil {
		return err
	}
	if err := stillDead(); err != nil {
		return err
	}
	return removeAll(append(scratch, entry.Path))
}

func hasType(delegates []state.Delegate, plugin string) bool {
	return slices.ContainsFunc(delegates, func(d state.Delegate) bool { return d.Type == plugin })
}

// isUninstalled reports whether a plugin has left the node for good, so that no
// DEL can be sent. The configs' own plugins show that CNIPath is the right one.
func (f *fixer) isUninstalled(plugin string) bool {
	present := func(plugin string) bool {
		_, err := delegate.Find(plugin, f.CNIPath)
		return err == nil
	}
	rightPath := false
	for _, chain := range f.Networks {
		if hasType(chain.Delegates, plugin) {
			return false
		}
		rightPath = rightPath || slices.ContainsFunc(chain.Delegates, func(d state.Delegate) bool { return present(d.Type) })
	}
	return rightPath && !present(plugin)
}

func removeAll(paths []string) error {
	for _, path := range paths {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (f *fixer) removeRules(_ context.Context, _ *judge, leaks []Leak) {
	byTool := map[*tool][]Leak{}
	for _, l := range leaks {
		if l.rules != nil && !l.awaitsDel {
			byTool[l.rules.tool] = append(byTool[l.rules.tool], l)
		}
	}
	for t, own := range byTool {
		if t.remove(own...) == nil {
			continue
		}
		// One rule that has gone meanwhile fails the whole script.
		for _, l := range own {
			f.fail(l.identity(), t.remove(l))
		}
	}
}

func (f *fixer) removeFiles(ctx context.Context, _ *judge, leaks []Leak) {
	networks := map[string][]hostlocal.Lease{}
	for _, l := range leaks {
		if l.lease != nil && !l.awaitsDel {
			networks[filepath.Dir(l.lease.Path)] = append(networks[filepath.Dir(l.lease.Path)], *l.lease)
		} else if l.damaged != nil {
			if now, err := os.Lstat(l.damaged.path); err == nil && now.ModTime().Equal(l.damaged.info.ModTime()) {
				f.fail(l.identity(), os.Remove(l.damaged.path))
			}
		}
	}
	for _, leases := range networks {
		if _, err := hostlocal.Remove(ctx, leases); err != nil {
			for _, lease := range leases {
				f.fail(lease.Path, fmt.Errorf("it could not be removed: %w", err))
			}
		}
	}
}
