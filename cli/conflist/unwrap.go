package conflist

import (
	"fmt"
	"slices"
	"strings"

	"cni-ledger/internal/netconf"
)

func (c *chain) unwrap() (string, error) {
	if c.entry < 0 {
		ours := slices.DeleteFunc(c.inline(), func(config value) bool { return !strings.Contains(config.text(), netconf.Type) })
		return c.editInline(ours, (*chain).unwrap)
	}
	entry := c.plugins[c.entry]
	delegates := entry.get("delegates")
	if err := c.checkUnwrap(entry, delegates); err != nil {
		return "", err
	}
	// One member at a time, as each edit moves what follows it.
	for _, d := range delegates.children() {
		if d.get("ledger").exists() {
			return c.unwrapAgain(d.replacedBy(d.without("ledger")))
		}
	}
	inner, _ := indentAt(c.root.source, delegates.keyStart)
	switch first := delegates.children()[0]; {
	case c.isList && len(c.plugins) == 1:
		_, _, indent := layoutOf(c.root, c.list)
		return c.unwrapAgain(c.list.replacedBy(outdent(delegates.text(), inner, indent)))
	case c.isList:
		from, _ := indentAt(c.root.source, first.start)
		to, _ := indentAt(c.root.source, entry.start)
		last := delegates.children()[len(delegates.children())-1]
		return c.unwrapAgain(entry.replacedBy(outdent(c.root.source[first.start:last.end], from, to)))
	case len(delegates.children()) > 1:
		l, outer, _ := layoutOf(c.root, delegates)
		return c.root.replacedBy(l.block("{}", outer, append(c.networkMembers(), `"plugins": `+delegates.text())...)), nil
	default:
		_, outer, _ := layoutOf(c.root, delegates)
		from, _ := indentAt(c.root.source, first.start)
		source, err := c.withOwnNetworkMembers(c.root.replacedBy(outdent(first.text(), from, outer)))
		if err != nil {
			return "", err
		}
		return c.unwrapAgain(source)
	}
}

// outdent is reindent, unless either place does not start its line.
func outdent(text, from, to string) string {
	if strings.Trim(from+to, " \t") != "" {
		return text
	}
	return reindent(text, from, to)
}

func (c *chain) unwrapAgain(source string) (string, error) {
	edited, err := parseChain(source, c.extension())
	if err != nil {
		return "", err
	}
	return edited.unwrap()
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
		if !d.is('{') || d.anyCase("type").asString() == "" {
			return d.errorf(`a delegate must be an object with a "type"`)
		}
		if own := d.get("ledger").get("cniVersion"); own.exists() && own.asString() != c.networkKey("cniVersion").asString() {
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
		switch wanted, present := c.networkKey(key), root.anyCase(key); {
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
