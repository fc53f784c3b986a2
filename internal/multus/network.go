package multus

import (
	"os"
	"path/filepath"

	"cni-ledger/internal/netconf"
	"cni-ledger/state"
)

// InlineKey is the key of an entry under which networks are written out. The first is the cluster network.
const InlineKey = "delegates"

// defaultConfDir is where Multus looks up a network by name, unless its confDir says otherwise.
const defaultConfDir = "/etc/cni/multus/net.d"

// A Lookup says where to find the config of the cluster network, which Multus gives every pod.
type Lookup struct {
	// File is that config, if the entry names it. Otherwise it is the first in Dirs that Accepts takes.
	File    string
	Dirs    []string
	Accepts func(path, network string) bool
	// Inline is set if the entry has the network written out, so that no file need have it.
	Inline bool
}

// ClusterNetwork reads an entry in the runtime's confDir. inline names the networks that are written out in it.
func ClusterNetwork(entry state.Delegate, inline []string, confDir string) Lookup {
	lookup := Lookup{Dirs: []string{confDir}, Accepts: func(_, _ string) bool { return true }}
	named := netconf.Text(entry, "clusterNetwork")
	info, err := os.Stat(named)
	switch {
	case named == "" && len(inline) > 0:
		// Multus's installer copies it from such a file at each start.
		lookup.Accepts = func(_, network string) bool { return network == inline[0] }
		lookup.Inline = true
	case named == "":
	case !filepath.IsAbs(named):
		lookup.Dirs = []string{netconf.Text(entry, "confDir"), defaultConfDir, confDir}
		lookup.Accepts = func(_, network string) bool { return network == named }
	case err == nil && info.IsDir():
		lookup.Dirs = []string{named}
	case err == nil:
		lookup.File = named
	// Otherwise the path is one in Multus's container.
	case filepath.Base(named) != filepath.Base(confDir):
		lookup.Accepts = func(path, _ string) bool { return filepath.Base(path) == filepath.Base(named) }
	}
	return lookup
}
