package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/pflag"

	"cni-ledger/cli/conflist"
	"cni-ledger/internal/claims"
	"cni-ledger/internal/detach"
	"cni-ledger/internal/ledger"
	"cni-ledger/internal/liveness"
	"cni-ledger/internal/netconf"
	"cni-ledger/plugin/delegate"
)

func defineAdopt(flags *pflag.FlagSet) func(*session) error {
	n := defineNode(flags)
	return func(s *session) error {
		if err := n.locate(); err != nil {
			return err
		}
		adopted, unprotected, err := s.adopt(n, true)
		if err == nil || adopted > 0 {
			say(s.stdout, "adopted %s", count(adopted, "running attachment", "running attachments"))
		}
		for _, network := range unprotected {
			say(s.stdout, "network %s is not protected, so its pods were left; see `%s`", network, s.suggest("doctor"))
		}
		return err
	}
}

// adopt gives the running pods of protected networks a record and a pin. Unless
// asked is set, it is silent where it sees no pod, as in a container.
func (s *session) adopt(n *node, asked bool) (adopted int, unprotected []string, failures error) {
	entries, failures := claims.Entries()
	var paths []string
	for _, entry := range entries {
		paths = append(paths, entry.Path)
	}
	if err := liveness.Blind(paths); err != nil && (asked || len(entries) > 0) {
		return 0, nil, fmt.Errorf("cannot see the whole node from here, so no running pod is adopted: %w; run `%s` as root on the node itself", err, s.suggest("adopt"))
	}
	networks, _ := n.networks()
	// Newest first: of two entries that fit one link, the older is a dead pod's.
	slices.SortFunc(entries, func(a, b *claims.Entry) int { return b.Written.Compare(a.Written) })
	for _, entry := range entries {
		config, shimmed := s.adoptingConfig(n, networks, entry)
		if config == nil {
			if id, _ := entry.LiveIn(); id.Inode != 0 && entry.IfName != "lo" && !entry.RunsNetworks && !slices.Contains(unprotected, entry.Network) {
				unprotected = append(unprotected, entry.Network)
			}
			continue
		}
		request := ledger.ForEntry(entry, config)
		request.CNIPath, request.Messages = s.pluginPath(n), printableWriter{s.stderr}
		request.StartReaper = func() error {
			// The installed copy, which an upgrade replaces.
			binary, err := delegate.Find(netconf.Type, request.CNIPath)
			if err != nil {
				return detach.Start(config.Store, config.Options.OrphanGrace)
			}
			return detach.StartFrom(binary, config.Store, config.Options.OrphanGrace)
		}
		// A record whose DELs cannot be sent would only hold its namespace.
		err := errors.Join(config.BadKey(), config.MissingDelegate(request.CNIPath))
		done := false
		if id, _ := entry.LiveIn(); id.Inode == 0 {
			continue
		} else if err == nil {
			done, err = request.Adopt(context.Background(), entry, shimmed, n.runtimePath())
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s is not adopted: %w", entry.Key, err))
		} else if done {
			adopted++
		}
	}
	return adopted, unprotected, failures
}

// adoptingConfig returns those of an entry's plugins whose DEL the ledger would get, or nil if there are none.
func (s *session) adoptingConfig(n *node, networks []conflist.Network, entry *claims.Entry) (config *netconf.Config, shimmed bool) {
	cached := entry.Config().Chain
	if entry.RunsNetworks || len(cached.Delegates) == 0 {
		return nil, false
	}
	if i := slices.IndexFunc(networks, func(network conflist.Network) bool { return network.Name == entry.Network }); i >= 0 && networks[i].Entry != nil {
		return networks[i].Entry.Adopting(entry.Network, &cached, func(plugin string) bool { return !networks[i].IsOutside(plugin) }), false
	}
	if entry.Wrapped || !n.hasShim(cached.Delegates[netconf.LikelyOwner(&cached)].Type) {
		return nil, false
	}
	return netconf.ReadShimSettings(n.shimDir()).Adopting(entry.Network, &cached, n.hasShim), true
}
