package audit

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"cni-ledger/internal/attachment"
	"cni-ledger/internal/console"
	"cni-ledger/internal/ledger"
	"cni-ledger/internal/liveness"
	"cni-ledger/internal/multus"
	"cni-ledger/internal/netconf"
	"cni-ledger/internal/node"
	"cni-ledger/internal/teardown"
	"cni-ledger/plugin/delegate"
	"cni-ledger/state"
)

// A debt is what can still send the DELs of one key: its record, its cache entries, or both.
type debt struct {
	state.Key
	rank    teardown.Rank
	records []liveness.Recorded
	entries []*node.Entry
}

// debts returns those of the leaking containers, in the order of a teardown.
func debts(records []liveness.Recorded, leaks []Leak) (all []*debt) {
	leaking, byKey := map[string]bool{}, map[state.Key]*debt{}
	get := func(key state.Key, rank teardown.Rank) *debt {
		if byKey[key] == nil {
			byKey[key] = &debt{Key: key, rank: rank}
			all = append(all, byKey[key])
		}
		return byKey[key]
	}
	for _, leak := range leaks {
		leaking[leak.ContainerID] = true
	}
	for _, rec := range records {
		if leaking[rec.ContainerID] {
			d := get(rec.Key, teardown.RankOf(rec.Record))
			d.records = append(d.records, rec)
		}
	}
	for _, leak := range leaks {
		if e := leak.item.Entry; e != nil {
			d := get(e.Key, teardown.Rank{Added: e.Written})
			d.entries, d.rank.Around = append(d.entries, e), d.rank.Around || e.RunsNetworks
		}
	}
	slices.SortStableFunc(all, func(a, b *debt) int { return a.rank.Compare(b.rank) })
	return all
}

func (f *fixer) sendDels(ctx context.Context, l *look, leaks []Leak) {
	for _, d := range debts(l.snapshot.Records, leaks) {
		var tornDown []state.Delegate
		for _, rec := range d.records {
			owner := &attachment.Ledger{Store: rec.Store, Messages: f.Messages, Multus: multus.SettingsIn(f.Networks)}
			owner.Restarted = f.Restarted
			if err := teardown.Release(ctx, owner, rec.Key, teardown.ReleaseOptions{}); err != nil {
				f.failures[d.ContainerID] = err
			} else {
				tornDown = rec.Chain.Delegates
			}
		}
		for _, entry := range d.entries {
			// Multus's own entry says where the others' plugins are, so it stays while one of those does.
			if entry.RunsNetworks && f.failures[d.ContainerID] != nil {
				continue
			}
			if err := f.reclaim(ctx, entry, tornDown); err != nil {
				f.failures[d.ContainerID] = err
			}
		}
	}
}

// reclaim ends as libcni's DEL does, by deleting the entry.
func (f *fixer) reclaim(ctx context.Context, entry *node.Entry, tornDown []state.Delegate) error {
	config := entry.Config()
	if !entry.Wrapped {
		config.Store = f.Stores[0]
	}
	request := ledger.ForEntry(entry, config, f.CNIPath)
	request.Messages, request.Multus, request.Restarted = f.Messages, multus.SettingsIn(f.Networks), f.Restarted
	isPresent := func(plugin string) bool {
		_, err := delegate.Find(plugin, request.CNIPath)
		return err == nil
	}
	var skipped []string
	config.Chain.Delegates = slices.DeleteFunc(config.Chain.Delegates, func(d state.Delegate) bool {
		// Multus's networks have entries of their own, and it would send their DELs past the guard.
		if hasType(tornDown, d.Type) || netconf.TraitsOf(d.Type).RunsNetworks {
			return true
		}
		if isUninstalled(d.Type, f.Networks, isPresent) {
			skipped = append(skipped, d.Type)
		}
		return slices.Contains(skipped, d.Type)
	})
	if err := request.Reclaim(ctx, entry); err != nil {
		return err
	}
	if err := f.observer(config.Store).StillDead(entry); err != nil {
		return err
	}
	for _, path := range entry.Files() {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, plugin := range skipped {
		console.Warn(f.Messages, "plugin %s got no DEL for %s, as it is no longer in %s; what it kept may remain",
			plugin, entry.Key, request.CNIPath)
	}
	return nil
}

func hasType(delegates []state.Delegate, plugin string) bool {
	return slices.ContainsFunc(delegates, func(d state.Delegate) bool { return d.Type == plugin })
}

// isUninstalled reports whether a plugin has left the node for good, so that no
// DEL can be sent. The configs' own plugins show that we are looking in the right path.
func isUninstalled(plugin string, configs map[string]state.Chain, isPresent func(plugin string) bool) bool {
	rightPath := false
	for _, chain := range configs {
		if hasType(chain.Delegates, plugin) {
			return false
		}
		for _, d := range chain.Delegates {
			rightPath = rightPath || isPresent(d.Type)
		}
	}
	return rightPath && !isPresent(plugin)
}
