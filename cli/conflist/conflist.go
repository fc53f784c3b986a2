// Package conflist puts the chain in a config file behind the ledger, and takes
// it out again.
//
// It edits the text instead of decoding and encoding it, so that key order,
// spacing, line endings, comments and large numbers stay as they are.
package conflist

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"cni-ledger/internal/netconf"
	"cni-ledger/state"
)

// A Network is a network config as it was found, before any edit.
type Network struct {
	Name string
	// Entry is the ledger's entry, if there is one.
	Entry *netconf.Config
	// Outside lists the types of the plugins beside that entry, less those that belong there.
	Outside []string
	// OnlyInlined is set if runtimes add no plugins from a subdirectory.
	OnlyInlined bool
	// Plain is the chain as it would be without the ledger, in the version that libcni chooses.
	Plain state.Chain
	// Inline has the networks that are written out in a Multus entry.
	Inline []Network
}

// IsOutside reports whether the network runs a plugin type, but not through its entry.
func (n Network) IsOutside(pluginType string) bool {
	is := func(d state.Delegate) bool { return d.Type == pluginType }
	inside := n.Entry != nil && slices.ContainsFunc(n.Entry.Chain.Delegates, is)
	return !inside && (slices.ContainsFunc(n.Plain.Delegates, is) || netconf.TraitsOf(pluginType).Appended)
}

// An Edit is a file's new text.
type Edit struct {
	// Text has no byte-order mark, because runtimes reject one.
	Text     []byte
	Networks []Network
	// BecameList is set if a file with a single plugin now holds a list.
	BecameList bool
	// Warnings say what was left out, and which other program the edit will affect.
	Warnings []string
}

// An Editor reads a file's text as runtimes do.
type Editor struct {
	// Extension is the file's. ".conf" holds one plugin and ".conflist" a list;
	// any other is told by its content.
	Extension string
	// Force wraps a chain even if another program must recognise it.
	Force bool
}

// Wrap puts each chain behind the ledger, unless it has an entry for it.
func (e Editor) Wrap(text []byte, store state.Store) (Edit, error) {
	return e.edit(text, func(c *chain) (string, error) { return c.wrap(store, e.Force) })
}

// WrapInline wraps the first network that is written out in a Multus entry, and not that entry.
func (e Editor) WrapInline(text []byte, store state.Store) (Edit, error) {
	return e.edit(text, func(c *chain) (string, error) {
		configs := c.inline()
		return c.editInline(configs[:min(1, len(configs))], func(inner *chain) (string, error) { return inner.wrap(store, e.Force) })
	})
}

// Unwrap replaces the ledger's entries by their delegates. It also finds one
// where runtimes do not look, so that any wrap can be undone.
func (e Editor) Unwrap(text []byte) (Edit, error) {
	result, err := e.edit(text, (*chain).unwrap)
	for _, other := range []Editor{{Extension: singleExtension}, {Extension: listExtension}} {
		if err == nil && result.Networks != nil && result.Networks[0].Entry != nil {
			break
		}
		if found, failure := other.edit(text, (*chain).unwrap); failure == nil && found.Networks != nil && found.Networks[0].Entry != nil {
			return found, nil
		}
	}
	return result, err
}

// Inspect changes no chain.
func (e Editor) Inspect(text []byte) (Edit, error) {
	return e.edit(text, func(c *chain) (string, error) { return c.root.source, nil })
}

// Wrap is Editor.Wrap for a text that is told by its content.
func Wrap(text []byte, store state.Store) (Edit, error) { return Editor{}.Wrap(text, store) }

// Unwrap is Editor.Unwrap for a text that is told by its content.
func Unwrap(text []byte) (Edit, error) { return Editor{}.Unwrap(text) }

// Inspect is Editor.Inspect for a text that is told by its content.
func Inspect(text []byte) (Edit, error) { return Editor{}.Inspect(text) }

type change func(*chain) (string, error)

func (e Editor) edit(text []byte, apply change) (Edit, error) {
	source := strings.TrimPrefix(string(text), "\ufeff")
	content := strings.TrimSpace(source)
	switch {
	case strings.Contains(source, "\x00") || strings.HasPrefix(source, "\xff\xfe") || strings.HasPrefix(source, "\xfe\xff"):
		return Edit{}, errors.New("the file is UTF-16 or binary; save it as UTF-8")
	case content == "":
		return Edit{}, errors.New("the file is empty")
	}
	root, notJSON := parse(source)
	switch {
	case e.Extension == singleExtension || e.Extension == listExtension:
	case notJSON == nil && root.get("kind").exists() && root.get("apiVersion").exists():
		return editManifest(source, apply)
	case notJSON != nil && content[0] != '{' && content[0] != '[' && strings.Contains(source, "kind"):
		return editManifest(source, apply)
	}

	c, err := parseChain(source, e.Extension)
	if err != nil {
		return Edit{}, err
	}
	network := c.network()
	if network.Name == "" {
		return Edit{}, cmp.Or(c.networkKey("name"), c.root).errorf(`a network config needs a "name"`)
	}
	changed, err := apply(c)
	if err != nil {
		return Edit{}, err
	}
	root, err = parse(changed)
	return Edit{Text: []byte(changed), Networks: []Network{network}, BecameList: !c.isList && !root.anyCase("type").exists(), Warnings: c.warnings}, err
}
