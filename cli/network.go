package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"cni-ledger/cli/conflist"
	"cni-ledger/internal/liveness"
	"cni-ledger/internal/netconf"
	"cni-ledger/internal/runtimes"
	"cni-ledger/plugin/delegate"
	"cni-ledger/state"
)

// This file finds the config that gives pods their first interface.

// multusConfDir is where Multus looks up a cluster network by name, unless its confDir says otherwise.
const multusConfDir = "/etc/cni/multus/net.d"

// runtimeConfig returns the config that the runtime takes: the first, or under CRI-O the named one, else the first that validates.
func (n *node) runtimeConfig() (*configFile, error) {
	paths, err := n.configs()
	if err != nil {
		return nil, err
	}
	if len(paths) == 0 {
		return nil, fmt.Errorf("no network config in %s yet; `install --watch` waits for one", n.confDir)
	}
	if crio, found := n.crio(); found {
		for _, path := range paths {
			file, err := inspect(path)
			if err == nil && (file.Networks[0].Name == crio.Network || crio.Network == "" && (file.Networks[0].Entry != nil || n.validate(file.Networks[0].Plain) == nil)) {
				return file, nil
			}
		}
		if crio.Network != "" {
			return nil, fmt.Errorf("no config in %s yet for CRI-O's network %s; `install --watch` waits for one", n.confDir, crio.Network)
		}
	}
	return inspect(paths[0])
}

func (n *node) crio() (runtime runtimes.Runtime, found bool) {
	for _, r := range n.runtimes {
		if r.Name == runtimes.CRIO {
			return r, true
		}
	}
	return runtime, false
}

// multusEntry returns the plugin of the file that runs other networks.
func (f *configFile) multusEntry() (d state.Delegate, found bool) {
	for _, d := range f.Networks[0].Plain.Delegates {
		if netconf.TraitsOf(d.Type).RunsNetworks {
			return d, true
		}
	}
	return d, false
}

// clusterNetwork returns the file of the network that Multus gives every pod. It
// returns nil for one that is only written out in Multus's entry.
func (n *node) clusterNetwork(multus *configFile) (*configFile, error) {
	entry, _ := multus.multusEntry()
	named, inline := netconf.Text(entry, "clusterNetwork"), multus.Networks[0].Inline
	paths, _ := n.configs()
	wanted := func(*configFile) bool { return true }
	switch info, err := os.Stat(named); {
	case named == "" && len(inline) > 0:
		// Multus's installer copies it from this file at each start.
		wanted = func(f *configFile) bool { return f.Networks[0].Name == inline[0].Name }
	case named == "":
	case !filepath.IsAbs(named):
		more, _ := configsIn(netconf.Text(entry, "confDir"))
		usual, _ := configsIn(multusConfDir)
		paths, wanted = slices.Concat(more, usual, paths), func(f *configFile) bool { return f.Networks[0].Name == named }
	case err == nil && info.IsDir():
		paths, _ = configsIn(named)
	case err == nil:
		return inspect(named)
	// Otherwise the path is one in Multus's container.
	case filepath.Base(named) != filepath.Base(n.confDir):
		wanted = func(f *configFile) bool { return filepath.Base(f.path) == filepath.Base(named) }
	}
	for _, path := range paths {
		if file, err := inspect(path); err == nil && wanted(file) {
			if _, isMultus := file.multusEntry(); !isMultus {
				return file, nil
			}
		}
	}
	if named == "" && len(inline) > 0 {
		return nil, nil
	}
	return nil, fmt.Errorf("%s is Multus's, and no file here has its cluster network; wrap that NetworkAttachmentDefinition, or use `install --shims`", multus.path)
}

// validate does what CRI-O does before it takes a config. The ledger would pass
// in its delegates' place, and CRI-O would then take a config that cannot work.
func (n *node) validate(chain state.Chain) error {
	version, inContainer := netconf.ChainVersion(&chain), liveness.Blind(nil) != nil
	for _, d := range chain.Delegates {
		binary, err := delegate.Find(d.Type, n.cniPath())
		if target, _ := os.Readlink(filepath.Join(n.binDir, d.Type)); err != nil && inContainer && filepath.IsAbs(target) {
			continue // A link to elsewhere on the node, as k3s has them.
		} else if err != nil {
			return fmt.Errorf("its plugin %q is not in %s; if the runtime has another plugin directory, give --bin-dir", d.Type, n.cniPath())
		}
		output, err := delegate.Call{
			Binary: binary, Env: []string{"CNI_COMMAND=VERSION"}, Stdin: [][]byte{fmt.Appendf(nil, `{"cniVersion":%q}`, version)},
			Stderr: io.Discard, Timeout: 10 * time.Second, Token: delegate.NewToken("install"),
		}.Run(context.Background())
		var answer struct{ SupportedVersions []string }
		switch {
		case err != nil && inContainer: // Our container may lack what the plugin needs.
		case err != nil:
			return fmt.Errorf("its plugin %s does not answer VERSION: %w", d.Type, err)
		case json.Unmarshal(output, &answer) != nil || !slices.Contains(answer.SupportedVersions, version):
			return fmt.Errorf("its plugin %s does not speak cniVersion %s", d.Type, version)
		}
	}
	return nil
}

// networks returns every network in the node's configs, in the runtimes' order.
func (n *node) networks() (all []conflist.Network, failures []error) {
	paths, err := n.configs()
	if err != nil {
		failures = append(failures, err)
	}
	for _, path := range paths {
		file, err := inspect(path)
		if err != nil {
			failures = append(failures, err)
			continue
		}
		all = append(all, file.networks()...)
		if cluster := n.clusterNetworkElsewhere(file); cluster != nil {
			all = append(all, cluster.Networks...)
		}
	}
	return all, failures
}

// clusterNetworkElsewhere returns the cluster network of a Multus config, if that is outside confDir.
func (n *node) clusterNetworkElsewhere(file *configFile) *configFile {
	if _, isMultus := file.multusEntry(); isMultus {
		if cluster, _ := n.clusterNetwork(file); cluster != nil && !runtimes.SameDir(filepath.Dir(cluster.path), n.confDir) {
			return cluster
		}
	}
	return nil
}
