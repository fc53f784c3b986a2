package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/spf13/pflag"

	"cni-ledger/internal/claims"
	"cni-ledger/internal/ledger"
	"cni-ledger/internal/netconf"
	"cni-ledger/state"
)

// An uninstaller takes the ledger out of the path of a node's pods.
type uninstaller struct {
	*session
	*node
	// stores are the ledgers that the node's configs use.
	stores []state.Store
}

func defineUninstall(flags *pflag.FlagSet) func(*session) error {
	n := defineNode(flags)
	purge := flags.Bool("purge", false, "remove the binary too, unless a pod or an unfinished teardown needs it")
	return func(s *session) error {
		if err := n.locate(); err != nil {
			say(s.stderr, "%s: warning: %v; %s", netconf.Type, err, n.chosen)
		}
		un := &uninstaller{session: s, node: n, stores: []state.Store{s.store}}
		if err := errors.Join(un.unwrapAll(), un.endShims()); err != nil {
			return err
		}
		if !*purge {
			say(s.stdout, "%s stays, for DELs from cached configs; remove it with --purge", n.binary())
			return nil
		}
		return un.purge()
	}
}

func (un *uninstaller) unwrapAll() error {
	paths, failures := un.configs()
	for _, path := range slices.Clone(paths) {
		if file, err := inspect(path); err == nil {
			if cluster := un.clusterNetworkElsewhere(file); cluster != nil {
				paths = append(paths, cluster.path)
			}
		}
	}
	for _, path := range paths {
		file, err := editConfig(path, runtimeEditor(path).Unwrap)
		if err == nil {
			err = un.leave(file)
			for _, network := range file.networks() {
				un.stores = append(un.stores, un.storeOf(network.Entry))
				// Its agent may have put the plain config back already.
				if network.Entry == nil {
					err = errors.Join(err, un.letGo(network))
				}
			}
		} else if text, readErr := readConfig(path); readErr == nil && !bytes.Contains(text, []byte(netconf.Type)) {
			continue // Broken, but none of ours.
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

// endShims changes the links first, so that no new pod follows.
func (un *uninstaller) endShims() error {
	if _, err := os.Stat(un.shimDir()); err == nil {
		if err := un.bypassShims(); err != nil {
			return err
		}
		say(un.stdout, "the links in %s now lead to the plugins themselves; delete it once no setting names it", un.shimDir())
	}
	store := un.storeOf(netconf.ReadShimSettings(un.shimDir()))
	un.stores = append(un.stores, store)
	dropped, err := ledger.New(store, ledger.Operator, printableWriter{un.stderr}).DisownShimmed(context.Background())
	if dropped > 0 {
		say(un.stdout, "let go of %s that came through shims", count(dropped, "live attachment", "live attachments"))
	}
	return err
}

func (un *uninstaller) purge() error {
	for _, un.store = range un.stores {
		records, err := un.records()
		switch {
		case err != nil:
			return err
		case len(records) == 0:
		case records[0].State == state.Attached && un.observer().Judge(records[0]).MayLive():
			return fmt.Errorf("the binary stays: %s needs it for its DEL; unwrap that network first, with `unwrap -w` on this node", records[0].Key)
		default:
			return fmt.Errorf("the binary stays: the teardown of %s is unfinished; see `%s`", records[0].Key, un.suggest("show", records[0].ContainerID))
		}
	}
	_, underCRIO := un.crio()
	if key, found := claims.CachedUser(underCRIO); found {
		return fmt.Errorf("the binary stays: the DEL of %s will come from a cached config that names it; try again once that pod is gone", key)
	}
	if err := os.Remove(un.binary()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	say(un.stdout, "removed %s", un.binary())
	return nil
}
