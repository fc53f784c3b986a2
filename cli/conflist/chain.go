package conflist

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"

	"cni-ledger/internal/multus"
	"cni-ledger/internal/netconf"
	"cni-ledger/state"
)

const (
	singleExtension = ".conf"
	listExtension   = ".conflist"
)

// A chain is one network config: a list of plugins, or a single one. As in
// libcni, the keys of a list are exact, and those of a plugin are in any case.
type chain struct {
	root   value
	isList bool
	// list does not exist for a single plugin, or if all plugins are in a subdirectory.
	list    value
	plugins []value
	// loaded has each of plugins as libcni passes it on.
	loaded []state.Delegate
	// entry is the position of the ledger's entry, or -1.
	entry        int
	inDefinition bool
	warnings     []string
}

func parseChain(source, extension string) (*chain, error) {
	root, err := parse(source)
	if err != nil {
		return nil, err
	}
	c := &chain{root: root, plugins: []value{root}}
	if err := c.chooseForm(extension); err != nil {
		return nil, err
	}
	for _, p := range c.plugins {
		d, err := load(p)
		if err != nil {
			return nil, err
		}
		c.loaded = append(c.loaded, d)
	}
	c.entry = slices.IndexFunc(c.loaded, func(d state.Delegate) bool { return d.Type == netconf.Type })
	return c, nil
}

// chooseForm goes by the extension as runtimes do, and otherwise by "type" as Multus does.
func (c *chain) chooseForm(extension string) error {
	list, hasType := c.root.get("plugins"), c.root.anyCase("type").exists()
	switch c.isList = extension == listExtension || extension != singleExtension && !hasType; {
	case !c.isList && !hasType && list.exists():
		return list.errorf("this is a list, but runtimes read such a file as one plugin; rename it to end in %s", listExtension)
	case c.isList && hasType && !list.exists():
		return c.root.errorf("this is one plugin, but runtimes read such a file as a list; rename it to end in %s", singleExtension)
	case !list.exists() && !hasType && (extension != listExtension || c.onlyInlined()):
		return c.root.errorf(`a network config needs "plugins" or "type"`)
	case !c.isList && list.exists():
		c.warnf(`"plugins" has no effect beside "type"`)
	case c.isList:
		if c.list, c.plugins = list, list.children(); list.exists() && (!list.is('[') || len(c.plugins) == 0) {
			return list.errorf(`"plugins" must be a list of at least one plugin`)
		}
	}
	return nil
}

func load(plugin value) (d state.Delegate, err error) {
	var conf types.PluginConf
	if json.Unmarshal([]byte(plugin.text()), &d.Config) == nil {
		// libcni sorts the keys, which decides between two spellings of one.
		sorted, _ := json.Marshal(d.Config)
		err = json.Unmarshal(sorted, &conf)
	}
	if d.Type = conf.Type; d.Type == "" {
		return d, plugin.errorf(`a plugin must be an object with a "type"`)
	} else if err != nil {
		return d, plugin.errorf("runtimes reject this plugin: %w", err)
	}
	return d, nil
}

func (c *chain) warnf(format string, args ...any) {
	c.warnings = append(c.warnings, fmt.Sprintf(format, args...))
}

func (c *chain) extension() string {
	if c.isList {
		return listExtension
	}
	return singleExtension
}

func (c *chain) networkKey(key string) value {
	if c.isList {
		return c.root.get(key)
	}
	return c.root.anyCase(key)
}

// networkMembers returns the members that belong to the network and not to a plugin.
func (c *chain) networkMembers() (members []string) {
	for _, member := range c.root.children() {
		for _, key := range []string{"name", "cniVersion"} {
			if member.start == c.networkKey(key).start {
				members = append(members, quote(key)+": "+member.text())
			}
		}
	}
	return members
}

// version returns the highest that the config offers and the specification has.
func (c *chain) version() string {
	own := c.networkKey("cniVersion").asString()
	offered := append(c.root.get("cniVersions").children(), c.root.get("cniVersion"))
	for _, known := range slices.Backward(netconf.SpecVersions.SupportedVersions()) {
		if c.isList && slices.ContainsFunc(offered, func(v value) bool { return v.asString() == known }) {
			return known
		}
	}
	return own
}

func (c *chain) onlyInlined() bool {
	return !c.isList || strings.EqualFold(strings.Trim(c.root.get("loadOnlyInlinedPlugins").text(), `"`), "true")
}

// appended returns the position of the first entry that a mesh's installer has appended, or the length.
func (c *chain) appended() int {
	if i := slices.IndexFunc(c.loaded, func(d state.Delegate) bool { return netconf.TraitsOf(d.Type).Appended }); i >= 0 {
		return i
	}
	return len(c.loaded)
}

func (c *chain) network() Network {
	network := Network{
		Name: c.networkKey("name").asString(), OnlyInlined: c.onlyInlined(),
		Plain: state.Chain{CNIVersion: c.version(), Delegates: c.loaded},
	}
	for _, config := range c.inline() {
		if inner, err := parseChain(config.text(), ""); err == nil {
			network.Inline = append(network.Inline, inner.network())
		}
	}
	if c.entry < 0 {
		return network
	}
	network.Entry = netconf.Parse([]byte(c.plugins[c.entry].text()))
	network.Plain.Delegates = slices.Concat(c.loaded[:c.entry], network.Entry.Chain.Delegates, c.loaded[c.entry+1:])
	for i, d := range c.loaded[:c.appended()] {
		if i != c.entry {
			network.Outside = append(network.Outside, d.Type)
		}
	}
	return network
}

// inline returns the network configs that are written out in a Multus entry.
func (c *chain) inline() (configs []value) {
	for i, d := range c.loaded {
		if netconf.TraitsOf(d.Type).RunsNetworks {
			configs = append(configs, c.plugins[i].anyCase(multus.InlineKey).children()...)
		}
	}
	return configs
}

// editInline applies a change to some of those.
func (c *chain) editInline(configs []value, apply change) (string, error) {
	source := c.root.source
	// From the end, so that the places of the others stay valid.
	for _, config := range slices.Backward(configs) {
		var edited string
		inner, err := parseChain(config.text(), "")
		if err == nil {
			edited, err = apply(inner)
			c.warnings = append(c.warnings, inner.warnings...)
		}
		if err != nil {
			return "", config.errorf("in the network that starts here: %w", err)
		}
		source = source[:config.start] + edited + source[config.end:]
	}
	return source, nil
}
