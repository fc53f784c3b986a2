// Package conflist puts the chain in a config file behind the ledger, and takes
// it out again.
//
// It edits the text instead of decoding and encoding it, so that key order,
// spacing, line endings, comments and large numbers stay as they are.
package conflist

import (
	"cmp"
	"errors"
	"strings"

	"cni-ledger/internal/netconf"
	"cni-ledger/state"
)

// A Network is a network config as it was found, before any edit.
type Network struct {
	Name string
	// Entry is the ledger's entry, if there is one.
	Entry *netconf.Config
	// Outside lists the types of the plugins beside that entry.
	Outside []string
	// OnlyInlined is set if runtimes add no plugins from a subdirectory.
	OnlyInlined bool
}

// An Edit is a file's new text.
type Edit struct {
	// Text has no byte-order mark, because runtimes reject one.
	Text     []byte
	Networks []Network
	// BecameList is set if a file with a single plugin now holds a list.
	BecameList bool
}

// Wrap puts each chain behind the ledger, unless it has an entry for it.
func Wrap(text []byte, store state.Store) (Edit, error) {
	return edit(text, func(c *chain) (string, error) { return c.wrap(store) })
}

// Unwrap replaces the ledger's entries by their delegates.
func Unwrap(text []byte) (Edit, error) { return edit(text, (*chain).unwrap) }

// Inspect changes no chain.
func Inspect(text []byte) (Edit, error) {
	return edit(text, func(c *chain) (string, error) { return c.root.source, nil })
}

type change func(*chain) (string, error)

func edit(text []byte, apply change) (Edit, error) {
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
	case notJSON == nil && root.get("kind").exists() && root.get("apiVersion").exists():
		return editManifest(source, apply)
	case notJSON != nil && content[0] != '{' && content[0] != '[' && strings.Contains(source, "kind"):
		return editManifest(source, apply)
	}

	c, err := parseChain(source)
	if err != nil {
		return Edit{}, err
	}
	network := c.network()
	if network.Name == "" {
		return Edit{}, cmp.Or(c.root.get("name"), c.root).errorf(`a network config needs a "name"`)
	}
	changed, err := apply(c)
	if err != nil {
		return Edit{}, err
	}
	root, err = parse(changed)
	return Edit{Text: []byte(changed), Networks: []Network{network}, BecameList: !c.list.exists() && root.get("plugins").exists()}, err
}
