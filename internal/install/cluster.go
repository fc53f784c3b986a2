package install

import (
	"fmt"
	"path/filepath"

	"cni-ledger/cli/conflist"
	"cni-ledger/internal/multus"
	"cni-ledger/internal/runtimes"
	"cni-ledger/state"
)

// This file goes beneath Multus, which hides its networks' failures from whatever is around it.

func (f *configFile) chain() *state.Chain { return &f.Networks[0].Plain }

func (f *configFile) hasMultus() bool {
	_, found := multus.Entry(f.chain())
	return found
}

// runtimeChain returns the chain that the runtime runs, or an empty one.
func (s *Session) runtimeChain() *state.Chain {
	file, err := s.runtimeConfig()
	if err != nil {
		return new(state.Chain)
	}
	return file.chain()
}

// daemonWarning says so if the daemon that runs the plugins has too little memory to run the ledger too.
func (s *Session) daemonWarning() string {
	daemon := multus.Daemon(s.runtimeChain())
	if daemon == "" {
		return ""
	}
	return multus.MemoryWarning(daemon, runtimes.MemoryLimit("", daemon))
}

// clusterNetwork returns the file of the network that Multus gives every pod. It
// returns nil for one that is only written out in Multus's entry.
func (s *Session) clusterNetwork(outer *configFile) (*configFile, error) {
	var inline []string
	for _, network := range outer.Networks[0].Inline {
		inline = append(inline, network.Name)
	}
	entry, _ := multus.Entry(outer.chain())
	lookup := multus.ClusterNetwork(entry, inline, s.ConfDir)
	if lookup.File != "" {
		return inspect(lookup.File)
	}
	for _, file := range inspectAll(lookup.Dirs...) {
		if lookup.Accepts(file.path, file.Networks[0].Name) && !file.hasMultus() {
			return file, nil
		}
	}
	if lookup.Inline {
		return nil, nil
	}
	return nil, fmt.Errorf("%s is Multus's, and no file here has its cluster network; "+
		"wrap that NetworkAttachmentDefinition, or use `install --shims`", outer.path)
}

// clusterNetworkElsewhere returns the cluster network of a Multus config, if that is outside ConfDir.
func (s *Session) clusterNetworkElsewhere(file *configFile) *configFile {
	if !file.hasMultus() {
		return nil
	}
	cluster, _ := s.clusterNetwork(file)
	if cluster == nil || runtimes.SameDir(filepath.Dir(cluster.path), s.ConfDir) {
		return nil
	}
	return cluster
}

func (in *installer) wrapClusterNetwork(outer *configFile) (outcome string, err error) {
	cluster, err := in.clusterNetwork(outer)
	if err == nil && cluster != nil {
		outcome, err = in.wrapFile(cluster, cluster.Networks[0], conflist.Editor.Wrap)
	}
	if err == nil && outer.Networks[0].Entry != nil {
		outer, err = in.unwrapOuter(outer.path)
	}
	if err == nil && len(outer.Networks[0].Inline) > 0 {
		outcome, err = in.wrapFile(outer, outer.Networks[0].Inline[0], conflist.Editor.WrapInline)
	}
	return outcome + "\nMultus's other networks are protected only if their definitions are wrapped, " +
		"or by `install --shims`", err
}

// unwrapOuter takes the ledger from around Multus, and returns the file as it then is.
func (in *installer) unwrapOuter(path string) (*configFile, error) {
	file, err := editConfig(path, runtimeEditor(path).Unwrap)
	if err != nil {
		return nil, err
	}
	if err := in.saveUnwrapped(file); err != nil {
		return nil, err
	}
	return inspect(path)
}
