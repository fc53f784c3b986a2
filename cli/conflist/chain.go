package conflist

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"cni-ledger/internal/netconf"
	"cni-ledger/state"
)

// A chain is one network config: a list of plugins, or a single one.
type chain struct {
	root value
	// list does not exist for a single plugin.
	list    value
	plugins []value
	// entry is the position of the ledger's entry, or -1.
	entry int
}

func parseChain(source string) (*chain, error) {
	root, err := parse(source)
	if err != nil {
		return nil, err
	}
	c := &chain{root: root, list: root.get("plugins"), plugins: []value{root}}
	switch {
	case c.list.exists():
		if c.plugins = c.list.children(); !c.list.is('[') || len(c.plugins) == 0 {
			return nil, c.list.errorf(`"plugins" must be a list of at least one plugin`)
		}
	case !root.get("type").exists():
		return nil, root.errorf(`a network config needs "plugins" or "type"`)
	}
	for _, p := range c.plugins {
		if !p.is('{') || p.get("type").asString() == "" {
			return nil, p.errorf(`a plugin must be an object with a "type"`)
		}
	}
	c.entry = slices.IndexFunc(c.plugins, func(p value) bool { return p.get("type").asString() == netconf.Type })
	return c, nil
}

func (c *chain) network() Network {
	network := Network{Name: c.root.get("name").asString(), OnlyInlined: !c.list.exists() || c.root.get("loadOnlyInlinedPlugins").text() == "true"}
	if c.entry < 0 {
		return network
	}
	network.Entry = netconf.Parse([]byte(c.plugins[c.entry].text()))
	for i, p := range c.plugins {
		if i != c.entry {
			network.Outside = append(network.Outside, p.get("type").asString())
		}
	}
	return network
}

func (c *chain) wrap(store state.Store) (string, error) {
	if c.entry >= 0 {
		return c.root.source, nil
	}
	if version := c.root.get("cniVersion"); version.exists() && !c.root.get("cniVersions").exists() &&
		version.text() != `""` && !slices.Contains(netconf.SpecVersions.SupportedVersions(), version.asString()) {
		return "", version.errorf("cniVersion %.32s is not one that %s speaks", version.text(), netconf.Type)
	}
	members, err := c.entryMembers(store)
	if err != nil {
		return "", err
	}
	var entry, wrapped string
	if c.list.exists() {
		l, _, indent := layoutOf(c.root, c.list)
		inner := indent + l.unit + l.unit
		entry = l.block("{}", indent+l.unit, append(members, `"delegates": `+reindent(c.list.text(), indent, inner))...)
		wrapped = c.list.replacedBy(l.block("[]", indent, entry))
	} else {
		l, indent, _ := layoutOf(c.root, c.root.children()[0])
		delegates := l.block("[]", indent+l.unit, reindent(c.root.text(), indent, indent+l.unit+l.unit))
		entry = l.block("{}", indent, slices.Concat(c.networkMembers(), members, []string{`"delegates": ` + delegates})...)
		wrapped = c.root.replacedBy(entry)
	}
	if err := netconf.Parse([]byte(entry)).Err(); err != nil {
		return "", c.plugins[0].errorf("the ledger would refuse this chain: %w", err)
	}
	return wrapped, nil
}

// networkMembers returns the members that belong to the network and not to a plugin.
func (c *chain) networkMembers() (members []string) {
	for _, member := range c.root.children() {
		if member.key == "name" || member.key == "cniVersion" {
			members = append(members, quote(member.key)+": "+member.text())
		}
	}
	return members
}

func (c *chain) entryMembers(store state.Store) ([]string, error) {
	members := []string{`"type": ` + quote(netconf.Type)}
	var lifted []string
	for _, p := range c.plugins {
		declared := p.get("capabilities")
		if declared.exists() && json.Unmarshal([]byte(declared.text()), new(map[string]bool)) != nil {
			return nil, declared.errorf(`"capabilities" must be an object of true and false values`)
		}
		for _, capability := range declared.children() {
			if member := quote(capability.key) + ": true"; capability.text() == "true" && !slices.Contains(lifted, member) {
				lifted = append(lifted, member)
			}
		}
	}
	if len(lifted) > 0 {
		members = append(members, `"capabilities": {`+strings.Join(lifted, ", ")+"}")
	}
	if store.DataDir != state.DefaultDataDir {
		members = append(members, `"dataDir": `+quote(store.DataDir))
	}
	if store.RunDir != state.DefaultRunDir {
		members = append(members, `"runDir": `+quote(store.RunDir))
	}
	return members, nil
}

func (c *chain) unwrap() (string, error) {
	if c.entry < 0 {
		return c.root.source, nil
	}
	entry := c.plugins[c.entry]
	delegates := entry.get("delegates")
	if err := c.checkUnwrap(entry, delegates); err != nil {
		return "", err
	}
	// One member at a time, as each edit moves what follows it.
	for _, d := range delegates.children() {
		if d.get("ledger").exists() {
			return unwrapAgain(d.replacedBy(d.without("ledger")))
		}
	}
	inner, _ := indentAt(c.root.source, delegates.keyStart)
	switch first := delegates.children()[0]; {
	case c.list.exists() && len(c.plugins) == 1:
		_, _, indent := layoutOf(c.root, c.list)
		return c.list.replacedBy(outdent(delegates.text(), inner, indent)), nil
	case c.list.exists():
		from, _ := indentAt(c.root.source, first.start)
		to, _ := indentAt(c.root.source, entry.start)
		last := delegates.children()[len(delegates.children())-1]
		return unwrapAgain(entry.replacedBy(outdent(c.root.source[first.start:last.end], from, to)))
	case len(delegates.children()) > 1:
		l, outer, _ := layoutOf(c.root, delegates)
		return c.root.replacedBy(l.block("{}", outer, append(c.networkMembers(), `"plugins": `+delegates.text())...)), nil
	default:
		_, outer, _ := layoutOf(c.root, delegates)
		from, _ := indentAt(c.root.source, first.start)
		return c.withOwnNetworkMembers(c.root.replacedBy(outdent(first.text(), from, outer)))
	}
}

// outdent is reindent, unless either place does not start its line.
func outdent(text, from, to string) string {
	if strings.Trim(from+to, " \t") != "" {
		return text
	}
	return reindent(text, from, to)
}

func unwrapAgain(source string) (string, error) {
	c, err := parseChain(source)
	if err != nil {
		return "", err
	}
	return c.unwrap()
}

// checkUnwrap refuses a chain that would behave differently without the ledger.
func (c *chain) checkUnwrap(entry, delegates value) error {
	if !delegates.is('[') || len(delegates.children()) == 0 {
		return entry.errorf(`the %s entry has no "delegates"`, netconf.Type)
	}
	for _, key := range []string{"args", "deviceID", "pciBusID", "runtimeConfig"} {
		if inherited := entry.get(key); inherited.exists() {
			return inherited.errorf("%q would be lost; move it into the delegates first", key)
		}
	}
	for _, d := range delegates.children() {
		if !d.is('{') || d.get("type").asString() == "" {
			return d.errorf(`a delegate must be an object with a "type"`)
		}
		if own := d.get("ledger").get("cniVersion"); own.exists() && own.asString() != c.root.get("cniVersion").asString() {
			return own.errorf("without the ledger this plugin gets the network's cniVersion; set that to %.32s first", own.text())
		}
	}
	return nil
}

// withOwnNetworkMembers gives a lone delegate the name and version that it was run with.
func (c *chain) withOwnNetworkMembers(source string) (string, error) {
	for _, key := range []string{"name", "cniVersion"} {
		root, err := parse(source)
		if err != nil {
			return "", err
		}
		switch wanted, present := c.root.get(key), root.get(key); {
		case !wanted.exists():
		case present.exists():
			source = present.replacedBy(wanted.text())
		default:
			first := root.children()[0].keyStart
			source = fmt.Sprintf("%s%q: %s,%s", source[:first], key, wanted.text(), source[root.start+1:])
		}
	}
	return source, nil
}
