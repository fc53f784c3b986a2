package residue

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"cni-ledger/internal/node"
	"cni-ledger/state"
)

// Its files go first, while a lease can still say whose a damaged one is.
var _ = register(Source{
	Kind: "attachment", One: "cached attachment", Many: "cached attachments", Stage: 0, List: listCache,
})

// listCache lists the files in the runtimes' caches. It removes only the damaged ones, which no DEL can.
func listCache(_ context.Context, scope Scope) (l Listing) {
	for _, e := range scope.Entries {
		item := Item{ID: e.Path, Version: e.Written.String(), Subject: "it is still cached, and ", Entry: e}
		item.Set, item.Written, item.Changed = e.Set, e.Written, e.Changed
		l.Items, l.Files = append(l.Items, item), append(l.Files, e.Path)
	}
	for _, err := range scope.Unread {
		if file, isFile := errors.AsType[*node.FileError](err); isFile {
			l.Items = append(l.Items, damagedItem(file))
		} else {
			l.fail("the cache", err)
		}
	}
	l.Remove = func(_ context.Context, wanted func(Item) bool) map[string]error {
		outcomes := map[string]error{}
		for _, item := range l.Items {
			if item.Entry != nil || !wanted(item) {
				continue
			}
			if now, err := os.Stat(item.ID); err == nil && now.ModTime().Equal(item.Written) {
				outcomes[item.ID] = os.Remove(item.ID)
			}
		}
		return outcomes
	}
	return l
}

func damagedItem(file *node.FileError) Item {
	item := Item{ID: file.Path, Version: file.Written.String(), Flaw: "the cache file " + file.Path + " is damaged"}
	item.Written, item.Unreadable, item.Candidates = file.Written, file.Err != nil, []state.Key{}
	item.Changed = file.Changed
	if item.Unreadable {
		item.Flaw = "the cache file " + file.Path + " cannot be read"
	}
	// The name is NETWORK-ID-IFNAME, and each part can have hyphens.
	parts := strings.Split(filepath.Base(file.Path), "-")
	for first := 1; first < len(parts); first++ {
		for end := first + 1; end < len(parts); end++ {
			network, id := strings.Join(parts[:first], "-"), strings.Join(parts[first:end], "-")
			item.Candidates = append(item.Candidates, state.Key{Network: network, ContainerID: id})
		}
	}
	return item
}
