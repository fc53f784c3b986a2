package install

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/containernetworking/cni/pkg/utils"

	"cni-ledger/cli/conflist"
	"cni-ledger/internal/netconf"
	"cni-ledger/plugin/delegate"
	"cni-ledger/state"
)

func (d *doctor) checkConfigs() {
	paths, err := configsIn(d.ConfDir)
	if err != nil {
		d.problem(err.Error(), "name the runtime's config directory with --conf-dir")
	} else if len(paths) == 0 {
		d.note("no network config in "+d.ConfDir, "name the runtime's config directory with --conf-dir")
	}
	for _, path := range paths {
		file, err := inspect(path)
		if err != nil {
			d.problem(err.Error(), "correct or remove the file")
			continue
		}
		if len(file.Text) != len(file.original) {
			d.problem(path+" starts with a byte-order mark, which runtimes reject",
				"run "+d.command("wrap", "-w", path)+", which drops it")
		}
		for _, warning := range file.Warnings {
			d.note(path+": "+warning,
				"if it is meant to be a list, remove the top-level \"type\" and name it .conflist")
		}
		for _, network := range file.networks() {
			if network.Entry == nil {
				continue
			}
			d.checkEntry(path, network)
			d.checkReaders(path, network.Entry)
			if err := d.checkBinDir(); err != nil {
				d.problem(path+" names "+netconf.Type+", but "+err.Error(),
					"run "+d.command("install")+" with no --bin-dir")
			}
		}
	}
}

// checkReaders finds delegates that another program looks for in vain.
func (d *doctor) checkReaders(path string, entry *netconf.Config) {
	for _, plugin := range entry.Chain.Delegates {
		reader := netconf.ReaderOf(plugin, false)
		switch {
		case netconf.TraitsOf(plugin.Type).Appended:
			d.problem(path+": "+plugin.Type+" is a delegate, so its installer will add it again, "+
				"and cannot take it out",
				"remove it from the delegates; it belongs after the "+netconf.Type+" entry")
		case reader != nil && reader.Fatal:
			d.problem(path+": with "+plugin.Type+" wrapped, "+reader.Effect,
				"run "+d.command("unwrap", "-w", path)+", then "+d.command("install", "--shims"))
		}
	}
}

// checkProtection says which of the node's networks do not pass through the ledger.
func (d *doctor) checkProtection() {
	shimmed := d.checkShims()
	file, err := d.runtimeConfig()
	if err != nil {
		return
	}
	network, where := file.Networks[0], file.path+", the runtime's network,"
	if file.hasMultus() {
		if network.Entry != nil {
			d.note(file.path+" has the ledger around Multus, which hides its networks' failures",
				"run "+d.command("install"))
		}
		if !shimmed {
			d.note("Multus's other networks are protected only if their NetworkAttachmentDefinitions are wrapped, "+
				"which cannot be seen from here", d.command("install", "--shims")+" protects them all")
		}
		cluster, err := d.clusterNetwork(file)
		switch {
		case len(network.Inline) > 0:
			network, where = network.Inline[0], "the cluster network in "+file.path
		case err == nil:
			network, where = cluster.Networks[0], cluster.path+", Multus's cluster network,"
		default:
			return
		}
	}
	hasShim := func(plugin state.Delegate) bool { return shimmed && d.hasShim(plugin.Type) }
	if network.Entry == nil && !slices.ContainsFunc(network.Plain.Delegates, hasShim) {
		d.note(where+" is not behind the ledger", "run "+d.command("install"))
	}
}

// checkShims reports whether new pods go through shims.
func (d *doctor) checkShims() bool {
	if !d.hasShims() {
		return false
	}
	again := "run " + d.command("install", "--shims")
	settings := d.ShimConfig()
	if err := settings.BadKey(); err != nil {
		d.problem(err.Error(), "correct it; until then every ADD through a shim is refused")
	}
	d.addStore(settings.Store)
	if _, err := delegate.Find(netconf.Type, d.BinDir); err != nil {
		d.problem("the shims in "+d.shimDir()+" lead to no binary", again)
	}
	plugins, _ := d.plugins()
	missing := slices.DeleteFunc(plugins, func(name string) bool { return !netconf.WantsShim(name) || d.hasShim(name) })
	if len(missing) > 0 {
		report, effect := d.note, "are not protected"
		if d.shimsAreWholePath() {
			report, effect = d.problem, "cannot be found by Multus"
		}
		report(fmt.Sprintf("plugins %q have no shim, and %s", missing, effect),
			again+", with --watch to keep them current")
	}
	if !d.shimsComeFirst() {
		d.note("no setting that can be seen from here puts "+d.shimDir()+" first, so its shims protect nothing",
			again+" to see the setting")
		return false
	}
	return true
}

func (d *doctor) addStore(store state.Store) {
	if !slices.Contains(d.stores, store) && !d.Given("data-dir") {
		d.stores = append(d.stores, store)
	}
}

func (d *doctor) checkEntry(path string, network conflist.Network) {
	entry, cniPath := network.Entry, d.PluginPath()
	report := func(err error, advice string) {
		if err != nil {
			d.problem(path+": "+err.Error(), advice)
		}
	}
	if invalid := utils.ValidateNetworkName(network.Name); invalid != nil {
		report(invalid, "use only letters, digits, dots, hyphens and underscores")
	}
	report(entry.Err(), "correct the key; until then every ADD is refused")
	report(entry.UndeclaredCapability(), "add it to the capabilities of the "+netconf.Type+" entry")
	_, err := delegate.Find(netconf.Type, cniPath)
	report(err, "run "+d.command("install")+", or name the plugin directory with --bin-dir")
	report(entry.MissingDelegate(cniPath), "install the plugin, or name its directory with --bin-dir")
	report(entry.MissingIPAM(cniPath), "install the plugin, or name its directory with --bin-dir")

	outside := network.Outside
	if !network.OnlyInlined {
		// libcni appends these to the list.
		entries, _ := os.ReadDir(filepath.Join(filepath.Dir(path), network.Name))
		for _, file := range entries {
			if filepath.Ext(file.Name()) == ".conf" {
				outside = append(outside, filepath.Join(network.Name, file.Name()))
			}
		}
	}
	if len(outside) > 0 {
		d.problem(fmt.Sprintf("%s: plugins %q are outside the ledger's entry, so their failure rolls nothing back",
			path, outside), "move them into the delegates of one "+netconf.Type+" entry")
	}
	d.addStore(entry.Store)
	if entry.Store.DataDir != state.DefaultDataDir {
		d.note(path+" has its own dataDir, which a DEL stripped of its config cannot find",
			"prefer the default under Multus")
	}
}
