package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/pflag"

	"cni-ledger/cli/conflist"
	"cni-ledger/internal/ledger"
	"cni-ledger/internal/netconf"
	"cni-ledger/state"
)

var errWriteStdin = usagef("-w needs a file, not %s", stdinName)

func (s *session) warnOf(file *configFile) {
	for _, warning := range file.Warnings {
		say(s.stderr, "%s: warning: %s: %s", netconf.Type, file.path, warning)
	}
}

func defineWrap(flags *pflag.FlagSet) func(*session) error {
	write := flags.BoolP("write", "w", false, "change the file instead of printing the result")
	force := flags.Bool("force", false, "wrap even a chain that another program must recognise")
	return func(s *session) error {
		if *write && s.operand == stdinName {
			return errWriteStdin
		}
		editor := editorOf(s.operand)
		editor.Force = *force
		file, err := editConfig(s.operand, func(text []byte) (conflist.Edit, error) { return editor.Wrap(text, s.store) })
		if err != nil {
			return err
		}
		if s.warnOf(file); *write {
			_, err = file.save()
		} else {
			_, err = s.stdout.Write(file.Text)
		}
		return err
	}
}

func defineUnwrap(flags *pflag.FlagSet) func(*session) error {
	write := flags.BoolP("write", "w", false, "change the file, and drop the pins and records of the network's live pods with no DEL")
	return func(s *session) error {
		if *write && s.operand == stdinName {
			return errWriteStdin
		}
		file, err := editConfig(s.operand, editorOf(s.operand).Unwrap)
		switch {
		case err != nil:
		case *write:
			err = s.leave(file)
		default:
			_, err = s.stdout.Write(file.Text)
		}
		return err
	}
}

// networks returns the file's networks, with those inside a Multus entry.
func (f *configFile) networks() (all []conflist.Network) {
	for _, network := range f.Networks {
		all = slices.Concat(all, []conflist.Network{network}, network.Inline)
	}
	return all
}

// storeOf returns the ledger that an entry uses, unless a flag names another.
func (s *session) storeOf(entry *netconf.Config) state.Store {
	store := s.store
	if entry != nil && !s.flags.Changed("data-dir") {
		store.DataDir = entry.Store.DataDir
	}
	if entry != nil && !s.flags.Changed("run-dir") {
		store.RunDir = entry.Store.RunDir
	}
	return store
}

// leave saves an unwrapped file and lets go of its pods, whose DEL will not
// reach us. The file comes first, so that no new pod follows.
func (s *session) leave(file *configFile) error {
	if file.BecameList && filepath.Ext(file.path) != ".conflist" {
		return fmt.Errorf("%s has several delegates, which only a .conflist can hold without the ledger; "+
			"rewrite it as a list in a .conflist, then run `%s unwrap -w` on that", file.path, netconf.Type)
	}
	changed, err := file.save()
	if err != nil {
		return err
	}
	if changed {
		say(s.stdout, "unwrapped %s", file.path)
	}
	for _, network := range file.networks() {
		if network.Entry != nil {
			err = errors.Join(err, s.letGo(network))
		}
	}
	return err
}

func (s *session) letGo(network conflist.Network) error {
	dropped, err := ledger.New(s.storeOf(network.Entry), ledger.Operator, printableWriter{s.stderr}).Disown(context.Background(), network.Name)
	if dropped > 0 {
		say(s.stdout, "let go of %s on network %s", count(dropped, "live attachment", "live attachments"), network.Name)
	}
	// Someone who only edits a file need not be allowed to read the ledger.
	if errors.Is(err, os.ErrPermission) {
		say(s.stderr, "%s: warning: if this is the node, run `%s` as root: %v", netconf.Type, s.suggest("uninstall"), err)
		return nil
	}
	return err
}
